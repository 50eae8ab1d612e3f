//! Hooks with `per: Fleet` or `perLabel`, which one cluster runs for its whole group.
//!
//! The first cluster to reach such a hook becomes its runner. That choice is committed before the cluster is told, and
//! only a user can undo it, so the hook never runs on two clusters at once.

use flotilla_crds::{condition::Reason, decision::HookRun};
use flotilla_proto::{ClusterName, HookPhase, HookReport};

use super::{
    active::ActiveRollout,
    answer::ClusterWait,
    context::RolloutContext,
    gate_memory::{MAX_RUNS, has_unknown_outcome, is_unfinished},
};
use crate::{
    format::command,
    model::{ConnectionState, Explanation, MemberState},
    tasks::HookAttempt,
};

impl ActiveRollout<'_> {
    /// Returns the cluster's group for a hook, or `None` if it lacks the hook's label.
    pub(super) fn group_of(&self, attempt: &HookAttempt, cluster: &ClusterName) -> Option<String> {
        attempt.hook.scope.group_of(&self.context.input.member(cluster)?.labels).map(str::to_owned)
    }

    pub(super) fn run_of<'s>(
        &'s self,
        revision: i64,
        attempt: &'s HookAttempt,
        group: &str,
    ) -> Option<&'s HookRun> {
        self.memories.runs_of(revision, attempt.hook.name).find(|run| run.group == group)
    }

    /// Stores the runs that agents report and this hub has no record of, as after a restore.
    pub(super) fn adopt_reported_runs(&mut self) {
        let RolloutContext { input, revision, wanted, .. } = *self.context;
        let hooks = self.gate_set.all_hooks(revision).iter();
        for attempt in hooks.filter(|attempt| attempt.hook.scope.is_singleton() && !attempt.is_skipped) {
            for cluster in wanted.keys() {
                if let Some(report) = attempt.report_on(input.live_copy(cluster))
                    && matches!(report.phase, HookPhase::Running | HookPhase::Passed)
                    && input.member(cluster).is_some_and(MemberState::is_available)
                    && let Some(group) = self.group_of(attempt, cluster)
                    && self
                        .memories
                        .runs_of(revision, attempt.hook.name)
                        .all(|run| run.group != group && run.cluster != *cluster)
                    && self.memories.entry(revision).runs.len() < MAX_RUNS
                {
                    let phase = if report.phase == HookPhase::Passed {
                        HookPhase::Passed
                    } else {
                        HookPhase::NotStarted
                    };
                    let report = HookReport { phase, message: String::new(), ..report.clone() };
                    let run =
                        HookRun { hook: attempt.hook.name.into(), group, cluster: cluster.clone(), report };
                    self.memories.entry(revision).runs.push(run);
                }
            }
        }
    }

    /// Returns whether a cluster of the app has yet to connect to this leader for the first time.
    fn may_find_more_runs(&mut self) -> bool {
        let RolloutContext { input, wanted, .. } = *self.context;
        let is_expected = |member: &MemberState| {
            !member.history.has_connected && member.connection == ConnectionState::Reconnecting
        };
        *self.awaits_agents.get_or_insert_with(|| {
            wanted.keys().any(|cluster| input.member(cluster).is_some_and(is_expected))
        })
    }

    /// Makes the cluster the runner, unless its group has one. Returns what the group waits for, or `None` if the hook
    /// has passed.
    pub(super) fn run_once(
        &mut self,
        revision: i64,
        attempt: &HookAttempt,
        group: String,
        cluster: &ClusterName,
    ) -> Option<ClusterWait> {
        if self.run_of(revision, attempt, &group).is_none() {
            if let Some(wait) = self.wait_for_other_run(revision, |_| true) {
                return Some(wait);
            }
            if self.may_find_more_runs() {
                let message = format!(
                    "waits for the agents to connect, since one may have run the hook {}",
                    attempt.hook.name
                );
                return Some(ClusterWait::new(Reason::AwaitingHook, message));
            }
            let runs = &mut self.memories.entry(revision).runs;
            if runs.len() >= MAX_RUNS {
                let message = format!(
                    "the hook {} would take the revision past the limit of {MAX_RUNS} runs with perLabel; use per: Cluster",
                    attempt.hook.name
                );
                self.stall = Some(Explanation::new(Reason::InvalidSpec, &message));
                return Some(ClusterWait::new(Reason::AwaitingHook, message));
            }
            let report = HookReport {
                id: attempt.planned.id.clone(),
                job: attempt.planned.job_name.clone(),
                phase: HookPhase::NotStarted,
                exit_code: None,
                message: String::new(),
            };
            runs.push(HookRun {
                hook: attempt.hook.name.into(),
                group: group.clone(),
                cluster: cluster.clone(),
                report,
            });
        }
        let run = self.run_of(revision, attempt, &group)?.clone();
        if is_unfinished(&run) {
            return Some(self.wait_for_run(&run, format!("the hook {}", run.hook)));
        }
        (run.report.phase == HookPhase::Failed).then(|| {
            let message = format!("on {}, {}", run.cluster, attempt.describe_failure(&run.report));
            ClusterWait::new(Reason::HookFailed, message)
        })
    }

    /// Returns a wait if a run that `is_relevant` accepts may still be going on, for another revision or a skipped hook.
    pub(super) fn wait_for_other_run(
        &mut self,
        revision: i64,
        is_relevant: impl Fn(&HookRun) -> bool,
    ) -> Option<ClusterWait> {
        let is_other = |&(number, run, is_skipped): &(_, _, bool)| {
            (number != revision || is_skipped) && is_relevant(run)
        };
        let (number, run) =
            self.memories.unfinished().find(is_other).map(|(number, run, _)| (number, run.clone()))?;
        Some(self.wait_for_run(&run, format!("the hook {} of revision {number}", run.hook)))
    }

    /// Stalls the app if the run's cluster has gone silent. `what` names the hook.
    pub(super) fn wait_for_run(&mut self, run: &HookRun, what: String) -> ClusterWait {
        let (input, HookRun { cluster, report, .. }) = (self.context.input, run);
        if !has_unknown_outcome(run, input, self.assignments) {
            let detail = self.hook_detail(cluster, &report.id, &report.job);
            return ClusterWait::new(Reason::AwaitingHook, format!("waits for {what} on {cluster}{detail}"));
        }
        // A skip is always for the spec's revision, so it must not be suggested for another's hook.
        let mut hooks_of_spec = self.gate_set.all_hooks(self.context.revision).iter();
        let is_of_spec = hooks_of_spec.any(|attempt| attempt.planned.id == report.id);
        let or_skip =
            if is_of_spec { format!(" or {}", command("rollout skip", input.id)) } else { String::new() };
        let message = format!(
            "the outcome of {what} is unknown, because {cluster} went silent or left while it had the Job {}; bring it \
             back, or make sure that the Job has ended and run {}{or_skip}",
            report.job,
            command("rollout retry", input.id),
        );
        self.stall = Some(Explanation::new(Reason::HookOutcomeUnknown, message));
        ClusterWait::new(
            Reason::HookOutcomeUnknown,
            format!("waits for {what}, whose outcome on {cluster} is unknown"),
        )
    }

    /// Returns what the agent says that a hook waits for, after a colon, or nothing.
    pub(super) fn hook_detail(&self, cluster: &ClusterName, id: &str, job: &str) -> String {
        let Some(copy) = self.context.input.live_copy(cluster) else { return String::new() };
        let refusal = copy.refusal_cause().map(|cause| &cause.message);
        let detail = refusal.or(copy.hook(id, job).map(|report| &report.message));
        detail.filter(|detail| !detail.is_empty()).map(|detail| format!(": {detail}")).unwrap_or_default()
    }
}
