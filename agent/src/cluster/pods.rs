//! Reads the pods of an app that is not ready, and their Events. Neither is watched.

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause};
use kube::{Client, api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    kinds::PodQuery,
    report::{PodEvent, pod_causes},
};

/// Enough to find a cause. An app whose unready pods all come after these shows only that it is rolling out.
const MAX_PODS_READ: u32 = 200;

/// Returns why the pods of one workload are not ready, if they or their Events say so.
pub async fn diagnose(client: &Client, app_id: &AppId, query: &PodQuery) -> kube::Result<Option<Cause>> {
    let selected = ListParams::default().labels(&query.selector).limit(MAX_PODS_READ);
    let pods = list(client, &app_id.namespace, "pods", &selected).await?;
    let Some(pod) = pod_causes::pod_to_diagnose(&pods, query.owner.as_deref()) else { return Ok(None) };
    let mut events = Vec::new();
    if pod_causes::needs_events(pod) {
        events = list_events(client, app_id, &pod.metadata.uid).await?;
    }
    let cause = pod_causes::diagnose(pod, &events);
    Ok(cause.map(|cause| pod_causes::with_revision_advice(cause, pod, query.revision.as_deref())))
}

pub async fn list_events(client: &Client, app_id: &AppId, uid: &str) -> kube::Result<Vec<PodEvent>> {
    let about_object = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
    list(client, &app_id.namespace, "events", &about_object).await
}

/// Lists a resource of the core group.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    plural: &str,
    params: &ListParams,
) -> kube::Result<Vec<T>> {
    list_at(client, Request::new(format!("/api/v1/namespaces/{namespace}/{plural}")), params).await
}

/// Lists objects, and parses only the fields that `T` has.
pub async fn list_at<T: DeserializeOwned>(
    client: &Client,
    resource: Request,
    params: &ListParams,
) -> kube::Result<Vec<T>> {
    #[derive(Deserialize)]
    struct ItemList<T> {
        items: Option<Vec<T>>,
    }
    let request = resource.list(params);
    let listed: ItemList<T> = api::call(client.request(request.map_err(kube::Error::BuildRequest)?)).await?;
    Ok(listed.items.unwrap_or_default())
}
