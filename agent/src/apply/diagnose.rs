//! Reads the pods of an app that is not ready, and their Events. Neither is watched.

use std::time::Instant;

use flotilla_daemon::{api, queue::Next};
use flotilla_proto::{AppId, Cause, label};
use kube::{api::ListParams, core::Request};
use serde_json::Value;
use tracing::debug;

use crate::{agent::Agent, diagnosis};

/// Enough to find a cause. An app whose unready pods all lie past these shows only that it is rolling out.
const PODS_READ: u32 = 200;

pub(super) async fn diagnose(agent: &Agent, id: &AppId) -> Next {
    let due = |now| agent.ledger(|ledger| ledger.app(id).next_diagnosis(now));
    if let Some((_, replica_set)) = due(Instant::now()).filter(|(wait, _)| wait.is_zero()) {
        let cause = look(agent, id, replica_set.as_deref()).await;
        let cause =
            cause.inspect_err(|error| debug!(app = %id, error = api::cause(error), "cannot read the pods"));
        agent.ledger(|ledger| ledger.app(id).diagnosed(cause.unwrap_or_default(), Instant::now()));
    }
    due(Instant::now()).map_or(Next::Rest, |(wait, _)| Next::After(wait))
}

async fn look(agent: &Agent, id: &AppId, replica_set: Option<&str>) -> kube::Result<Option<Cause>> {
    let list = async |plural: &str, params: ListParams| {
        let request = Request::new(format!("/api/v1/namespaces/{}/{plural}", id.namespace)).list(&params);
        api::call(agent.client.request::<Value>(request.map_err(kube::Error::BuildRequest)?)).await
    };
    let pods =
        list("pods", ListParams::default().labels(&format!("{}={}", label::APP, id.name)).limit(PODS_READ))
            .await?;
    let unready = diagnosis::unready(&pods, replica_set);
    match (unready.iter().find_map(|pod| diagnosis::from_status(pod)), unready.first()) {
        (None, Some(pod)) => {
            let about = format!(
                "type=Warning,involvedObject.uid={}",
                pod["metadata"]["uid"].as_str().unwrap_or_default()
            );
            Ok(diagnosis::from_events(pod, &list("events", ListParams::default().fields(&about)).await?))
        }
        (cause, _) => Ok(cause),
    }
}
