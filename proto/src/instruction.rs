//! What the hub asks of an agent, and the slot in which the agent keeps it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AppId, ChildSet, Digest, Stamp};

/// When the hub first decided on an app, in Unix milliseconds.
///
/// It tells apart the lives of one name. A new WebApp may take the slot of an earlier one that was removed,
/// while a restored hub must not bring back the very app that was.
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
    /// Until then, the agent records the instruction but writes nothing for the app.
    pub held_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make these children exist, and keep them so.
    Run(ChildSet),
    /// Keep what the slot holds, under the new stamp.
    Restamp,
    /// Delete the children.
    Remove,
    /// Leave the children running, and stop managing them.
    Release,
}

impl Action {
    /// What the slot holds afterwards. A restamp leaves that as it was.
    pub fn intent(&self) -> Option<Intent> {
        match self {
            Self::Run(children) => Some(Intent::Run(children.digest())),
            Self::Restamp => None,
            Self::Remove => Some(Intent::Remove),
            Self::Release => Some(Intent::Release),
        }
    }
}

/// The last instruction that an agent took for an app.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    pub stamp: Stamp,
    pub born: Born,
    pub intent: Intent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Timestamp>,
}

impl Instruction {
    /// What a slot holds once it has taken this, given what it held. `None` if the instruction does not fit.
    pub fn applied_to(&self, slot: Option<Slot>) -> Option<Slot> {
        let intent = self.action.intent().or(slot.map(|slot| slot.intent))?;
        let Self { stamp, born, held_until, replaces, .. } = *self;
        (replaces == slot.map(|slot| slot.stamp)).then_some(Slot { stamp, born, intent, held_until })
    }
}

impl Slot {
    /// Whether it only records the end of an earlier app of the same name.
    pub fn is_removal_of_earlier_app(self, born: Born) -> bool {
        !self.intent.runs() && self.born < born
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Intent {
    Run(Digest),
    Remove,
    Release,
}

impl Intent {
    pub fn runs(self) -> bool {
        matches!(self, Self::Run(_))
    }
}
