//! Deletes or releases the children that have left the child set of a running app. `state/pruning.rs` picks them.

use std::collections::BTreeSet;

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause};
use kube::core::ObjectMeta;
use serde_json::Value;
use tracing::{info, warn};

use super::{
    adoption::release_mark,
    context::{AgentContext, ConfigReferrers},
    errors::{Interruption, api_failure},
    record_store::verify_record,
};
use crate::{
    children::{ChildId, ObservedObject, references},
    kinds::ObjectCondition,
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
        let version = observed.resource_version.clone();
        if observed.is_kept {
            release_kept_child(context, app_id, &child_id, observed).await?;
        } else {
            delete_child(context, app_id, &child_id, observed.uid).await?;
        }
        // A later version may have been observed meanwhile, which is still to be pruned.
        context.with_app(app_id, |app| {
            app.observed.retain(|id, latest| *id != child_id || latest.resource_version != version)
        });
    }
    Ok(())
}

/// Releases a child, unless it has changed since it was observed. The watch then delivers it again.
async fn release_kept_child(
    context: &impl AgentContext,
    app_id: &AppId,
    child_id: &ChildId,
    observed: ObservedObject,
) -> Result<(), Cause> {
    let listed = context.list_children(app_id, child_id.kind).await;
    let listed = listed.map_err(|error| api_failure(&format!("read {child_id}"), &error))?;
    let is_observed =
        |live: &ObjectMeta| live.uid == observed.uid && live.resource_version == observed.resource_version;
    let Some(metadata) = listed.into_iter().find(is_observed) else { return Ok(()) };
    release_child(context, app_id, child_id, metadata, Some(release_mark(app_id, context.fleet()))).await
}

pub async fn release_child(
    context: &impl AgentContext,
    app_id: &AppId,
    child_id: &ChildId,
    metadata: ObjectMeta,
    released_by: Option<String>,
) -> Result<(), Cause> {
    api::ignore_not_found(context.release_child(app_id, child_id, metadata, released_by).await)
        .map_err(|error| api_failure(&format!("release {child_id}"), &error))?;
    info!(app = %app_id, child = %child_id, "released a child");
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
        let config = app.config_to_check();
        let is_rolled_out = !config.is_empty() && app.is_fully_rolled_out();
        app.config_checks.set_rolled_out(is_rolled_out);
        let config_ids = config.iter().map(|(child_id, _)| child_id.clone()).collect();
        let referrers = app.config_referrers();
        let delay = app.config_checks.time_until_check(config_ids, &referrers, context.monotonic_now())?;
        Some((delay, config, referrers, is_rolled_out))
    });
    let Some((delay, config, referrers, is_rolled_out)) = next_check else { return Ok(()) };
    if !delay.is_zero() {
        context.requeue_after(app_id, delay);
        return Ok(());
    }

    let outcome = check_and_prune(context, app_id, config, &referrers, is_rolled_out).await;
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
    is_rolled_out: bool,
) -> Result<(), Interruption> {
    let referrer_ids: Vec<_> = referrers.iter().map(|(child_id, _)| child_id.clone()).collect();
    match context.read_config_referrers(app_id, &referrer_ids).await {
        Ok(Some(live_referrers)) => {
            let find_names = if is_rolled_out { references::explicit } else { references::all };
            let names_in_use = names_in_use(&live_referrers, find_names);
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
        Err(error) => Err(api_failure("read the ReplicaSets and Jobs", &error).into()),
    }
}

/// Returns the names that the children, the ReplicaSets that have or want pods, and the running Jobs may refer to.
fn names_in_use(referrers: &ConfigReferrers, find_names: fn(&Value) -> BTreeSet<&str>) -> BTreeSet<&str> {
    let active_replica_sets =
        referrers.replica_sets.iter().filter(|replica_set| !is_scaled_to_zero(replica_set));
    let running_jobs = referrers.jobs.iter().filter(|job| !has_finished(job));
    referrers.children.iter().chain(active_replica_sets).chain(running_jobs).flat_map(find_names).collect()
}

fn has_finished(job: &Value) -> bool {
    let conditions = ObjectCondition::list(&job["status"]);
    conditions.iter().any(|condition| condition.is_true("Complete") || condition.is_true("Failed"))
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
            jobs: Vec::new(),
        };
        assert_eq!(
            names_in_use(&referrers, references::all),
            ["current", "no-pod-yet", "pods-left", "status-behind"].into()
        );
    }

    #[test]
    fn config_is_in_use_while_a_job_that_names_it_runs() {
        let job = |config_name: &str, condition: &str| {
            let container = json!({"name": "shop", "envFrom": [{"configMapRef": {"name": config_name}}]});
            json!({"spec": {"containers": [container]}, "status": {"conditions": [{"type": condition, "status": "True"}]}})
        };
        let jobs = vec![job("running", "Suspended"), job("done", "Complete"), job("failed", "Failed")];
        let referrers = ConfigReferrers { jobs, ..ConfigReferrers::default() };
        assert_eq!(names_in_use(&referrers, references::explicit), ["running"].into());
    }
}
