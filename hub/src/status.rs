//! The one way in which the hub writes a status.

use flotilla_crds::hub::NAME;
use kube::{Client, Resource, ResourceExt, api::PostParams, core::Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

/// Replaces the whole status, if `object` is still the current version. The spec is not sent: the server
/// would ignore it, and the hub may not be able to read it.
pub async fn replace_status<K>(client: &Client, object: &K, status: &impl Serialize) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let (name, meta) = (object.name_any(), object.meta());
    let body = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"name": name, "namespace": meta.namespace, "resourceVersion": meta.resource_version},
        "status": status,
    });
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let request = Request::new(K::url_path(&(), meta.namespace.as_deref()))
        .replace_subresource("status", &name, &params, body.to_string().into_bytes())
        .map_err(kube::Error::BuildRequest)?;
    client.request(request).await
}
