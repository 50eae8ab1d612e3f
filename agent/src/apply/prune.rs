//! Deletes the children that have left the child set of a running app. `state/pruning.rs` picks them.

use std::collections::BTreeSet;

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause};
use serde_json::Value;
use tracing::{info, warn};

use super::{
    context::{AgentContext, ConfigReferrers},
    errors::{Interruption, api_failure},
    record_store::verify_record,
};
use crate::{
    children::{ChildId, ObservedObject, references},
    state::ReferrerVersions,
};

pub async fn prune_children(
    context: &impl AgentContext,
    app_id: &AppId,
    children: Vec<(ChildId, ObservedObject)>,
) -> Result<(), Interruption> {
    if !children.is_empty() {
        verify_record(context, app_id).await?;
    }
    for (child_id, observed) in children {
        delete_child(context, app_id, &child_id, observed.uid).await?;
        context.with_app(app_id, |app| app.observed.remove(&child_id));
    }
    Ok(())
}

/// Deletes a child if it still has this UID. One that is already gone counts as deleted.
pub async fn delete_child(
    context: &impl AgentContext,
    app_id: &AppId,
    child_id: &ChildId,
    uid: Option<String>,
) -> Result<(), Cause> {
    api::ignore_not_found(context.delete_child(app_id, child_id, uid).await)
        .map_err(|error| api_failure(&format!("delete {child_id}"), &error))?;
    info!(app = %app_id, child = %child_id, "deleted a child");
    Ok(())
}

/// Deletes the obsolete ConfigMaps and Secrets that nothing refers to, without waiting for a rollout that may never
/// end. A failure here says nothing about the app's health, so it is only logged and retried.
pub async fn prune_unreferenced_config(
    context: &impl AgentContext,
    app_id: &AppId,
) -> Result<(), Interruption> {
    let next_check = context.with_app(app_id, |app| {
        // Once the rollout has ended, all obsolete children are pruned without a check.
        let config = if app.prunable_children().is_empty() { app.obsolete_config() } else { Vec::new() };
        let config_ids = config.iter().map(|(child_id, _)| child_id.clone()).collect();
        let referrers = app.config_referrers();
        let delay = app.config_checks.time_until_check(config_ids, &referrers, context.monotonic_now())?;
        Some((delay, config, referrers))
    });
    let Some((delay, config, referrers)) = next_check else { return Ok(()) };
    if !delay.is_zero() {
        context.requeue_after(app_id, delay);
        return Ok(());
    }

    let outcome = check_and_prune(context, app_id, config, &referrers).await;
    let now = context.monotonic_now();
    match outcome {
        Ok(()) => context.with_app(app_id, |app| app.config_checks.note_success(referrers, now)),
        Err(Interruption::Failed(cause)) => {
            warn!(app = %app_id, error = cause.message, "cannot prune old ConfigMaps and Secrets; trying again");
            context
                .requeue_after(app_id, context.with_app(app_id, |app| app.config_checks.note_failure(now)));
        }
        Err(Interruption::RecordChanged) => return Err(Interruption::RecordChanged),
    }
    Ok(())
}

async fn check_and_prune(
    context: &impl AgentContext,
    app_id: &AppId,
    mut config: Vec<(ChildId, ObservedObject)>,
    referrers: &ReferrerVersions,
) -> Result<(), Interruption> {
    let referrer_ids: Vec<_> = referrers.iter().map(|(child_id, _)| child_id.clone()).collect();
    match context.read_config_referrers(app_id, &referrer_ids).await {
        Ok(Some(live_referrers)) => {
            let names_in_use = names_in_use(&live_referrers);
            config.retain(|(child_id, _)| !names_in_use.contains(child_id.name.as_str()));
            prune_children(context, app_id, config).await
        }
        Ok(None) => Ok(()),
        // Trying again would not help: the chart of an earlier release does not allow listing ReplicaSets.
        Err(error) if api::status_code(&error) == Some(403) => {
            warn!(
                app = %app_id,
                error = api::error_message(&error),
                "old ConfigMaps and Secrets stay until the rollout ends; upgrade the agent's chart"
            );
            Ok(())
        }
        Err(error) => Err(api_failure("read the ReplicaSets", &error).into()),
    }
}

/// Returns the names that the children, and the ReplicaSets that have or want pods, may refer to.
fn names_in_use(referrers: &ConfigReferrers) -> BTreeSet<&str> {
    let active_replica_sets =
        referrers.replica_sets.iter().filter(|replica_set| !is_scaled_to_zero(replica_set));
    referrers.children.iter().chain(active_replica_sets).flat_map(references::all).collect()
}

fn is_scaled_to_zero(replica_set: &Value) -> bool {
    let status = &replica_set["status"];
    replica_set["spec"]["replicas"] == 0
        && status["replicas"].as_u64().unwrap_or(0) == 0
        && status["observedGeneration"].as_i64() >= replica_set["metadata"]["generation"].as_i64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn config_is_in_use_until_its_replica_set_is_known_to_be_empty() {
        let referrer = |config_name: &str, desired: u32, running: u32, observed_generation: u32| {
            json!({
                "metadata": {"generation": 2},
                "spec": {"replicas": desired, "template": {"uses": [config_name]}},
                "status": {"replicas": running, "observedGeneration": observed_generation},
            })
        };
        let referrers = ConfigReferrers {
            children: vec![referrer("current", 0, 0, 2)],
            replica_sets: vec![
                referrer("no-pod-yet", 1, 0, 2),
                referrer("pods-left", 0, 1, 2),
                referrer("status-behind", 0, 0, 1),
                referrer("idle", 0, 0, 2),
            ],
        };
        assert_eq!(names_in_use(&referrers), ["current", "no-pod-yet", "pods-left", "status-behind"].into());
    }
}
