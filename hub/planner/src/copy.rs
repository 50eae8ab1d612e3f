//! The planner's view of one app on one cluster: what its agent has reported, and what is on its way there.

use std::collections::BTreeMap;

use flotilla_crds::{ClusterRow, State};
use flotilla_proto::{
    Born, Cause, ClusterName, Digest, Health, Instruction, Intent, Phase, Reason, Refusal, Report, RunId,
    Slot, Stamp,
};
use jiff::Timestamp;

use crate::lapses::Lapses;

/// What the current streams say about one app. A live cluster that is not listed has an empty slot.
pub type Copies = BTreeMap<ClusterName, Copy>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Copy {
    pub(crate) slot: Option<Slot>,
    pub(crate) health: Health,
    pub(crate) refusal: Option<Refusal>,
    /// What the slot will hold, if an instruction may still land on it.
    pub(crate) sent: Option<Slot>,
    pub(crate) lapses: Lapses,
}

impl Copy {
    pub(crate) const EMPTY: &Self = &Self {
        slot: None,
        health: Health {
            phase: Phase::Working,
            ready_replicas: 0,
            cause: None,
            contents: None,
            awaits_gateway: false,
            scaled_to: None,
            addresses: Vec::new(),
            held_until: None,
        },
        refusal: None,
        sent: None,
        lapses: Lapses::NONE,
    };

    /// For a preview: as healthy as its row says, and with content that matches none.
    pub(crate) fn as_reported(row: &ClusterRow) -> Self {
        let intent = Intent::Run(Digest([0; 32]));
        let slot = Slot { stamp: Stamp::first(RunId(0)), born: Born(0), intent, held_until: None };
        let phase = if row.state == State::Ready { Phase::Done } else { Phase::Working };
        let health = Health { phase, ready_replicas: row.ready_replicas.unsigned_abs(), ..Health::default() };
        Self { slot: Some(slot), health, ..Self::default() }
    }

    /// Most copies of an app run the same contents, and a large fleet holds them once rather than once for each.
    pub fn share_contents<'a>(report: &mut Report, others: impl Iterator<Item = &'a Self>) {
        let mut held = others.take(8).map(|copy| &copy.health.contents);
        if let Some(same) = held.find(|contents| **contents == report.health.contents) {
            report.health.contents = same.clone();
        }
    }

    pub fn take_report(&mut self, mut report: Report, now: Timestamp) {
        if self.slot.map(|slot| slot.intent) != report.slot.map(|slot| slot.intent) {
            self.lapses = Lapses::NONE;
        }
        // The agent calls this Done so that an earlier hub, which cannot tell whose fault it is, rolls nothing back.
        if report.health.cause.as_ref().is_some_and(|cause| cause.reason == Reason::RouteRefused) {
            report.health.phase = Phase::Failed;
        }
        self.lapses.follow(&self.health, &report.health, now);
        // Once the slot has moved, whatever was sent has either landed or no longer fits.
        if self.slot != report.slot {
            self.sent = None;
        }
        (self.slot, self.health, self.refusal) = (report.slot, report.health, report.refusal);
    }

    /// Notes an instruction as sent. False if the slot has moved since it was planned, so that it cannot land.
    pub fn note_sent(&mut self, instruction: &Instruction) -> bool {
        instruction.applied_to(self.slot).map(|slot| self.sent = Some(slot)).is_some()
    }

    /// Why the agent could not take what was last sent, unless it is only trying again.
    pub(crate) fn refused(&self) -> Option<&Cause> {
        let refusal = self.refusal.as_ref().filter(|refusal| refusal.cause.reason != Reason::ApiError)?;
        self.sent.filter(|sent| sent.stamp == refusal.stamp).map(|_| &refusal.cause)
    }

    pub fn runs(&self) -> bool {
        self.slot.is_some_and(|slot| slot.intent.runs())
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.slot.map(|slot| slot.stamp)
    }

    pub(crate) fn ready(&self) -> i32 {
        self.health.ready_replicas.try_into().unwrap_or(i32::MAX)
    }

    pub(crate) fn scaled_to(&self) -> Option<i32> {
        self.health.scaled_to.map(|count| count.try_into().unwrap_or(i32::MAX))
    }

    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.sent.is_none()
    }

    /// Whether the agent has carried out exactly this, with nothing else on its way.
    pub(crate) fn has_done(&self, intent: Intent) -> bool {
        self.slot.is_some_and(|slot| slot.intent == intent)
            && self.sent.is_none()
            && self.health.phase == Phase::Done
    }
}
