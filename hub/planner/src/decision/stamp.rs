//! Gives a decision a new stamp when it changes what any agent is told.

use super::{context::AppContext, next::NextDecision, unknown_copies::Takeover};

/// How many runs a decision's history remembers.
const RUNS_KEPT: usize = 32;

impl NextDecision<'_> {
    pub fn stamp(&mut self, takeover: Takeover) {
        let AppContext { input, previous: status, .. } = self.context;
        // The first decision was created with its stamp.
        let Some(previous_decision) = &status.decision else { return };
        let has_changed = self.has_new_shares() || self.decision.content != previous_decision.content;
        let decision = &mut self.decision;

        // This process may count on in the current run only if it committed the previous decision itself. Otherwise a
        // restored hub could count its way to a stamp that an agent already holds.
        let continues_run = input.last_committed == Some(decision.stamp) && !takeover.is_accepted;
        let takes_over_copies = takeover.is_accepted || (takeover.has_matching_copy && !continues_run);
        if !has_changed && !takes_over_copies {
            return;
        }
        decision.stamp = if continues_run { decision.stamp.next() } else { input.new_run_stamp() };
        decision.history.add(decision.stamp);
        decision.history.keep_last(RUNS_KEPT);

        // Moving the fence restamps every copy, so that agents refuse an outdated instruction that is still on its way.
        // That could be one from another process, or the removal of a cluster that is now wanted again.
        let cancels_removal =
            self.previous.removing().any(|cluster| self.assignments.shares.contains_key(cluster));
        if !continues_run || cancels_removal {
            decision.fence = decision.stamp;
        }
    }
}
