//! Routine progress: the reports that only take a copy further along the way that the hub has sent it.
//!
//! Nearly all reports are of this kind, and most of them change nothing but counts in the status. A plan says how much
//! progress it takes to change more than that, so that the hub can count reports where it would otherwise plan again.

use std::ops::AddAssign;

use flotilla_proto::{AgentReason, Phase};

use super::copy::AppCopy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Copies whose agents have recorded the instruction that was in flight.
    pub answers: usize,
    /// Copies that have become Ready.
    pub ready: usize,
}

impl Progress {
    /// Compares a copy before and after a report. Returns `None` if the report is more than routine progress.
    pub fn between(before: &AppCopy, after: &AppCopy) -> Option<Self> {
        let (old, new) = (before.health(), after.health());
        let is_answer = before.in_flight().is_some() && after.slot() == before.in_flight();
        let has_regressed = (!is_answer && old.phase == Phase::Done && new.phase != Phase::Done)
            || (after.readiness.is_in_flap() && !before.readiness.is_in_flap());
        let is_routine = after.runs()
            && (is_answer || after.slot() == before.slot())
            && !has_regressed
            && [before, after].into_iter().all(is_free_of_faults)
            && (old.held_until, &old.details) == (new.held_until, &new.details);

        // A rollout counts a copy as Ready while it scales up, and the status does not. Either may be waiting.
        let has_become = |is_ready: fn(&AppCopy) -> bool| {
            let [was, is] = [before, after].map(|copy| copy.in_flight().is_none() && is_ready(copy));
            is && !was
        };
        let is_ready =
            has_become(|copy| copy.readiness.is_up) || has_become(|copy| copy.health().phase == Phase::Done);
        is_routine.then_some(Self { answers: is_answer.into(), ready: is_ready.into() })
    }
}

fn is_free_of_faults(copy: &AppCopy) -> bool {
    copy.refusal().is_none()
        && copy.health().phase != Phase::Failed
        && !copy.health().awaits_gateway
        && matches!(copy.reason(), None | Some(AgentReason::Applying | AgentReason::RollingOut))
}

impl AddAssign for Progress {
    fn add_assign(&mut self, more: Self) {
        self.answers += more.answers;
        self.ready += more.ready;
    }
}
