//! Notices when a copy loses ready pods, and how long a fault has stopped it. Every report passes through here,
//! however the passes over its app are coalesced, so a soak misses no break.

use std::ops::RangeInclusive;

use flotilla_proto::{Cause, Health, Phase, Reason};
use jiff::Timestamp;

/// A copy whose pods restart or fail their probes this often during a rollout has failed it.
const TOO_MANY_BLAMED: usize = 3;
/// Lapses of any kind are allowed for up to three drains of every pod's node, within these bounds. Without a limit, a
/// release whose pods the kubelet keeps evicting would soak for ever.
const TOO_MANY_OF_ANY_KIND: RangeInclusive<usize> = 10..=256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lapses {
    /// It has been Done with its present content, and has lost no ready pod since. Scaling up is no lapse.
    pub is_up: bool,
    /// Few copies have any trouble, so the rest pay for a pointer.
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Trouble {
    /// When each of the latest lapses began, newest first, and whether the pods are to blame. For an eviction they are not.
    began: Vec<(Timestamp, bool)>,
    /// When the latest ended, if it has.
    ended: Option<Timestamp>,
    /// Since when every report has been Failed, with no pod becoming ready.
    stuck_since: Option<Timestamp>,
    /// Since when it has waited for a gateway to answer its route.
    unanswered_since: Option<Timestamp>,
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
        if self.trouble.is_none() && !begins && !is_stuck && !now.awaits_gateway {
            return;
        }

        let trouble = self.trouble.get_or_insert_default();
        if begins {
            trouble.began.insert(0, (at, false));
            trouble.began.truncate(*TOO_MANY_OF_ANY_KIND.end());
            trouble.ended = None;
        }
        if let Some((_, is_blamed)) = trouble.began.first_mut().filter(|_| trouble.ended.is_none()) {
            *is_blamed |= now.cause.as_ref().is_some_and(blames_the_pods);
            trouble.ended = self.is_up.then_some(at);
        }
        trouble.unanswered_since = now.awaits_gateway.then(|| trouble.unanswered_since.unwrap_or(at));
        let made_progress = now.ready_replicas > before.ready_replicas;
        trouble.stuck_since = is_stuck.then(|| trouble.stuck_since.filter(|_| !made_progress).unwrap_or(at));
    }

    /// How many lapses a copy of so many replicas has had since `start`, if that is too many.
    pub fn too_many_since(&self, start: Timestamp, replicas: usize) -> Option<usize> {
        let recent =
            || self.trouble.iter().flat_map(|trouble| &trouble.began).filter(|(began, _)| *began >= start);
        let allowed = (3 * replicas).clamp(*TOO_MANY_OF_ANY_KIND.start(), *TOO_MANY_OF_ANY_KIND.end());
        [(recent().filter(|(_, is_blamed)| *is_blamed).count(), TOO_MANY_BLAMED), (recent().count(), allowed)]
            .into_iter()
            .find_map(|(count, limit)| (count >= limit).then_some(count))
    }

    pub fn is_in_one(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| !trouble.began.is_empty() && trouble.ended.is_none())
    }

    pub fn unanswered_since(&self) -> Option<Timestamp> {
        self.trouble.as_ref()?.unanswered_since
    }

    pub fn last_ended(&self) -> Option<Timestamp> {
        self.trouble.as_ref()?.ended
    }

    pub fn stuck_since(&self) -> Option<Timestamp> {
        self.trouble.as_ref()?.stuck_since
    }
}
