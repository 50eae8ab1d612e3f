//! Times how long an edit of an app's spec takes to be applied and to become Ready, for metrics and traces.

use flotilla_crds::{
    State, Stored, WebApp, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_proto::{AgentReason, AppId, Stamp};

use super::clock::Now;

/// An edit of an app's spec has reached `outcome`.
pub struct ChangeMilestone {
    pub app: AppId,
    pub stamp: Stamp,
    /// When the hub first planned the edit.
    pub began: Now,
    pub outcome: ChangeOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeOutcome {
    /// Every cluster that can be reached has applied it.
    Applied,
    Ready,
}

/// Times the latest edit of one app. An edit that stalls, or that another replaces, is not counted.
#[derive(Default)]
pub(crate) struct ChangeTimer {
    /// The last generation for which the timer was started.
    generation: Option<i64>,
    running: Option<TimedChange>,
}

struct TimedChange {
    began: Now,
    is_applied: bool,
}

impl ChangeTimer {
    /// Records the status that a plan gives the app, and returns the milestones that it reaches for the first time.
    pub fn record(
        &mut self,
        id: &AppId,
        app: &Stored<WebApp>,
        next_status: &WebAppStatus,
        now: Now,
    ) -> Vec<ChangeMilestone> {
        let generation = next_status.observed_generation;
        let is_new_edit = app.status.as_ref().is_ok_and(|stored| stored.observed_generation != generation);
        if is_new_edit && self.generation != Some(generation) {
            self.generation = Some(generation);
            self.running = Some(TimedChange { began: now, is_applied: false });
        }
        if condition::is_true(&next_status.conditions, Type::Stalled)
            || app.metadata.deletion_timestamp.is_some()
        {
            self.running = None;
        }
        let (Some(change), Some(decision)) = (&mut self.running, &next_status.decision) else {
            return Vec::new();
        };

        let began = change.began;
        let milestone = |outcome| ChangeMilestone { app: id.clone(), stamp: decision.stamp, began, outcome };
        let mut milestones = Vec::new();
        let is_ready = condition::is_true(&next_status.conditions, Type::Ready);
        if !change.is_applied && (is_ready || is_applied_everywhere(next_status)) {
            change.is_applied = true;
            milestones.push(milestone(ChangeOutcome::Applied));
        }
        if is_ready {
            self.running = None;
            milestones.push(milestone(ChangeOutcome::Ready));
        }
        milestones
    }
}

fn is_applied_everywhere(status: &WebAppStatus) -> bool {
    let in_progress: [&str; 3] =
        [Reason::Sending.as_ref(), Reason::ChangeHeld.as_ref(), AgentReason::Applying.as_ref()];
    let is_any_in_progress = status
        .problems
        .iter()
        .any(|problem| problem.state == State::Pending || in_progress.contains(&problem.reason.as_str()));
    !is_any_in_progress && !status.assignments.is_empty()
}
