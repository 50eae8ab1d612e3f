//! A cluster is not updated if it could not run the revision's `before` hooks, or measure its checks.
//!
//! Without hooks and checks such a cluster is simply assigned the revision, and is sent it once it is able. With them,
//! that would take it past the gates.

use flotilla_crds::condition::Reason;
use flotilla_proto::{ClusterName, capability};

use super::before_hooks;
use crate::{
    format::too_large,
    model::{ConnectionState, Explanation, MemberState},
    render::explain_missing_capability,
    rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate},
    tasks::{MAX_BYTES_WITH_HOOKS, missing_to_measure},
};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    obstacle(rollout, update.cluster, update.revision).map(ClusterWait::because)
}

/// Returns why the cluster must keep what it runs. The revision is at fault only if the reason is `RenderFailed`.
pub(in crate::rollout) fn obstacle(
    rollout: &ActiveRollout,
    cluster: &ClusterName,
    revision: i64,
) -> Option<Explanation> {
    if rollout.gate_set.is_empty() {
        return None;
    }
    let member = rollout.context.input.member(cluster)?;
    let for_checks = || missing_for_checks(rollout, member).filter(|_| revision == rollout.context.revision);
    obstacle_to_hooks(rollout, cluster, revision).or_else(|| for_checks().map(keeps_what_it_runs))
}

pub(in crate::rollout) fn obstacle_to_hooks(
    rollout: &ActiveRollout,
    cluster: &ClusterName,
    revision: i64,
) -> Option<Explanation> {
    let context = rollout.context;
    if before_hooks::required(rollout, cluster, revision).is_empty() {
        return None;
    }
    if rollout.restricted.contains(cluster) {
        return Some(Explanation::new(
            Reason::HubBehindFleet,
            "no hook runs there while the hub is behind its fleet",
        ));
    }
    let rendered = match context.revisions.render_with_any_counts(cluster, revision)? {
        Ok(rendered) => rendered,
        Err(error) => return Some(Explanation::new(Reason::RenderFailed, error)),
    };
    let running = rollout
        .assignments
        .shares
        .get(cluster)
        .and_then(|&share| context.revisions.render(cluster, share)?.ok());
    let bytes = running.map_or(0, |running| running.bytes)
        + rendered.hooks.map_or(0, |hooks| hooks.job_bytes + hooks.pod_dependency_bytes);
    if bytes > MAX_BYTES_WITH_HOOKS {
        let what = "the running child set, together with the new config and Secrets for the before hooks,";
        return Some(Explanation::new(Reason::RenderFailed, too_large(what, bytes, MAX_BYTES_WITH_HOOKS)));
    }
    let member =
        context.input.member(cluster).filter(|member| member.connection == ConnectionState::Connected)?;
    rendered.missing_capability(member).map(|name| keeps_what_it_runs(name))
}

/// A cluster with no Prometheus catches up once the others have proved the revision. One whose agent is too old does not.
pub(in crate::rollout) fn missing_for_checks(
    rollout: &ActiveRollout,
    member: &MemberState,
) -> Option<&'static str> {
    if rollout.gate_set.checks.is_empty()
        || rollout.progress.is_return
        || member.connection != ConnectionState::Connected
    {
        return None;
    }
    missing_to_measure(member).filter(|&name| name != capability::PROMETHEUS || rollout.needs_verification())
}

fn keeps_what_it_runs(capability: &str) -> Explanation {
    let Explanation { reason, message } = explain_missing_capability(capability);
    Explanation::new(reason, format!("it keeps what it runs, because {message}"))
}
