//! Converts ids, instructions and slots to and from their wire form, and validates all that comes in.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;

use super::wire;
use crate::{
    Action, AppId, Born, ChildSet, Digest, Instruction, Intent, Malformed, RunId, Slot, Stamp, TaskSet,
    TaskSetId,
};

/// The largest message that either side accepts: one child set, its tasks and their envelope.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// Converts a duration to the milliseconds that the wire carries.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn required<T>(field: Option<T>, name: &str) -> Result<T, Malformed> {
    field.ok_or_else(|| Malformed(format!("the {name} is missing")))
}

fn unknown_action(number: i32) -> Malformed {
    Malformed(format!("action {number} is unknown to this release"))
}

pub(super) fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second()))
        .unwrap_or_default()
}

fn task_set_id(number: u64) -> Option<TaskSetId> {
    NonZeroU64::new(number).map(TaskSetId)
}

impl From<&AppId> for wire::AppId {
    fn from(app: &AppId) -> Self {
        Self { namespace: app.namespace.to_string(), name: app.name.to_string() }
    }
}

impl TryFrom<wire::AppId> for AppId {
    type Error = Malformed;

    fn try_from(app: wire::AppId) -> Result<Self, Malformed> {
        Self::checked(&app.namespace, &app.name)
    }
}

impl From<Stamp> for wire::Stamp {
    fn from(stamp: Stamp) -> Self {
        Self { run: stamp.run.0, sequence: stamp.sequence }
    }
}

impl From<wire::Stamp> for Stamp {
    fn from(stamp: wire::Stamp) -> Self {
        Self { run: RunId(stamp.run), sequence: stamp.sequence }
    }
}

impl From<Instruction> for wire::Instruction {
    fn from(instruction: Instruction) -> Self {
        let (action, children) = match instruction.action {
            Action::Run(children) => (wire::Action::Run, children.json().clone()),
            Action::Restamp => (wire::Action::Restamp, Bytes::new()),
            Action::Remove => (wire::Action::Remove, Bytes::new()),
            Action::Release => (wire::Action::Release, Bytes::new()),
        };
        Self {
            app: Some((&instruction.app).into()),
            stamp: Some(instruction.stamp.into()),
            replaces: instruction.replaces.map(Into::into),
            born: instruction.born.0,
            action: action.into(),
            children,
            held_until: instruction.held_until.map(Timestamp::as_second),
            tasks_id: instruction.tasks.as_ref().map_or(0, |tasks| tasks.id.0.get()),
            tasks: instruction.tasks.map(|tasks| tasks.json.clone()).unwrap_or_default(),
        }
    }
}

impl TryFrom<wire::Instruction> for Instruction {
    type Error = Malformed;

    fn try_from(instruction: wire::Instruction) -> Result<Self, Malformed> {
        let action = match instruction.action() {
            // The bytes are copied because a slice would keep the entire receive buffer alive.
            wire::Action::Run => {
                Action::Run(ChildSet::from_json(Bytes::copy_from_slice(&instruction.children)))
            }
            wire::Action::Restamp => Action::Restamp,
            wire::Action::Remove => Action::Remove,
            wire::Action::Release => Action::Release,
            wire::Action::Unspecified => return Err(unknown_action(instruction.action)),
        };
        Ok(Self {
            app: required(instruction.app, "app")?.try_into()?,
            stamp: required(instruction.stamp, "stamp")?.into(),
            replaces: instruction.replaces.map(Into::into),
            born: Born(instruction.born),
            action,
            held_until: instruction.held_until.map(timestamp),
            tasks: task_set_id(instruction.tasks_id)
                .map(|id| Arc::new(TaskSet { id, json: Bytes::copy_from_slice(&instruction.tasks) })),
        })
    }
}

impl From<Slot> for wire::Slot {
    fn from(slot: Slot) -> Self {
        let (action, digest) = match slot.intent {
            Intent::Run(digest) => (wire::Action::Run, Bytes::copy_from_slice(&digest.0)),
            Intent::Remove => (wire::Action::Remove, Bytes::new()),
            Intent::Release => (wire::Action::Release, Bytes::new()),
        };
        Self {
            stamp: Some(slot.stamp.into()),
            born: slot.born.0,
            action: action.into(),
            digest,
            held_until: slot.held_until.map(Timestamp::as_second),
            tasks_id: slot.tasks.map_or(0, |id| id.0.get()),
        }
    }
}

impl TryFrom<wire::Slot> for Slot {
    type Error = Malformed;

    fn try_from(slot: wire::Slot) -> Result<Self, Malformed> {
        let intent = match slot.action() {
            wire::Action::Run => Intent::Run(Digest(required(slot.digest[..].try_into().ok(), "digest")?)),
            wire::Action::Remove => Intent::Remove,
            wire::Action::Release => Intent::Release,
            wire::Action::Restamp | wire::Action::Unspecified => return Err(unknown_action(slot.action)),
        };
        Ok(Self {
            stamp: required(slot.stamp, "stamp")?.into(),
            born: Born(slot.born),
            intent,
            held_until: slot.held_until.map(timestamp),
            tasks: task_set_id(slot.tasks_id),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { run: RunId(u64::MAX), sequence: 3 };

    fn instruction(action: Action) -> Instruction {
        let app = AppId::new("team", "shop");
        Instruction {
            app,
            stamp: STAMP.next(),
            replaces: Some(STAMP),
            born: Born(5),
            action,
            held_until: Some(timestamp(9)),
            tasks: task_set_id(7).map(|id| Arc::new(TaskSet { id, json: "{}".into() })),
        }
    }

    #[test]
    fn every_action_survives_the_wire() {
        let children = ChildSet::new(vec![serde_json::json!({"kind": "Service"})]);
        for action in [Action::Run(children), Action::Restamp, Action::Remove, Action::Release] {
            let sent = instruction(action);
            assert_eq!(wire::Instruction::from(sent.clone()).try_into(), Ok(sent));
        }
    }

    #[test]
    fn an_action_from_a_later_release_is_never_taken_for_another() {
        let later = wire::Instruction { action: 99, ..instruction(Action::Remove).into() };
        assert_eq!(
            Instruction::try_from(later),
            Err(Malformed("action 99 is unknown to this release".into()))
        );
    }
}
