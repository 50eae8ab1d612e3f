//! What an agent is to do for an app besides keeping its children: run hooks, and ask Prometheus for readings.
//!
//! Tasks are separate from the child set, because a `before` hook runs while the previous revision's children stay.

use std::{fmt, num::NonZeroU64};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Digest;

/// Each instruction replaces the tasks of the one before. An instruction without tasks ends them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    /// The objects that the `before` hooks need. One that is also in the child set is left as the child set has it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prepare: Vec<Value>,
    /// These run in order once `prepare` is ready. None starts until all before it have passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<HookTask>,
    /// These run in the same way, once the child set is ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<HookTask>,
    /// The ids of hooks that must not start any more. The agent reports what became of each, so the hub also lists
    /// a finished hook here to keep seeing its outcome.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckTask>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queries: Vec<QueryTask>,
}

/// A hook that has passed never runs again. One that has failed runs again only under another Job name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookTask {
    /// Identifies one hook of one revision, whichever attempt this is.
    pub id: String,
    /// The Job to create. It is named for its revision and attempt, and has its own deadlines.
    pub job: Value,
    /// How long the hook may wait for `prepare`, or for its Job to get a pod.
    pub timeout_seconds: u64,
}

/// A query that is repeated while the child set is ready. The readings add up for as long as the id stays the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckTask {
    pub id: String,
    pub query: String,
    /// The time from the child set being ready to the first reading.
    pub delay_seconds: u64,
    pub interval_seconds: u64,
    /// How many of the lowest and of the highest readings the agent reports.
    pub keep: u8,
    /// If set, the agent also reports the query's value at the time when it first recorded a check with this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
}

/// A query that is sent once, at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryTask {
    pub id: String,
    pub query: String,
}

/// Identifies what a [`TaskSet`] holds. The hub chooses it, and a slot echoes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TaskSetId(pub NonZeroU64);

impl From<Digest> for TaskSetId {
    fn from(Digest([a, b, c, d, e, f, g, h, ..]): Digest) -> Self {
        Self(NonZeroU64::new(u64::from_be_bytes([a, b, c, d, e, f, g, h])).unwrap_or(NonZeroU64::MIN))
    }
}

// It is stored as text, because many readers of JSON round a 64-bit number.
impl From<TaskSetId> for String {
    fn from(id: TaskSetId) -> Self {
        id.0.to_string()
    }
}

impl TryFrom<String> for TaskSetId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// [`Tasks`] as JSON, the form in which they are sent and recorded.
#[derive(Clone, PartialEq, Eq)]
pub struct TaskSet {
    pub id: TaskSetId,
    pub json: Bytes,
}

impl TaskSet {
    pub fn new(id: TaskSetId, tasks: &Tasks) -> Self {
        Self { id, json: serde_json::json!(tasks).to_string().into() }
    }

    pub fn decode(&self) -> serde_json::Result<Tasks> {
        serde_json::from_slice(&self.json)
    }
}

/// Tasks may hold secrets, so only their id is ever printed.
impl fmt::Debug for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskSet({})", self.id.0)
    }
}
