//! Compares one copy with what it should be, and makes the instruction for it.

use flotilla_crds::Decision;
use flotilla_proto::{Action, AppId, Born, Instruction, Slot, Stamp, TaskSetId};
use jiff::Timestamp;

use crate::{
    decision::DesiredSlot,
    model::{AppCopy, ClusterMap},
};

/// Lists each connected cluster that has a desired slot.
pub(crate) type SyncStates = ClusterMap<SyncState>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SyncState {
    /// The slot holds what is desired, and no instruction is in flight. Only then does the copy's health count.
    InSync,
    /// The right instruction was sent, and the agent has not recorded it yet.
    InFlight,
    /// This instruction is to be sent now.
    Send(Instruction),
    /// This instruction is to be sent once its tasks have been rendered, which `throttle` does.
    NeedsTasks(Instruction),
    /// Children or tasks are due, and wait until fewer bytes are in flight or until they have been rendered again.
    Queued,
    /// An instruction is due, but is not safe to send yet.
    Withheld,
    /// An instruction is due, but the agent lacks this capability.
    MissingCapability(String),
}

/// The decision or the pending deletion that instructions are sent for.
#[derive(Clone, Copy)]
pub(crate) struct Issuer<'a> {
    pub app: &'a AppId,
    pub born: Born,
    pub stamp: Stamp,
    /// A copy whose stamp is older than this needs a new one.
    pub fence: Stamp,
}

impl<'a> Issuer<'a> {
    pub fn for_decision(app: &'a AppId, decision: &Decision) -> Self {
        Self { app, born: decision.born, stamp: decision.stamp, fence: decision.fence }
    }

    /// The caller must have checked that this issuer may replace the copy.
    pub fn compare(
        &self,
        desired: &DesiredSlot,
        held_until: Option<Timestamp>,
        tasks: Option<TaskSetId>,
        copy: &AppCopy,
    ) -> SyncState {
        let running = copy
            .slot()
            .map(|slot| slot.intent)
            .filter(|intent| intent.is_run() && *desired == DesiredSlot::TasksOnly);
        let intent = running.unwrap_or_else(|| desired.intent());
        // An older stamp is good enough. Otherwise adding one cluster would cause a write on all the others.
        let is_current = |slot: Slot| {
            (slot.intent, slot.held_until, slot.tasks) == (intent, held_until, tasks)
                && self.fence.is_at_or_before(slot.stamp)
                && slot.stamp.is_at_or_before(self.stamp)
        };
        let send = |action| match self.instruction(action, held_until, copy) {
            instruction if tasks.is_some() => SyncState::NeedsTasks(instruction),
            instruction => SyncState::Send(instruction),
        };
        match copy.in_flight() {
            None if copy.slot().is_some_and(is_current) => SyncState::InSync,
            Some(sent) if is_current(sent) => SyncState::InFlight,
            _ if copy.slot().is_some_and(|slot| slot.intent == intent) => send(Action::Restamp),
            _ => desired.action().map_or(SyncState::Queued, send),
        }
    }

    /// Returns an instruction that changes the hold, if that differs, for a copy whose children must not change. It ends
    /// any tasks too.
    pub fn update_hold(&self, held_until: Option<Timestamp>, copy: &AppCopy) -> Option<SyncState> {
        let is_due = copy.slot()?.held_until != held_until && copy.in_flight().is_none();
        is_due.then(|| SyncState::Send(self.instruction(Action::Restamp, held_until, copy)))
    }

    pub fn instruction(&self, action: Action, held_until: Option<Timestamp>, copy: &AppCopy) -> Instruction {
        Instruction {
            app: self.app.clone(),
            stamp: self.stamp,
            replaces: copy.stamp(),
            born: self.born,
            action,
            held_until,
            tasks: None,
        }
    }
}
