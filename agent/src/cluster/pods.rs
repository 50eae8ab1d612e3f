//! Reads the pods of an app that is not ready, and their Events. Neither is watched.

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause, label};
use kube::{Client, api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};

use crate::report::pod_causes;

/// Enough to find a cause. An app whose unready pods all come after these shows only that it is rolling out.
const MAX_PODS_READ: u32 = 200;

/// Returns why the pods of one ReplicaSet are not ready, if they or their Events say so.
pub async fn diagnose(
    client: &Client,
    app_id: &AppId,
    replica_set: Option<&str>,
) -> kube::Result<Option<Cause>> {
    let of_app =
        ListParams::default().labels(&format!("{}={}", label::APP, app_id.name)).limit(MAX_PODS_READ);
    let pods = list(client, &app_id.namespace, "pods", &of_app).await?;
    let Some(pod) = pod_causes::pod_to_diagnose(&pods, replica_set) else { return Ok(None) };
    let mut events = Vec::new();
    if pod_causes::needs_events(pod) {
        let about_pod = ListParams::default().fields(&format!("involvedObject.uid={}", pod.metadata.uid));
        events = list(client, &app_id.namespace, "events", &about_pod).await?;
    }
    Ok(pod_causes::diagnose(pod, &events))
}

async fn list<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    plural: &str,
    params: &ListParams,
) -> kube::Result<Vec<T>> {
    #[derive(Deserialize)]
    struct ItemList<T> {
        items: Option<Vec<T>>,
    }
    let request = Request::new(format!("/api/v1/namespaces/{namespace}/{plural}")).list(params);
    let listed: ItemList<T> = api::call(client.request(request.map_err(kube::Error::BuildRequest)?)).await?;
    Ok(listed.items.unwrap_or_default())
}
