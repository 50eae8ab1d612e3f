//! What the hub asks of an agent, and the slot in which the agent keeps it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AppId, ChildSet, Digest, Stamp, TaskSet, TaskSetId};

/// When the hub first decided on an app, in Unix milliseconds.
///
/// It tells apart successive apps of the same name. A new WebApp may take over the slot of an earlier one
/// that was removed, but a restored hub must not bring back the removed app itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Born(pub i64);

/// A compare-and-set on one slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub app: AppId,
    pub stamp: Stamp,
    /// The stamp that the slot must hold now, or `None` if it must be empty.
    pub replaces: Option<Stamp>,
    pub born: Born,
    pub action: Action,
    /// Until this time, the agent records the instruction but writes nothing for the app.
    pub held_until: Option<Timestamp>,
    /// The hooks to run and the checks to measure. They replace the slot's, whatever the action.
    pub tasks: Option<Arc<TaskSet>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make these children exist, and keep them so. An empty set only makes a slot for tasks: it prunes nothing, and is
    /// never ready.
    Run(ChildSet),
    /// Keep what the slot holds, under the new stamp.
    Restamp,
    /// Delete the children.
    Remove,
    /// Leave the children running, and stop managing them.
    Release,
}

impl Action {
    /// Returns the slot's intent after this action, or `None` for a restamp, which leaves the intent
    /// unchanged.
    pub fn intent(&self) -> Option<Intent> {
        match self {
            Self::Run(children) => Some(Intent::Run(children.digest())),
            Self::Restamp => None,
            Self::Remove => Some(Intent::Remove),
            Self::Release => Some(Intent::Release),
        }
    }
}

/// The last instruction that an agent accepted for an app.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub stamp: Stamp,
    pub born: Born,
    pub intent: Intent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<TaskSetId>,
}

impl Instruction {
    /// Returns the slot after this instruction. Returns `None` if the slot does not hold the stamp in
    /// `replaces`, or if there is nothing to restamp.
    pub fn applied_to(&self, slot: Option<Slot>) -> Option<Slot> {
        let intent = self.action.intent().or(slot.map(|slot| slot.intent))?;
        let Self { stamp, born, held_until, replaces, .. } = *self;
        let tasks = self.tasks.as_ref().map(|tasks| tasks.id);
        (replaces == slot.map(|slot| slot.stamp)).then_some(Slot { stamp, born, intent, held_until, tasks })
    }
}

impl Slot {
    /// Returns whether the slot only records the removal or release of an earlier app of the same name.
    pub fn is_removal_of_earlier_app(self, born: Born) -> bool {
        !self.intent.is_run() && self.born < born
    }
}

/// What a slot says should happen to an app's children. It is an [`Action`] with a digest in place of the
/// children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Intent {
    Run(Digest),
    Remove,
    Release,
}

impl Intent {
    pub fn is_run(self) -> bool {
        matches!(self, Self::Run(_))
    }
}
