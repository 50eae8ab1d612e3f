//! What the planner remembers about an app, beyond the assignments that users see.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::{Born, ClusterName, Contents, Digest, FormatVersion, Slot, Stamp, StampHistory};
use jiff::Timestamp;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Hold;

#[doc(hidden)]
pub use crate::compat::decision::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub format: FormatVersion<1>,
    pub born: Born,
    pub stamp: Stamp,
    /// A copy stamped before this is restamped, so that a late instruction no longer fits its slot.
    pub fence: Stamp,
    /// The stamps of the copies that this hub may replace or remove.
    pub history: StampHistory,
    /// The revisions in use, so that a number never comes to mean other content.
    pub revisions: Vec<RevisionRef>,
    /// The highest revision number so far.
    pub last_revision: i64,
    /// The hash of what all clusters are to run, so that a change of a label or a Secret is committed like any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    /// The short, keyed hash of each delivered Secret, so that its copies keep their names if it vanishes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Clusters that were added and have not yet been Ready. Each keeps one leaving copy in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arriving: Vec<ClusterName>,
    /// The copies that `status.awaiting.accept` stands for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unknown: BTreeMap<ClusterName, Slot>,
    /// What those copies run, where their agents have said.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_contents: Vec<UnknownContents>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub moves: PlacementMemory,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removals: RemovalBudget,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmatched: UnmatchedTerms,
    #[serde(default, skip_serializing_if = "is_default")]
    pub releases: RolloutHistory,
    /// From the last valid spec, so that an invalid one lifts none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Vec<Hold>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Clusters whose unknown copies run the same image and Secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownContents {
    pub clusters: Vec<ClusterName>,
    pub contents: Contents,
}

/// Why the app is where it is, rather than where a fresh placement would put it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementMemory {
    /// The clusters that it has failed over from.
    #[serde(skip_serializing_if = "is_default")]
    pub displaced: BTreeSet<ClusterName>,
    /// The clusters that took the place of a displaced or an ousted one, and that give way to it.
    #[serde(skip_serializing_if = "is_default")]
    pub stand_ins: BTreeSet<ClusterName>,
    /// The clusters that are draining or no longer qualify, and that it has yet to leave. Undoing that calls the move off.
    #[serde(skip_serializing_if = "is_default")]
    pub ousted: BTreeSet<ClusterName>,
    /// Since when each cluster has had replicas that it cannot schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub cramped: BTreeMap<ClusterName, Timestamp>,
    /// How many replicas each cluster that spilled has room for.
    #[serde(skip_serializing_if = "is_default")]
    pub room: BTreeMap<ClusterName, i32>,
    /// What the picks were last spread by.
    #[serde(skip_serializing_if = "is_default")]
    pub spread_by: Vec<String>,
    /// The total that was last divided.
    #[serde(skip_serializing_if = "is_default")]
    pub total: Option<i32>,
    /// What the autoscalers had chosen when the move began. It is the minimum until the move ends.
    #[serde(skip_serializing_if = "is_default")]
    pub floor: Option<i32>,
}

/// What counts against `maxRemovals`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovalBudget {
    /// How many clusters the app was on before these.
    pub of: usize,
    /// When, and how many.
    pub recent: Vec<(Timestamp, usize)>,
}

/// The names and labels in the placement that no member has. An edit that adds one may hold a typo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnmatchedTerms {
    /// A short hash of each one that no removal waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: BTreeSet<String>,
    /// Removals wait for approval because of the others.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_removals: bool,
}

/// What has become of the app's revisions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutHistory {
    #[serde(skip_serializing_if = "is_default")]
    pub progress: Option<RolloutProgress>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub were_stable: Vec<i64>,
    /// None of these is rolled out again without a retry.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Vec<FailedRevision>,
}

/// The rollout of the spec's revision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutProgress {
    pub revision: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub started: Timestamp,
    /// The revision was stable before, so it skips soaks, approvals and windows.
    #[serde(skip_serializing_if = "is_default")]
    pub is_return: bool,
    /// Some cluster has been seen without it.
    #[serde(skip_serializing_if = "is_default")]
    pub changes_something: bool,
    /// It began when the hub already knew of the copies in `unknown`, so it is no rollout that a restore brought back.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_unknown: bool,
    /// The stages that have had a cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub manned: Vec<String>,
    /// The stages that are through.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub approved: Vec<String>,
    /// The stage that `status.awaiting.promote` stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_for: Option<String>,
    /// When the current soak began.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<Timestamp>,
    /// The updated clusters that are not Ready, by since when.
    #[serde(skip_serializing_if = "is_default")]
    pub unready: Vec<(Timestamp, Vec<ClusterName>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FailedRevision {
    pub revision: i64,
    pub why: String,
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rolls_back: bool,
    /// With no stable revision: the clusters whose recovery lets the rollout go on.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: Vec<ClusterName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionRef {
    pub number: i64,
    pub hash: Digest,
}

/// The API server must keep a decision whole, whichever release wrote it.
pub(crate) fn opaque_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}
