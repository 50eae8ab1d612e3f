//! Compares one copy with what it should be, and gives the instruction that closes the gap.

use std::sync::Arc;

use flotilla_proto::{Action, AppId, Born, Instruction, Intent, Slot, Stamp};
use jiff::Timestamp;

use crate::{Copy, Member, render::Rendered};

/// What one cluster's slot should hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Run(Arc<Rendered>),
    Remove,
    Release,
}

impl Order {
    pub fn intent(&self) -> Intent {
        match self {
            Self::Run(rendered) => Intent::Run(rendered.digest),
            Self::Remove => Intent::Remove,
            Self::Release => Intent::Release,
        }
    }

    /// A capability that the order needs and the member's agent does not have.
    pub fn lacking_on(&self, member: &Member) -> Option<&String> {
        let Self::Run(rendered) = self else { return None };
        rendered.needs.iter().find(|need| !member.capabilities.contains(*need))
    }

    /// `None` if the children have to be rendered again first.
    fn action(&self) -> Option<Action> {
        match self {
            Self::Run(rendered) => rendered.children.clone().map(Action::Run),
            Self::Remove => Some(Action::Remove),
            Self::Release => Some(Action::Release),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The slot holds the order, and nothing else is on its way. Only now does its health count.
    InStep,
    /// The right instruction was sent, and has not been taken yet.
    Sent,
    Send(Instruction),
    /// Children are due, and wait for room among the instructions that are on their way.
    Queued,
    /// An instruction is due, but may not be sent.
    Withheld,
    /// An instruction is due, but the agent lacks this capability.
    Lacks(String),
}

/// The committed decision, or the tombstone, on whose word instructions are sent.
#[derive(Clone, Copy)]
pub(crate) struct Authority<'a> {
    pub app: &'a AppId,
    pub born: Born,
    pub stamp: Stamp,
    pub fence: Stamp,
}

impl Authority<'_> {
    /// The caller has made sure that the copy is its own to replace.
    pub fn judge(&self, order: &Order, held_until: Option<Timestamp>, copy: &Copy) -> Verdict {
        let wanted = order.intent();
        // An older stamp will do. Otherwise every added cluster would cost a write on all the others.
        let will_do = |slot: Slot| {
            (slot.intent, slot.held_until) == (wanted, held_until)
                && self.fence.is_at_or_before(slot.stamp)
                && slot.stamp.is_at_or_before(self.stamp)
        };
        let agrees = copy.slot.is_some_and(|slot| slot.intent == wanted);
        match copy.sent {
            None if copy.slot.is_some_and(will_do) => Verdict::InStep,
            Some(sent) if will_do(sent) => Verdict::Sent,
            _ if agrees => Verdict::Send(self.instruct(Action::Restamp, held_until, copy)),
            _ => order
                .action()
                .map_or(Verdict::Queued, |action| Verdict::Send(self.instruct(action, held_until, copy))),
        }
    }

    /// For a copy that must be left as it runs: only a change of its hold gets through.
    pub fn pass_on_hold(&self, held_until: Option<Timestamp>, copy: &Copy) -> Option<Verdict> {
        copy.slot.filter(|slot| slot.held_until != held_until && copy.sent.is_none())?;
        Some(Verdict::Send(self.instruct(Action::Restamp, held_until, copy)))
    }

    pub fn instruct(&self, action: Action, held_until: Option<Timestamp>, copy: &Copy) -> Instruction {
        Instruction {
            app: self.app.clone(),
            stamp: self.stamp,
            replaces: copy.stamp(),
            born: self.born,
            action,
            held_until,
        }
    }
}
