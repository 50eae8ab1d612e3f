//! Puts a rollout's state into its status, and offers the requests that fit it.

use flotilla_crds::{
    Gate, Request, RolloutPhase, RolloutStatus, condition,
    decision::{Failure, Progress},
};
use flotilla_proto::truncate_message;

use super::{Roll, advance::Wait};
use crate::words;

impl Roll<'_> {
    pub(super) fn blank(&self, earlier: Option<&RolloutStatus>) -> RolloutStatus {
        RolloutStatus {
            revision: self.progress.revision,
            phase: RolloutPhase::Progressing,
            stage: None,
            waiting_for: None,
            since: condition::time(self.input.now),
            until: None,
            message: String::new(),
            stages: earlier.map(|earlier| earlier.stages.clone()).unwrap_or_default(),
            skipped: Vec::new(),
        }
    }

    /// Offers the requests that make sense now, and keeps the time at which this state began.
    fn finish(
        &mut self,
        mut shown: RolloutStatus,
        earlier: Option<&RolloutStatus>,
        offers: &[Request],
    ) -> RolloutStatus {
        for request in [Request::Promote, Request::Abort, Request::Retry] {
            if offers.contains(&request) { self.desk.offer(request) } else { self.desk.withdraw(request) }
        }
        let state = |status: &RolloutStatus| (status.phase, status.stage.clone(), status.waiting_for);
        if let Some(earlier) = earlier.filter(|earlier| state(earlier) == state(&shown)) {
            shown.since = earlier.since.clone();
        }
        RolloutStatus { message: truncate_message(&shown.message), ..shown }
    }

    pub(super) fn complete(&mut self, earlier: Option<&RolloutStatus>) -> RolloutStatus {
        let skipped: Vec<_> = self
            .targets
            .iter()
            .filter(|cluster| !self.is_updated(cluster))
            .map(|&cluster| cluster.clone())
            .collect();
        let rest = if skipped.is_empty() {
            String::new()
        } else {
            format!("; {} will catch up", words::some_of(&skipped))
        };
        let message = format!("revision {} is rolled out{rest}", self.progress.revision);
        self.progress = Progress {
            revision: self.progress.revision,
            follows_unknown: self.progress.follows_unknown,
            ..Progress::default()
        };
        self.finish(
            RolloutStatus { phase: RolloutPhase::Complete, message, skipped, ..self.blank(None) },
            earlier,
            &[],
        )
    }

    pub(super) fn waiting(
        &mut self,
        shown: RolloutStatus,
        Wait { gate, until, what }: Wait,
        earlier: Option<&RolloutStatus>,
    ) -> RolloutStatus {
        let message = format!("revision {}{} {what}", shown.revision, self.at_stage(shown.stage.as_ref()));
        let shown =
            RolloutStatus { waiting_for: Some(gate), until: until.map(condition::time), message, ..shown };
        self.finish(
            shown,
            earlier,
            if gate == Gate::Approval { &[Request::Abort, Request::Promote] } else { &[Request::Abort] },
        )
    }

    pub(super) fn failed(
        &mut self,
        shown: RolloutStatus,
        failure: &Failure,
        stable: Option<i64>,
        earlier: Option<&RolloutStatus>,
    ) -> RolloutStatus {
        let retry = words::command("rollout retry", self.input.id);
        let (phase, outcome, offers): (_, _, &[_]) = match stable {
            Some(stable) if failure.rolls_back => (
                RolloutPhase::RolledBack,
                format!("rolled back to revision {stable} until an edit or {retry}"),
                &[Request::Retry],
            ),
            Some(_) => (
                RolloutPhase::Halted,
                format!("halted until an edit, an abort or {retry}"),
                &[Request::Retry, Request::Abort],
            ),
            None if let Some(lost) = self.last_stable => (
                RolloutPhase::Halted,
                format!(
                    "halted, because the stable revision's ControllerRevision was deleted; to go back, apply the spec of revision {lost} again"
                ),
                &[Request::Retry],
            ),
            None => (
                RolloutPhase::Halted,
                "halted, with no stable revision to return to".into(),
                &[Request::Retry],
            ),
        };
        let message = format!(
            "{outcome}: revision {}{} {}",
            failure.revision,
            self.at_stage(failure.stage.as_ref()),
            failure.why
        );
        self.finish(
            RolloutStatus { phase, stage: failure.stage.clone(), message, skipped: Vec::new(), ..shown },
            earlier,
            offers,
        )
    }

    fn at_stage(&self, stage: Option<&String>) -> String {
        let is_staged = self.rollout.stages.iter().flatten().next().is_some();
        stage.filter(|_| is_staged).map(|stage| format!(", at the stage {stage},")).unwrap_or_default()
    }
}
