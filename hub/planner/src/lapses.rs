//! Notices when a copy loses ready pods, and how long a fault has stopped it. Every report passes through here,
//! however the passes over its app are coalesced, so a soak misses no break.

use flotilla_proto::{Cause, Health, Phase, Reason};
use jiff::Timestamp;

/// A copy whose pods restart or fail their probes this often during a rollout has failed it.
pub(crate) const TOO_MANY: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lapses {
    /// It has been Done with its present content, and has lost no ready pod since. Scaling up is no lapse.
    pub is_up: bool,
    /// Few copies have any trouble, so the rest pay for a pointer.
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Trouble {
    /// When the lapse that is under way began, and whether the pods are to blame for it.
    current: Option<(Timestamp, bool)>,
    /// When the latest lapses began that the pods are to blame for. An eviction is not among them.
    blamed: Vec<Timestamp>,
    ended: Option<Timestamp>,
    /// Since when every report has been Failed, with no pod becoming ready.
    stuck_since: Option<Timestamp>,
}

fn blames_the_pods(cause: &Cause) -> bool {
    matches!(cause.reason, Reason::CrashLoopBackOff | Reason::ProbeFailing | Reason::CannotStart)
        && !cause.pod_is_starting
}

impl Lapses {
    pub const NONE: Self = Self { is_up: false, trouble: None };

    pub fn follow(&mut self, before: &Health, now: &Health, at: Timestamp) {
        let lost_pods = now.ready_replicas < before.ready_replicas.min(now.scaled_to.unwrap_or(u32::MAX));
        let is_stuck =
            now.phase == Phase::Failed && !now.cause.as_ref().is_some_and(crate::roll::is_only_slow);
        let begins = self.is_up && now.phase != Phase::Done && lost_pods;
        self.is_up = now.phase == Phase::Done || (self.is_up && !begins);
        if self.trouble.is_none() && !begins && !is_stuck {
            return;
        }

        let trouble = self.trouble.get_or_insert_default();
        if begins {
            (trouble.current, trouble.ended) = (Some((at, false)), None);
        } else if self.is_up && trouble.current.take().is_some() {
            trouble.ended = Some(at);
        }
        if let Some((began, is_blamed @ false)) = &mut trouble.current
            && now.cause.as_ref().is_some_and(blames_the_pods)
        {
            *is_blamed = true;
            trouble.blamed.insert(0, *began);
            trouble.blamed.truncate(TOO_MANY);
        }
        let made_progress = now.ready_replicas > before.ready_replicas;
        trouble.stuck_since = is_stuck.then(|| trouble.stuck_since.filter(|_| !made_progress).unwrap_or(at));
    }

    pub fn count_since(&self, start: Timestamp) -> usize {
        self.trouble.iter().flat_map(|trouble| &trouble.blamed).filter(|&&began| began >= start).count()
    }

    pub fn is_in_one(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.current.is_some())
    }

    pub fn last_ended(&self) -> Option<Timestamp> {
        self.trouble.as_ref()?.ended
    }

    pub fn stuck_since(&self) -> Option<Timestamp> {
        self.trouble.as_ref()?.stuck_since
    }
}
