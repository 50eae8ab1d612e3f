//! Takes a new revision through its stages, as far as the gates allow.

use flotilla_crds::{Gate, StageStatus, condition::Reason};

use super::{
    active::ActiveRollout,
    answer::{Answer, ClusterWait},
    context::RolloutContext,
    gates,
    stages::{self, CurrentStage, StageClusters, clusters_of},
    state::StageReport,
    update_state::UpdateState,
};

impl<'a> ActiveRollout<'a> {
    /// Returns the answer of the gate that stopped the rollout, or `Open` if every stage has passed.
    pub(super) fn advance(&mut self) -> (Answer, StageReport) {
        let RolloutContext { input, wanted, strategy, holds, .. } = self.context;
        self.recognise_running_copies();
        self.adopt_reported_runs();
        gates::before_hooks::count_running(self);
        self.states = wanted.keys().map(|cluster| (cluster, self.evaluate(cluster))).collect();
        let stages = stages::assign(input, strategy, wanted, self.assignments, holds, &mut self.progress);

        let stopped = (0..stages.len()).find_map(|index| match self.advance_stage(&stages, index) {
            Answer::Open => None,
            answer => Some((answer, index)),
        });
        // The clusters that the stages passed with may all have been replaced since.
        let (answer, mut reached) =
            stopped.unwrap_or_else(|| match gates::some_ready::among(self, &Vec::from_iter(wanted.keys())) {
                Answer::Open => (gates::after_hooks::run_singletons(self), stages.len()),
                answer => (answer, stages.len()),
            });
        self.check_rows = Some(self.read_checks());

        // The first stage's gates see a failure anywhere, but it is reported at the last stage with a failed cluster.
        if let Answer::Fail(failure) = &answer {
            let has_failed = |stage: &StageClusters| {
                stage.clusters.iter().any(|cluster| failure.clusters.binary_search(cluster).is_ok())
            };
            reached = stages.iter().rposition(has_failed).unwrap_or(reached);
        }
        let awaits_approval = matches!(&answer, Answer::Wait(wait) if wait.gate == Gate::Approval);
        self.record_waits_for_stages(&stages[reached..], awaits_approval);
        (answer, self.report(&stages, reached))
    }

    /// After a restore, an app's first revision may be running already, and then there is nothing to stage.
    fn recognise_running_copies(&mut self) {
        let RolloutContext { input, wanted, revision, .. } = *self.context;
        for cluster in wanted.keys() {
            if (self.has_no_revision(cluster) || self.is_updated(cluster)) && self.copy_has_revision(cluster)
            {
                self.assign(cluster, revision);
            } else if input.live_copy(cluster).is_some() {
                self.progress.changes_something = true;
            }
        }
    }

    fn advance_stage(&mut self, stages: &[StageClusters<'a>], index: usize) -> Answer {
        let StageClusters { stage, clusters } = &stages[index];
        let changes_nothing = !self.progress.changes_something
            && !self.states.values().any(|state| *state == UpdateState::Reconnecting);
        let current = CurrentStage {
            stage,
            clusters,
            earlier: &stages[..index],
            later: &stages[index + 1..],
            has_passed: self.progress.passed.contains(&stage.name),
            is_expedited: self.progress.is_return || changes_nothing,
        };

        let answer = gates::ask(gates::BEFORE_STAGE, self, &current);
        if !matches!(answer, Answer::Open) {
            return answer;
        }

        // This also runs for a stage that has passed, so a cluster that joins it or reconnects catches up at once.
        let max_concurrent = self.context.max_concurrent(stage.max_concurrent);
        for &cluster in clusters {
            if !self.is_updated(cluster) && self.try_update(cluster, self.context.revision, max_concurrent) {
                let state = self.evaluate(cluster);
                self.states.insert(cluster, state);
            }
        }
        // The last stage's gates wait for such clusters, so that the rollout does not complete without them.
        if current.has_passed && !current.later.is_empty() {
            return Answer::Open;
        }

        gates::soak::reset_while_updating(self, &current);
        let answer = gates::ask(gates::AFTER_STAGE, self, &current);
        // An empty stage has proved nothing, so its gates still apply if it gains a cluster.
        if matches!(answer, Answer::Open) && !current.has_passed && !clusters.is_empty() {
            self.progress.healthy_since = None;
            self.progress.passed.push(stage.name.clone());
        }
        answer
    }

    /// Gives a reason to each cluster of these stages that lacks the revision and that no cluster gate was asked about.
    /// `awaits_approval` is about the first of them.
    fn record_waits_for_stages(&mut self, stages: &[StageClusters], awaits_approval: bool) {
        for (index, StageClusters { stage, clusters }) in stages.iter().enumerate() {
            let message = match awaits_approval && index == 0 {
                true => format!("it is in the stage {}, which waits for approval", stage.name),
                false => format!("it is in the stage {}, which has not started", stage.name),
            };
            for &cluster in clusters {
                if !self.is_updated(cluster) {
                    self.waits
                        .entry(cluster.clone())
                        .or_insert_with(|| ClusterWait::new(Reason::AwaitingStage, &message));
                }
            }
        }
    }

    fn report(&self, stages: &[StageClusters], reached: usize) -> StageReport {
        let started = clusters_of(&stages[..stages.len().min(reached + 1)]);
        let mut skipped: Vec<_> =
            started.filter(|cluster| self.is_in_state(cluster, &UpdateState::Skipped)).cloned().collect();
        skipped.sort();
        StageReport {
            current: stages.get(reached).map(|current| current.stage.name.clone()),
            stages: stages
                .iter()
                .enumerate()
                .map(|(index, stage)| self.stage_status(stage, index < reached))
                .collect(),
            skipped,
        }
    }

    fn stage_status(&self, StageClusters { stage, clusters }: &StageClusters, passed: bool) -> StageStatus {
        let mut status = StageStatus {
            name: stage.name.clone(),
            passed,
            clusters: 0,
            ready: 0,
            updating: 0,
            failed: 0,
            skipped: 0,
        };
        for state in clusters.iter().filter_map(|&cluster| self.states.get(cluster)) {
            status.clusters += 1;
            match state {
                UpdateState::Ready => status.ready += 1,
                UpdateState::Updating | UpdateState::Verifying(_) => status.updating += 1,
                UpdateState::Failed(_) => status.failed += 1,
                UpdateState::Skipped => status.skipped += 1,
                UpdateState::Reconnecting | UpdateState::Held(_) | UpdateState::Pending => {}
            }
        }
        status
    }
}
