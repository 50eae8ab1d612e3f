//! Decides when agents' reports make the hub plan an app again.
//!
//! A plan looks at all of an app's clusters, so one for each report would be too dear. Routine progress is therefore
//! only counted, until it reaches what the last plan waits for. Meanwhile the app is planned only when the budget has
//! room for the write of its status.

use flotilla_planner::{Progress, StatusPriority};
use flotilla_proto::AppId;

use super::{clock::Now, follow_up::FollowUp, leader_state::LeaderState};

impl LeaderState {
    /// Schedules the reconcile that a report calls for. `progress` is `None` unless the report is routine.
    pub(crate) fn schedule_for_report(&mut self, id: &AppId, progress: Option<Progress>, now: Now) {
        let Some(progress) = progress else { return self.schedule_within_budget(id, now) };
        let Some(entry) = self.apps.get_mut(id) else { return };
        *entry.unplanned_progress.get_or_insert_default() += progress;
        // What a plan waits for is known only once it is accepted.
        if !entry.is_being_planned() {
            self.schedule_for_progress(id, now);
        }
    }

    /// Compares the progress since the last snapshot with what its plan waits for.
    pub(crate) fn schedule_for_progress(&mut self, id: &AppId, now: Now) {
        let Some(entry) = self.apps.get_mut(id) else { return };
        let Some(progress) = entry.unplanned_progress else { return };
        let Some((awaited, bytes)) =
            entry.awaited.filter(|_| entry.is_decision_current()).zip(entry.status_bytes)
        else {
            return self.schedule_within_budget(id, now);
        };
        let priority = if progress.answers < awaited.answers {
            StatusPriority::PartialReports
        } else {
            StatusPriority::Detail
        };
        if let Some(delay) = self.budget.reserve_turn(&mut entry.write_turn, priority, bytes, now.steady) {
            self.follow_ups.push(FollowUp::ReconcileApp { id: id.clone(), delay });
        }
    }

    /// Schedules a reconcile of the app, for when the budget has room for one.
    fn schedule_within_budget(&mut self, id: &AppId, now: Now) {
        let Some(entry) = self.apps.get_mut(id) else { return };
        self.follow_ups.extend(entry.schedule_reconcile(id, self.fleet.len(), &mut self.budget, now));
    }
}
