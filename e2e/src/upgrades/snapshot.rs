//! All that a fleet has stored, on the hub and on each member, as the API servers gave it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
};

use anyhow::{Context, Result};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    fixture,
    fleet::{API, VersionedFleet},
};
use crate::{cluster::Cluster, json::items};

pub const FILE: &str = "fleet.json.gz";

#[derive(Clone, Serialize, Deserialize)]
pub struct FleetSnapshot {
    pub taken: Timestamp,
    /// The file that `flotilla backup` wrote just before.
    pub backup: String,
    pub namespaces: Vec<Value>,
    pub clusters: Vec<Value>,
    pub apps: Vec<Value>,
    pub revisions: Vec<Value>,
    pub tombstones: Vec<Value>,
    /// The Secrets that are labelled for delivery.
    pub secrets: Vec<Value>,
    pub members: BTreeMap<String, MemberSnapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MemberSnapshot {
    /// The Secrets in which the agent keeps its instructions. Each holds the children as the hub rendered them.
    pub records: Vec<Value>,
    /// The children on the member, by kind.
    pub children: BTreeMap<String, Vec<Value>>,
}

fn list(cluster: &Cluster, path: &str) -> Result<Vec<Value>> {
    Ok(items(&cluster.get(path)?["items"]).to_vec())
}

/// Returns the parts of a WebApp's status that describe its progress. They do not depend on which agents are
/// connected.
pub fn rollout_progress(status: &Value) -> Value {
    let pick = |object: &Value, keys: &[&str]| -> Value {
        keys.iter().map(|&key| (key, object[key].clone())).collect()
    };
    json!([
        pick(status, &["revision", "stableRevision", "assignments", "leaving"]),
        // A later hub may offer more requests than these, which the release has.
        pick(&status["awaiting"], &["accept", "approveRemovals", "promote", "abort", "retry"]),
        pick(&status["rollout"], &["revision", "phase", "stage", "waitingFor"]),
    ])
}

impl FleetSnapshot {
    pub(super) fn take(fleet: &VersionedFleet, backup: String) -> Result<Self> {
        // No test reads `managedFields` of these objects, and it is half of their size.
        let on_hub = |path: &str| {
            let mut objects = list(&fleet.hub.cluster, path)?;
            for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
                metadata.remove("managedFields");
            }
            anyhow::Ok(objects)
        };
        let members = fleet.members.iter().map(|member| &member.cluster);
        let members = members.map(|cluster| Ok((cluster.name.clone(), MemberSnapshot::take(cluster)?)));
        Ok(Self {
            taken: Timestamp::now(),
            backup,
            namespaces: on_hub("/api/v1/namespaces")?,
            clusters: on_hub(&format!("{API}/memberclusters"))?,
            apps: on_hub(&format!("{API}/webapps"))?,
            revisions: on_hub("/apis/apps/v1/controllerrevisions")?,
            tombstones: on_hub("/api/v1/configmaps?labelSelector=flotilla.dev/holds=tombstone")?,
            secrets: on_hub("/api/v1/secrets?labelSelector=flotilla.dev/deliver=true")?,
            members: members.collect::<Result<_>>()?,
        })
    }

    /// Loads the snapshot that was taken of the released programs.
    pub fn released() -> Result<Self> {
        let file = File::open(fixture(FILE)).with_context(|| format!("cannot open {FILE}"))?;
        Ok(serde_json::from_str(&std::io::read_to_string(GzDecoder::new(file))?)?)
    }

    pub(super) fn save(&self) -> Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        serde_json::to_writer(&mut encoder, self)?;
        Ok(fs::write(fixture(FILE), encoder.finish()?)?)
    }
}

impl MemberSnapshot {
    fn take(cluster: &Cluster) -> Result<Self> {
        let mut children = BTreeMap::new();
        for resource in flotilla_agent::kinds::ChildKind::base().filter_map(|kind| kind.base_resource()) {
            let root = if resource.group.is_empty() { "api" } else { "apis" };
            let (version, plural) = (&resource.api_version, &resource.plural);
            let path =
                format!("/{root}/{version}/{plural}?labelSelector=flotilla.dev/app,flotilla.dev/fleet");
            children.insert(resource.kind, list(cluster, &path)?);
        }
        let records =
            format!("/api/v1/namespaces/{DEFAULT_NAMESPACE}/secrets?labelSelector=flotilla.dev/holds=record");
        Ok(Self { records: list(cluster, &records)?, children })
    }
}
