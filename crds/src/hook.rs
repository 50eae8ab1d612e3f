//! Hooks: Jobs that run before or after a new revision reaches a cluster.

use flotilla_proto::ClusterName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Hook;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.before) ? size(self.before) : 0) + (has(self.after) ? size(self.after) : 0) <= 16",
    "message": "an app may have at most 16 hooks"
}]))]
pub struct Hooks {
    /// These run in order, before any pod of the revision starts. A failure stops the revision.
    #[schemars(length(max = 16))]
    pub before: Option<Vec<Hook>>,
    /// These run in order, once the revision is Ready. A failure fails the cluster that ran the hook.
    #[schemars(length(max = 16))]
    pub after: Option<Vec<Hook>>,
}

impl Hooks {
    /// Returns every hook, in the order in which they run.
    pub fn iter(&self) -> impl Iterator<Item = (HookTime, &Hook)> {
        let before = self.before.iter().flatten().map(|hook| (HookTime::Before, hook));
        before.chain(self.after.iter().flatten().map(|hook| (HookTime::After, hook)))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum HookTime {
    Before,
    After,
}

/// The clusters on which one hook is in one state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRow {
    /// Its name in spec.hooks.
    pub name: String,
    /// Before or After.
    pub when: HookTime,
    /// Unknown: its cluster went silent in mid-run. Waiting: it has not started. Skipped: a user passed it.
    pub state: HookState,
    /// On how many clusters it is in this state.
    pub clusters: i32,
    /// The first of them, which the other fields are about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cluster: Option<ClusterName>,
    /// The name of its Job on that cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub job: String,
    /// The exit code, once it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What it waits for, or why it failed, with its termination message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

// Declared worst first, which is the order of each hook's rows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum HookState {
    Failed,
    Unknown,
    Running,
    Waiting,
    Passed,
    Skipped,
}
