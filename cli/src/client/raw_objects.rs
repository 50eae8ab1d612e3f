//! Access to objects as raw JSON, which keeps the fields that this release does not know.

use std::fmt;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, CustomResourceExt, Resource,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};

use super::api_client::ApiClient;

const PAGE_SIZE: u32 = 200;

impl ApiClient {
    /// Returns an untyped API for the kind `K`. Pass no namespace for all namespaces, or for a cluster-scoped kind.
    pub fn raw_api<K: Resource<DynamicType = ()>>(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource::erase::<K>(&());
        match namespace {
            Some(namespace) => Api::namespaced_with(self.kube(), namespace, &resource),
            None => Api::all_with(self.kube(), &resource),
        }
    }

    /// Lists all objects of a kind, or none if its CRD is not installed.
    pub async fn list_portable_if_installed<K: CustomResourceExt + Resource<DynamicType = ()>>(
        &self,
    ) -> Result<Vec<Value>> {
        let crds = Api::<CustomResourceDefinition>::all(self.kube());
        match self.call("look for the CRDs", crds.get_metadata_opt(K::crd_name())).await? {
            Some(_) => self.list_portable::<K>(None, "").await,
            None => Ok(Vec::new()),
        }
    }

    /// Lists objects in the form that [`to_portable`] gives. All pages come from the same resource version.
    pub async fn list_portable<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        label_selector: &str,
    ) -> Result<Vec<Value>> {
        let api = self.raw_api::<K>(namespace);
        let mut params = ListParams::default().labels(label_selector).limit(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let page = self.call(&format!("list the {}", K::plural(&())), api.list(&params)).await?;
            objects.extend(page.items.iter().map(to_portable::<K>));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(objects),
            }
        }
    }
}

/// Returns the object without the metadata that means nothing on another API server, such as its UID and its owners.
pub fn to_portable<K: Resource<DynamicType = ()>>(object: &DynamicObject) -> Value {
    let metadata = &object.metadata;
    let mut portable = object.data.clone();
    portable["apiVersion"] = json!(K::api_version(&()));
    portable["kind"] = json!(K::kind(&()));
    portable["metadata"] = flotilla_crds::without_nulls(json!({
        "name": metadata.name,
        "namespace": metadata.namespace,
        "labels": metadata.labels,
        "annotations": metadata.annotations,
        "deletionTimestamp": metadata.deletion_timestamp,
    }));
    portable
}

/// The namespace and name of a raw object. It prints as `NAMESPACE/NAME`, or as `NAME` if there is no namespace.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamespacedName<'a> {
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> NamespacedName<'a> {
    pub fn of(object: &'a Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            namespace: metadata["namespace"].as_str(),
            name: metadata["name"].as_str().unwrap_or_default(),
        }
    }
}

impl fmt::Display for NamespacedName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(self.name),
        }
    }
}
