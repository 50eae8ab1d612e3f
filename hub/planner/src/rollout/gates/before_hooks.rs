//! A cluster gets a revision only once that revision's `before` hooks have passed for it.

use flotilla_crds::{Gate, HookTime, condition::Reason};
use flotilla_proto::{ClusterName, HookPhase};

use crate::{
    model::{MemberState, Share},
    revision::cron_jobs::Scope,
    rollout::{
        active::ActiveRollout,
        answer::{Answer, ClusterWait, StageFailure},
        gate_memory::has_unknown_outcome,
        stages::CurrentStage,
    },
    tasks::HookAttempt,
};

/// Returns the hooks that stand between a cluster and a revision, whether or not they have passed.
///
/// Going back to a revision that was stable runs none. A cluster that is new to such a revision runs all but those that
/// ran for the whole fleet.
pub(in crate::rollout) fn required<'a>(
    rollout: &ActiveRollout<'a>,
    cluster: &ClusterName,
    revision: i64,
) -> Vec<&'a HookAttempt<'a>> {
    let mut hooks: Vec<_> = rollout.gate_set.hooks(revision, HookTime::Before).collect();
    if !hooks.is_empty() && (rollout.context.stable_revision == Some(revision) || rollout.progress.is_return)
    {
        let is_new = rollout.has_no_revision(cluster) || rollout.memories.is_behind(revision, cluster);
        hooks.retain(|attempt| is_new && attempt.hook.scope != Scope::Fleet);
    }
    hooks
}

/// Unlike the other cluster gates, this one also starts what it waits for. So it is asked last.
pub(in crate::rollout) fn run_for_cluster(
    rollout: &mut ActiveRollout,
    cluster: &ClusterName,
    revision: i64,
) -> Option<ClusterWait> {
    let input = rollout.context.input;
    let (mut to_run, mut wait, mut has_own_hook_to_run) = (Vec::new(), None::<ClusterWait>, false);
    for attempt in required(rollout, cluster, revision) {
        let is_singleton = attempt.hook.scope.is_singleton();
        if is_singleton && has_passed_for_group(rollout, attempt, cluster, revision) {
            continue;
        }
        if !input.member(cluster).is_some_and(MemberState::is_available) {
            return Some(ClusterWait::new(Reason::AwaitingAgent, "waiting for the agent to connect"));
        }
        if let Some(wait) = rollout.wait_for_other_run(revision, |run| run.cluster == *cluster) {
            return Some(wait);
        }
        if !is_singleton {
            // The agent keeps the order, so it gets all up to the next singleton at once.
            to_run.push(attempt.planned.clone());
            wait = wait.or_else(|| wait_for_own_run(rollout, attempt, cluster));
            has_own_hook_to_run = wait.as_ref().is_some_and(|wait| wait.reason == Reason::AwaitingHook);
            continue;
        }
        if wait.is_none() {
            wait = rollout.run_once(revision, attempt, rollout.group_of(attempt, cluster)?, cluster);
        }
        break;
    }
    if wait.is_some() {
        rollout.add_hooks(cluster, revision, HookTime::Before, to_run);
        // A cluster counts against `maxConcurrent` while it runs a hook, but not while it waits for another cluster's.
        let is_runner = rollout.memories.unfinished().any(|(_, run, _)| run.cluster == *cluster);
        rollout.busy +=
            usize::from((is_runner || has_own_hook_to_run) && !rollout.running_hooks.contains(cluster));
    }
    wait
}

/// Lets each cluster on which a hook is running keep its place within `maxConcurrent`.
pub(in crate::rollout) fn count_running(rollout: &mut ActiveRollout) {
    let context = rollout.context;
    for attempt in rollout.gate_set.hooks(context.revision, HookTime::Before) {
        let is_running = |cluster: &&ClusterName| {
            attempt
                .report_on(context.input.live_copy(cluster))
                .is_some_and(|report| report.phase == HookPhase::Running)
        };
        rollout.running_hooks.extend(context.wanted.keys().filter(is_running));
    }
    rollout.busy += rollout.running_hooks.len();
}

/// Returns whether a cluster has only its own hooks left to run, if any.
pub(in crate::rollout) fn have_singletons_passed(
    rollout: &mut ActiveRollout,
    cluster: &ClusterName,
    revision: i64,
) -> bool {
    required(rollout, cluster, revision).into_iter().all(|attempt| {
        !attempt.hook.scope.is_singleton() || has_passed_for_group(rollout, attempt, cluster, revision)
    })
}

fn wait_for_own_run(
    rollout: &ActiveRollout,
    attempt: &HookAttempt,
    cluster: &ClusterName,
) -> Option<ClusterWait> {
    let (copy, HookAttempt { hook, planned, .. }) = (rollout.context.input.live_copy(cluster), attempt);
    if let Some(failure) = attempt.failure_on(copy) {
        return Some(ClusterWait::new(Reason::HookFailed, failure));
    }
    attempt.report_on(copy).is_none_or(|report| report.phase != HookPhase::Passed).then(|| {
        let detail = rollout.hook_detail(cluster, &planned.id, &planned.job_name);
        ClusterWait::new(
            Reason::AwaitingHook,
            format!("waits for the hook {} on {cluster}{detail}", hook.name),
        )
    })
}

/// A hub that was restored may have no record of any run. Then a cluster of the group that has the revision is proof too.
fn has_passed_for_group(
    rollout: &mut ActiveRollout,
    attempt: &HookAttempt,
    cluster: &ClusterName,
    revision: i64,
) -> bool {
    let Some(group) = rollout.group_of(attempt, cluster) else { return true };
    if let Some(run) = rollout.run_of(revision, attempt, &group) {
        return run.report.phase == HookPhase::Passed;
    }
    if !rollout.groups_with_revision.contains_key(&attempt.planned.id) {
        if rollout.memories.runs_of(revision, attempt.hook.name).next().is_some() {
            return false;
        }
        let has_revision = |(_, share): &(&ClusterName, &Share)| share.revision == revision;
        let clusters = rollout.assignments.shares.iter().filter(has_revision);
        let groups = clusters.filter_map(|(cluster, _)| rollout.group_of(attempt, cluster)).collect();
        rollout.groups_with_revision.insert(attempt.planned.id.clone(), groups);
    }
    rollout.groups_with_revision.get(&attempt.planned.id).is_some_and(|groups| groups.contains(&group))
}

/// One failed `before` hook fails the revision, whatever `maxFailures` allows. This looks at every stage, so it need only
/// be asked for the first.
pub(super) fn check_failures(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let context = rollout.context;
    let failure_of = |attempt: &HookAttempt| {
        if attempt.hook.scope.is_singleton() {
            let failed = rollout
                .memories
                .runs_of(context.revision, attempt.hook.name)
                .filter(|run| run.report.phase == HookPhase::Failed);
            let run = failed.min_by_key(|run| run.report.message.is_empty())?;
            return Some((run.cluster.clone(), attempt.describe_failure(&run.report)));
        }
        let mut waiting = context.wanted.keys().filter(|cluster| !rollout.is_updated(cluster));
        waiting.find_map(|cluster| {
            Some((cluster.clone(), attempt.failure_on(context.input.live_copy(cluster))?))
        })
    };
    let hooks = rollout.gate_set.hooks(context.revision, HookTime::Before);
    match hooks.filter(|_| current.earlier.is_empty()).find_map(failure_of) {
        Some((cluster, cause)) => {
            let message = format!("was stopped on {cluster}: {cause}");
            Answer::Fail(StageFailure { may_recover: false, ..StageFailure::new(vec![cluster], message) })
        }
        None => Answer::Open,
    }
}

/// A stage waits for the hooks of its clusters, and for any run whose outcome is unknown.
pub(super) fn check_stage(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let context = rollout.context;
    if rollout.gate_set.all_hooks(context.revision).is_empty() {
        return Answer::Open;
    }
    let is_lost = |&(revision, run, is_skipped): &(_, _, bool)| {
        revision == context.revision
            && !is_skipped
            && has_unknown_outcome(run, context.input, rollout.assignments)
    };
    let lost = rollout.memories.unfinished().find(is_lost).map(|(_, run, _)| run.clone());
    let wait = lost.map(|run| rollout.wait_for_run(&run, format!("the hook {}", run.hook))).or_else(|| {
        let mut waits = current.clusters_so_far().filter_map(|cluster| rollout.waits.get(cluster));
        waits.find(|wait| matches!(wait.reason, Reason::AwaitingHook | Reason::HookOutcomeUnknown)).cloned()
    });
    wait.map_or(Answer::Open, |wait| Answer::wait(Gate::Hook, None, wait.message))
}
