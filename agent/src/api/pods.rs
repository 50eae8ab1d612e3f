//! Reads the pods of an app that is not ready, and their Events. Neither is watched.

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause, label};
use kube::{api::ListParams, core::Request};
use serde_json::Value;

use crate::{agent::Agent, diagnosis};

/// Enough to find a cause. An app whose unready pods all lie past these shows only that it is rolling out.
const PODS_READ: u32 = 200;

pub(super) async fn look(
    agent: &Agent,
    id: &AppId,
    replica_set: Option<&str>,
) -> kube::Result<Option<Cause>> {
    let list = async |plural: &str, params: ListParams| {
        let request = Request::new(format!("/api/v1/namespaces/{}/{plural}", id.namespace)).list(&params);
        api::call(agent.client.request::<Value>(request.map_err(kube::Error::BuildRequest)?)).await
    };
    let pods =
        list("pods", ListParams::default().labels(&format!("{}={}", label::APP, id.name)).limit(PODS_READ))
            .await?;
    let unready = diagnosis::unready(&pods, replica_set);
    let Some(pod) = diagnosis::most_telling(&unready) else { return Ok(None) };
    let cause = match diagnosis::from_status(pod) {
        Some(cause) if cause.reason != AgentReason::ImagePullBackOff => Some(cause),
        failed_pull => {
            let about = format!("involvedObject.uid={}", pod["metadata"]["uid"].as_str().unwrap_or_default());
            let events = list("events", ListParams::default().fields(&about)).await?;
            match failed_pull {
                Some(cause) => Some(diagnosis::unless_pulling_again(cause, &events)),
                None => diagnosis::from_events(pod, &events),
            }
        }
    };
    Ok(diagnosis::with_history(pod, cause))
}
