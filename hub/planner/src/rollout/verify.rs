//! Judges an updated cluster by its `after` hooks and its checks, once its pods are Ready.

use flotilla_crds::{CheckState, HookTime, condition::Reason};
use flotilla_proto::{ClusterName, HookPhase, capability};

use super::{
    active::ActiveRollout, context::RolloutContext, gates::ability, timeouts, update_state::Verification,
};
use crate::{model::Explanation, render::explain_missing_capability};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Passed,
    Waiting(Verification),
    /// The agent cannot run the hooks or measure the checks, so the cluster proves nothing.
    Unable(Explanation),
    Failed(Explanation),
}

impl ActiveRollout<'_> {
    /// Returns whether the revision has to pass `after` hooks and checks. One that has been stable does not.
    pub(super) fn needs_verification(&self) -> bool {
        self.context.stable_revision != Some(self.context.revision)
            && !self.progress.is_return
            && self.progress.changes_something
    }

    pub(super) fn verify(&self, cluster: &ClusterName) -> Verdict {
        let RolloutContext { input, spec, revision, .. } = *self.context;
        let Some((member, copy)) = input.member(cluster).zip(input.live_copy(cluster)) else {
            return Verdict::Passed;
        };
        // A preview knows only the cluster's row, which is Ready only after this has passed.
        if self.gate_set.is_empty() || !self.needs_verification() || copy.is_from_status {
            return Verdict::Passed;
        }
        if let Some(failure) = self.after_hook_failure(cluster, revision) {
            return Verdict::Failed(failure);
        }
        let lacks_hooks =
            !self.gate_set.all_hooks(revision).is_empty() && !member.capabilities.contains(capability::HOOKS);
        if let Some(name) =
            lacks_hooks.then_some(capability::HOOKS).or(ability::missing_for_checks(self, member))
        {
            return Verdict::Unable(explain_missing_capability(name));
        }

        let mut waits = Vec::new();
        for attempt in self.gate_set.cluster_hooks(revision, HookTime::After) {
            if attempt.report_on(Some(copy)).is_none_or(|report| report.phase != HookPhase::Passed) {
                waits.push(Verification {
                    subject: format!("the hook {}", attempt.hook.name),
                    detail: self.hook_detail(cluster, &attempt.planned.id, &attempt.planned.job_name),
                    check_state: None,
                    is_overdue: false,
                });
            }
        }
        for attempt in &self.gate_set.checks {
            let reading = attempt.read(cluster, &member.labels, copy);
            let (subject, detail) =
                (format!("the check {}", attempt.check.name), format!(": {}", reading.message));
            match reading.state {
                CheckState::Passed | CheckState::Skipped => {}
                CheckState::Failed => {
                    return Verdict::Failed(Explanation::new(
                        Reason::CheckFailed,
                        format!("{subject} failed{detail}"),
                    ));
                }
                state => {
                    let is_overdue = state == CheckState::Error
                        && reading.error_seconds >= timeouts::deadline(spec).0.as_secs();
                    waits.push(Verification { subject, detail, check_state: Some(state), is_overdue });
                }
            }
        }
        // The wait that is reported must be one that restarts the soak, if there is such a one.
        let rank = |wait: &Verification| (!wait.is_overdue, !wait.restarts_soak(), wait.check_state);
        waits.into_iter().min_by_key(rank).map_or(Verdict::Passed, Verdict::Waiting)
    }

    /// Returns why one of the revision's `after` hooks failed on the cluster, if one did.
    pub(super) fn after_hook_failure(&self, cluster: &ClusterName, revision: i64) -> Option<Explanation> {
        let failure = self.gate_set.hooks(revision, HookTime::After).find_map(|attempt| {
            if !attempt.hook.scope.is_singleton() {
                return attempt.failure_on(self.context.input.live_copy(cluster));
            }
            let mut runs = self.memories.runs_of(revision, attempt.hook.name);
            let run = runs.find(|run| run.cluster == *cluster && run.report.phase == HookPhase::Failed)?;
            Some(attempt.describe_failure(&run.report))
        });
        failure.map(|message| Explanation::new(Reason::HookFailed, message))
    }
}
