//! The tombstone of a deleted app: a ConfigMap that lists the clusters which have not yet confirmed the deletion.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::DeletionPolicy;
use flotilla_proto::{AppId, Born, ClusterName, Digest, FormatVersion, Stamp, StampHistory, label};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

/// The key in the ConfigMap's data.
const DATA_KEY: &str = "tombstone";
/// The value of the ConfigMap's `flotilla.dev/holds` label.
const LABEL_VALUE: &str = "tombstone";
/// An app can be created and deleted any number of times while a cluster is unreachable, and each time adds runs to the
/// history. This many of the oldest are kept, because that cluster holds one of them, and as many of the newest. A copy
/// from a run in between becomes an orphan.
const RUNS_KEPT_AT_EACH_END: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    format: FormatVersion<1>,
    pub app: AppId,
    /// At most one for each deletion policy. An app can be recreated and deleted again before a cluster reconnects.
    #[serde(rename = "graves")]
    pub(crate) deletions: Vec<PendingDeletion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingDeletion {
    pub policy: DeletionPolicy,
    #[serde(rename = "at")]
    pub started: Timestamp,
    pub born: Born,
    /// The stamp on this deletion's instructions.
    pub stamp: Stamp,
    /// The stamps of the copies that this deletion may remove.
    pub history: StampHistory,
    /// The clusters that have not confirmed, each with its `kube-system` UID if that is known.
    pub clusters: BTreeMap<ClusterName, Option<String>>,
}

impl Tombstone {
    pub(crate) fn new(app: &AppId) -> Self {
        Self { format: FormatVersion, app: app.clone(), deletions: Vec::new() }
    }

    /// Returns the label selector for all tombstones.
    pub fn selector() -> String {
        format!("{}={LABEL_VALUE}", label::HOLDS)
    }

    pub fn object_name(app: &AppId) -> String {
        format!("flotilla-tombstone-{}-{}", app.name, Digest::of(app.to_string()).short(16))
    }

    /// Returns the ConfigMap to store. It has no owner, because it must last until every cluster has confirmed.
    pub fn to_config_map(&self) -> ConfigMap {
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(Self::object_name(&self.app)),
                labels: Some([(label::HOLDS.into(), LABEL_VALUE.into())].into()),
                ..ObjectMeta::default()
            },
            data: Some([(DATA_KEY.into(), serde_json::json!(self).to_string())].into()),
            ..ConfigMap::default()
        }
    }

    pub fn from_config_map(stored: &ConfigMap) -> serde_json::Result<Self> {
        serde_json::from_str(stored.data.as_ref().and_then(|data| data.get(DATA_KEY)).map_or("", |text| text))
    }

    /// Returns whether the stamp comes from one of the deleted apps that this tombstone records.
    pub fn covers(&self, stamp: Stamp) -> bool {
        self.deletions.iter().any(|deletion| deletion.history.contains(stamp))
    }

    /// Returns the clusters that have yet to confirm.
    pub fn clusters(&self) -> BTreeSet<&ClusterName> {
        self.deletions.iter().flat_map(|deletion| deletion.clusters.keys()).collect()
    }

    /// Returns whether a deletion still waits for the copy with this stamp on this cluster.
    pub(crate) fn awaits(&self, cluster: &ClusterName, stamp: Stamp) -> bool {
        self.deletions
            .iter()
            .any(|deletion| deletion.clusters.contains_key(cluster) && deletion.history.contains(stamp))
    }

    /// Adds a deletion, and merges any earlier one with the same policy into it.
    pub(crate) fn add(&mut self, mut deletion: PendingDeletion) {
        let policy = deletion.policy;
        for mut earlier in self.deletions.extract_if(.., |earlier| earlier.policy == policy) {
            let mut runs: Vec<_> =
                earlier.history.last_stamps().chain(deletion.history.last_stamps()).collect();
            if runs.len() > 2 * RUNS_KEPT_AT_EACH_END {
                runs.drain(RUNS_KEPT_AT_EACH_END..runs.len() - RUNS_KEPT_AT_EACH_END);
            }
            deletion.history = StampHistory::default();
            deletion.history.extend(runs);
            earlier.clusters.append(&mut deletion.clusters);
            deletion.clusters = earlier.clusters;
        }
        self.deletions.push(deletion);
    }
}
