//! What the planner remembers about an app, beyond the assignments that users see.

use std::collections::BTreeMap;

use flotilla_proto::{Born, ClusterName, Digest, Format, History, Stamp};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub format: Format<1>,
    pub born: Born,
    pub stamp: Stamp,
    /// A copy stamped before this is restamped, so that a late instruction no longer fits its slot.
    pub fence: Stamp,
    /// The stamps of the copies that this hub may replace or remove.
    pub history: History,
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
    pub unknown: BTreeMap<ClusterName, Stamp>,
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
