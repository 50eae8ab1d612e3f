//! Finds where the member serves one kind. It reads only that kind's group, so a broken API elsewhere has no effect.

use flotilla_daemon::api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::{Client, api::ApiResource};
use serde::de::DeserializeOwned;

use crate::kinds::ChildKind;

pub struct DiscoveredKind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// Looks for a kind in one version, and then in the group's others, because its objects exist in all that serve it.
/// Returns `None` only if the API server has answered that none does.
pub async fn discover(
    client: &Client,
    kind: ChildKind,
    version: &str,
) -> kube::Result<Option<DiscoveredKind>> {
    let (found, group) = (find_in_version(client, kind, version).await?, kind.row().group);
    if found.is_some() || (group.is_empty() && version == "v1") {
        return Ok(found);
    }
    if group.is_empty() {
        return find_in_version(client, kind, "v1").await;
    }
    let group = get::<APIGroup>(client, &format!("/apis/{group}")).await?;
    for other in group.iter().flat_map(|group| &group.versions).filter(|other| other.version != version) {
        if let Some(found) = find_in_version(client, kind, &other.version).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

async fn find_in_version(
    client: &Client,
    kind: ChildKind,
    version: &str,
) -> kube::Result<Option<DiscoveredKind>> {
    let root = if kind.row().group.is_empty() { "api" } else { "apis" };
    let list = get::<APIResourceList>(client, &format!("/{root}/{}", kind.api_version(version))).await?;
    // A subresource, such as `statefulsets/status`, has the kind of its parent.
    let mut resources = list.into_iter().flat_map(|list| list.resources);
    let found = resources.find(|resource| resource.kind == kind.name() && !resource.name.contains('/'));
    Ok(found.map(|found| DiscoveredKind {
        resource: kind.resource(version, &found.name),
        is_namespaced: found.namespaced,
    }))
}

async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> kube::Result<Option<T>> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    api::ignore_not_found(api::call(client.request(request)).await)
}
