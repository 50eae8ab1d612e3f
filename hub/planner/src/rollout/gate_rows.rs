//! What the status says about hooks and checks. Its size depends on their number, and not on that of the clusters.

use std::collections::BTreeMap;

use flotilla_crds::{
    CheckRow, CheckState, HookRow, HookState, RolloutPhase, RolloutStatus, State, condition::Reason,
};
use flotilla_proto::{ClusterName, HookPhase, HookReport};

use super::{
    active::ActiveRollout,
    context::RolloutContext,
    gate_memory::{has_unknown_outcome, is_unfinished},
    gates::ability,
    verify::Verdict,
};
use crate::{
    model::{ConnectionState, Explanation},
    tasks::{CheckAttempt, HookAttempt},
};

impl ActiveRollout<'_> {
    pub(super) fn add_gate_rows(&mut self, status: &mut RolloutStatus) {
        let RolloutContext { input, revision, wanted, .. } = *self.context;
        let previous = self.context.previous_rollout();
        let is_reconnecting = |cluster| {
            input.member(cluster).is_some_and(|member| member.connection == ConnectionState::Reconnecting)
        };
        let has_ended = |phase| matches!(phase, RolloutPhase::RolledBack | RolloutPhase::Halted);

        for attempt in self.gate_set.all_hooks(revision) {
            // Agents stop reporting a failed revision's hooks, and a cluster that is reconnecting reports nothing.
            let kept = previous.filter(|previous| {
                !attempt.hook.scope.is_singleton()
                    && !attempt.is_skipped
                    && ((has_ended(previous.phase) && has_ended(status.phase))
                        || (previous.phase == RolloutPhase::Complete && wanted.keys().any(is_reconnecting)))
            });
            let mut rows: Vec<_> = match kept {
                Some(previous) => {
                    previous.hooks.iter().filter(|row| row.name == attempt.hook.name).cloned().collect()
                }
                None => self.hook_rows(attempt, status.phase),
            };
            // The outcome of such a run will never be reported.
            let is_abandoned = |row: &HookRow| {
                has_ended(status.phase) && matches!(row.state, HookState::Running | HookState::Waiting)
            };
            rows.retain(|row| attempt.hook.scope.is_singleton() || !is_abandoned(row));
            status.hooks.extend(rows);
        }
        // The last readings stay, as the reason why the rollout ended as it did.
        status.checks = self.check_rows.take().or_else(|| Some(previous?.checks.clone())).unwrap_or_default();
    }

    fn hook_rows(&self, attempt: &HookAttempt, phase: RolloutPhase) -> Vec<HookRow> {
        let RolloutContext { input, revision, wanted, .. } = *self.context;
        let blank = |state| HookRow {
            name: attempt.hook.name.into(),
            when: attempt.hook.when,
            state,
            clusters: 0,
            cluster: None,
            job: String::new(),
            exit_code: None,
            message: String::new(),
        };
        if attempt.is_skipped {
            return vec![blank(HookState::Skipped)];
        }

        let mut rows = BTreeMap::<_, HookRow>::new();
        let mut add = |cluster: &ClusterName, report: &HookReport, is_unknown: bool| {
            let state = match report.phase {
                _ if is_unknown => HookState::Unknown,
                HookPhase::NotStarted => HookState::Waiting,
                HookPhase::Running => HookState::Running,
                HookPhase::Passed => HookState::Passed,
                HookPhase::Failed => HookState::Failed,
            };
            let row = rows.entry(state).or_insert_with(|| blank(state));
            if row.cluster.is_none() || (row.message.is_empty() && !report.message.is_empty()) {
                (row.cluster, row.job) = (Some(cluster.clone()), report.job.clone());
                (row.exit_code, row.message) = (report.exit_code, report.message.clone());
            }
            row.clusters += 1;
        };
        for run in self.memories.runs_of(revision, attempt.hook.name) {
            let copy = input.live_copy(&run.cluster).filter(|_| is_unfinished(run));
            let report = copy.and_then(|copy| copy.hook(&run.report.id, &run.report.job));
            // The decision does not store that a run has started, and a cluster that is reconnecting cannot say.
            let mut stored = run.report.clone();
            if copy.is_none() && is_unfinished(run) && self.showed_as_running(&stored.job) {
                stored.phase = HookPhase::Running;
            }
            add(&run.cluster, report.unwrap_or(&stored), has_unknown_outcome(run, input, self.assignments));
        }
        for cluster in wanted.keys().filter(|_| !attempt.hook.scope.is_singleton()) {
            let never_runs = |report: &&HookReport| {
                let withdrawn = self.tasks.get(cluster).map_or(&[][..], |tasks| &tasks.withdrawn);
                report.phase == HookPhase::NotStarted && withdrawn.contains(&report.id)
            };
            if let Some(report) =
                attempt.report_on(input.live_copy(cluster)).filter(|report| !never_runs(report))
            {
                add(cluster, report, false);
            }
        }
        if rows.is_empty() && phase == RolloutPhase::Progressing && self.needs_verification() {
            return vec![blank(HookState::Waiting)];
        }
        rows.into_values().collect()
    }

    fn showed_as_running(&self, job: &str) -> bool {
        let mut rows = self.context.previous_rollout().into_iter().flat_map(|previous| &previous.hooks);
        rows.any(|row| row.state == HookState::Running && row.job == job)
    }

    /// Returns each check's worst reading. It must be called before a rollback takes the revision off the clusters.
    pub(super) fn read_checks(&self) -> Vec<CheckRow> {
        let in_spec = self.context.strategy.checks.iter().flatten().filter(|_| self.needs_verification());
        let to_row =
            |name: &String| match self.gate_set.checks.iter().find(|attempt| attempt.check.name == *name) {
                Some(attempt) => {
                    self.worst_reading(attempt).unwrap_or(blank_check_row(name, CheckState::Waiting))
                }
                None => blank_check_row(name, CheckState::Skipped),
            };
        in_spec.map(|check| to_row(&check.name)).collect()
    }

    fn worst_reading(&self, attempt: &CheckAttempt) -> Option<CheckRow> {
        let input = self.context.input;
        let updated = self.context.wanted.keys().filter(|cluster| self.is_updated(cluster));
        let readings = updated.filter_map(|cluster| {
            let member =
                input.member(cluster).filter(|member| ability::missing_for_checks(self, member).is_none())?;
            Some((cluster, attempt.read(cluster, &member.labels, input.live_copy(cluster)?)))
        });
        // A reading says more than the lack of one, even if it is good.
        let mut is_any_waiting = false;
        let rank = |state| (state == CheckState::Waiting, state);
        let (cluster, reading) = readings
            .inspect(|(_, reading)| is_any_waiting |= reading.state == CheckState::Waiting)
            .min_by(|(_, a), (_, b)| rank(a.state).cmp(&rank(b.state)).then(b.excess.total_cmp(&a.excess)))?;
        let mut row = reading.into_row(attempt.check, cluster);
        if row.state == CheckState::Passed && is_any_waiting {
            (row.state, row.message) = (CheckState::Waiting, "other clusters have no reading yet".into());
        }
        Some(row)
    }

    /// Returns the state of each cluster that a hook or a check keeps from being Ready, whatever its pods do.
    pub(super) fn gate_states(&self) -> BTreeMap<ClusterName, (State, Explanation)> {
        let state_of = |cluster: &ClusterName| {
            if let Some(wait) = self.waits.get(cluster).filter(|wait| wait.reason == Reason::HookFailed) {
                return Some((State::Failed, Explanation::new(wait.reason, &wait.message)));
            }
            if !self.is_updated(cluster) || !self.needs_verification() {
                return Some((
                    State::Failed,
                    self.after_hook_failure(cluster, self.assignments.revision_of(cluster)?)?,
                ));
            }
            match self.verify(cluster) {
                Verdict::Passed => None,
                Verdict::Waiting(verification) => Some((State::Progressing, verification.explain())),
                Verdict::Unable(why) => Some((State::Progressing, why)),
                Verdict::Failed(why) => Some((State::Failed, why)),
            }
        };
        let clusters = self.context.wanted.keys().filter(|_| !self.gate_set.is_empty());
        clusters.filter_map(|cluster| Some((cluster.clone(), state_of(cluster)?))).collect()
    }
}

fn blank_check_row(name: &str, state: CheckState) -> CheckRow {
    CheckRow {
        name: name.into(),
        state,
        cluster: None,
        query: String::new(),
        reading: String::new(),
        bound: String::new(),
        message: String::new(),
    }
}
