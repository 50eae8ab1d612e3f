//! The rollout's step function: from the stored history and the user's requests to the next `RolloutState`.

use flotilla_crds::{
    OnFailure, Request, StageStatus,
    decision::{FailedRevision, RolloutHistory, RolloutProgress},
};
use flotilla_proto::{AgentReason, truncate_message};

use super::{
    active::ActiveRollout, answer::Answer, context::RolloutContext, gates::before_hooks, state::RolloutState,
    update_state::UpdateState,
};
use crate::{model::AppCopy, revision::hooks};

/// How many stable revisions, and how many failed ones, are remembered.
const HISTORY_LIMIT: usize = 10;

impl ActiveRollout<'_> {
    pub(super) fn step(&mut self, history: &mut RolloutHistory) -> RolloutState {
        let RolloutContext { revision, stable_revision, .. } = *self.context;
        if stable_revision == Some(revision) {
            self.converge_on_stable(revision, history);
            let stages = self.context.previous_rollout().map(|previous| previous.completed_stages.clone());
            return self.complete(stages.unwrap_or_default());
        }
        if let Some(failure) = self.take_standing_failure(history) {
            let stages = self.context.previous_rollout().map(|previous| previous.stages.clone());
            return self.fail(failure, stages.unwrap_or_default(), history);
        }

        self.promote_in_full();
        match self.advance() {
            (Answer::Wait(wait), report) => {
                self.install_stable();
                RolloutState::Progressing { wait, report }
            }
            (Answer::Open, report) => {
                self.remember_as_stable(&mut history.were_stable);
                self.remember_who_is_behind();
                self.unready.clear();
                let has_run_stages = self.context.has_stages() && !self.progress.is_full;
                self.complete(if has_run_stages { report.stages } else { Vec::new() })
            }
            (Answer::Fail(failure), report) => {
                let failure = FailedRevision {
                    revision,
                    stage: report.current,
                    why: truncate_message(&failure.message),
                    rolls_back: failure.may_roll_back
                        && self.context.strategy.on_failure != Some(OnFailure::Halt),
                    has_conflict: failure.clusters.iter().any(|cluster| {
                        self.context.input.live_copy(cluster).and_then(AppCopy::reason)
                            == Some(AgentReason::Conflict)
                    }),
                    clusters: if stable_revision.is_none() && failure.may_recover {
                        failure.clusters
                    } else {
                        Vec::new()
                    },
                };
                self.fail(failure, report.stages, history)
            }
        }
    }

    /// Returns why the revision may not advance: it failed in an earlier reconcile, or the user has just aborted it.
    fn take_standing_failure(&mut self, history: &mut RolloutHistory) -> Option<FailedRevision> {
        let RolloutContext { revision, stable_revision, wanted, .. } = *self.context;
        let failure = history.failed.extract_if(.., |failure| failure.revision == revision).next();
        if self.approvals.consume(Request::Abort) {
            let stage = self.context.previous_rollout().and_then(|previous| previous.stage.clone());
            let aborted =
                || FailedRevision { revision, why: "was aborted".into(), ..FailedRevision::default() };
            let failure = failure.unwrap_or_else(aborted);
            return Some(FailedRevision { stage, rolls_back: true, clusters: Vec::new(), ..failure });
        }

        let generation = self.context.input.app.and_then(|app| app.metadata.generation);
        let is_edited = generation != Some(self.context.previous_status.observed_generation);
        // With no revision to roll back to, nothing is lost by going on once the failed clusters have recovered.
        let has_recovered = |cluster| match self.observe(cluster) {
            _ if !wanted.contains_key(cluster) => true,
            // With `before` hooks, a cluster can fail to render before it is given the revision.
            UpdateState::Pending => !before_hooks::required(self, cluster, revision).is_empty(),
            // An edit that makes no revision, such as fewer replicas, may be the fix. The old error says nothing about it.
            UpdateState::Updating => is_edited && !self.copy_has_revision(cluster),
            state => state == UpdateState::Ready,
        };
        let may_resume = failure.as_ref().is_some_and(|failure| {
            stable_revision.is_none()
                && !failure.clusters.is_empty()
                && failure.clusters.iter().all(has_recovered)
        });
        failure.filter(|_| !may_resume)
    }

    fn fail(
        &mut self,
        failure: FailedRevision,
        stages: Vec<StageStatus>,
        history: &mut RolloutHistory,
    ) -> RolloutState {
        history.failed.push(failure.clone());
        history.failed.drain(..history.failed.len().saturating_sub(HISTORY_LIMIT));
        match self.context.stable_revision.filter(|_| failure.rolls_back) {
            Some(stable_revision) => {
                self.converge_on_stable(stable_revision, history);
                RolloutState::RolledBack { failure, stages, stable_revision }
            }
            None => {
                self.halt();
                self.install_stable();
                RolloutState::Halted {
                    failure,
                    stages,
                    can_roll_back: self.context.stable_revision.is_some(),
                }
            }
        }
    }

    fn complete(&mut self, stages: Vec<StageStatus>) -> RolloutState {
        let RolloutProgress { revision, follows_unknown, .. } = self.progress;
        self.progress = RolloutProgress { revision, follows_unknown, ..RolloutProgress::default() };
        let skipped = self.context.wanted.keys().filter(|cluster| !self.is_updated(cluster));
        RolloutState::Complete { skipped: skipped.cloned().collect(), stages }
    }

    fn remember_who_is_behind(&mut self) {
        let revision = self.context.revision;
        if hooks::run_on_new_cluster(self.context.spec) && !self.progress.is_return {
            let behind = self.assignments.shares.keys().filter(|cluster| !self.is_updated(cluster));
            self.memories.entry(revision).behind = behind.cloned().collect();
        }
    }

    /// A revision that a cluster still runs is never forgotten. It would look unproven, and be replaced without gates.
    fn remember_as_stable(&self, were_stable: &mut Vec<i64>) {
        were_stable.retain(|&revision| revision != self.context.revision);
        were_stable.push(self.context.revision);
        let oldest = ..were_stable.len().saturating_sub(HISTORY_LIMIT);
        let is_unused =
            |revision: &mut i64| self.assignments.shares.values().all(|share| share.revision != *revision);
        were_stable.extract_if(oldest, is_unused).for_each(drop);
    }
}
