//! Handles one key from a work queue: reconciles it, and reports the outcome in logs, metrics, traces and Events.

use std::{sync::Mutex, time::Instant};

use flotilla_daemon::{
    api, lock,
    trace::{ROOT_SPAN, Span},
    work_queue::Requeue,
};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use kube::Resource;
use tracing::{debug, warn};

use super::failing_commits::FailingCommits;
use crate::{
    leader::Leader,
    observe,
    reconcile::{reconcile_app, reconcile_member},
};

pub(super) async fn process_app(
    leader: &Leader,
    failing_commits: &Mutex<FailingCommits>,
    id: AppId,
) -> Requeue {
    leader.hub.metrics.reconciles.inc();
    let committed_stamp = || leader.with_state(|state| state.committed_stamp(&id));
    let previous_stamp = committed_stamp();
    let began = Timestamp::now();

    let outcome = match observe::is_secret_cache_current_for(leader, &id).await {
        Ok(true) => reconcile_app(leader, &id).await,
        Ok(false) => Ok(Requeue::WithBackoff),
        Err(error) => Err(error),
    };

    let error_message = outcome.as_ref().err().map(api::error_message);
    let event = lock(failing_commits).record(&id, error_message, Instant::now());
    if let Some(event) = event
        && let Some(app) = leader.with_state(|state| state.cached_app(&id))
    {
        leader.events.publish(&app.object_ref(&()), event);
    }
    if let Some(stamp) = committed_stamp().filter(|&stamp| Some(stamp) != previous_stamp) {
        leader.hub.tracer.record(Span { name: ROOT_SPAN, app: &id, stamp, began, error: None });
    }
    outcome.unwrap_or_else(|error| {
        if is_from_stale_cache(&error) {
            debug!(app = %id, error = api::error_message(&error), "planning again");
        } else {
            leader.hub.metrics.failed_reconciles.inc();
            warn!(app = %id, error = api::error_message(&error), "cannot commit; trying again");
        }
        Requeue::WithBackoff
    })
}

pub(super) async fn process_member(leader: &Leader, cluster: ClusterName) -> Requeue {
    reconcile_member(leader, &cluster).await.unwrap_or_else(|error| {
        if !is_from_stale_cache(&error) {
            let error = api::error_message(&error);
            warn!(%cluster, error, "cannot write a MemberCluster's status; trying again");
        }
        Requeue::WithBackoff
    })
}

/// Returns whether the error only means that the object has changed or gone since it was cached.
pub(super) fn is_from_stale_cache(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict())
}
