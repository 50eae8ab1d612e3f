//! What an app may have on the member, beyond its base kinds. It is stored in the record, and outlasts a child set.
//!
//! Something is added before its first apply, and removed once it is known to be gone. So an agent that restarts knows
//! which kinds to watch for objects that it has still to prune.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{children::ChildId, kinds::ChildKind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredInventory", try_from = "StoredInventory")]
pub struct Inventory {
    /// The kinds that may hold objects of the app, each with the version in which it was last wanted.
    pub kinds: BTreeMap<ChildKind, String>,
    /// The names of the CronJobs that may exist.
    pub cron_jobs: BTreeSet<String>,
    /// The objects that have left the current child set, and are released rather than deleted.
    pub kept: BTreeSet<ChildId>,
    /// The objects that left a child set which said to keep them, before that annotation could be written to them.
    pub to_keep: BTreeSet<ChildId>,
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns whether a restarted agent would find the object, and so whether it may be applied.
    pub fn covers(&self, child_id: &ChildId) -> bool {
        match child_id.kind {
            ChildKind::CRON_JOB if !self.cron_jobs.contains(&child_id.name) => false,
            kind => kind.is_base() || self.kinds.contains_key(&kind),
        }
    }
}

/// A kind is written `Kind.group`, and an object `Kind.group/name`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredInventory {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    kinds: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    cron_jobs: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    to_keep: Vec<String>,
}

impl From<Inventory> for StoredInventory {
    fn from(Inventory { kinds, cron_jobs, kept, to_keep }: Inventory) -> Self {
        let id_text = |id: &ChildId| format!("{}/{}", id.kind.group_kind(), id.name);
        Self {
            kinds: kinds
                .into_iter()
                .map(|(kind, version)| (kind.group_kind().to_string(), version))
                .collect(),
            cron_jobs,
            kept: kept.iter().map(id_text).collect(),
            to_keep: to_keep.iter().map(id_text).collect(),
        }
    }
}

impl TryFrom<StoredInventory> for Inventory {
    type Error = anyhow::Error;

    fn try_from(
        StoredInventory { kinds, cron_jobs, kept, to_keep }: StoredInventory,
    ) -> anyhow::Result<Self> {
        let parse_kind = |text: &str| ChildKind::new(&text.parse()?).context("there are too many kinds");
        let parse_entry = |(kind, version): (String, String)| {
            anyhow::ensure!(
                version.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
                "bad version"
            );
            Ok((parse_kind(&kind)?, version))
        };
        let parse_id = |text: &String| {
            let (kind, name) = text.split_once('/').context("expected Kind.group/name")?;
            anyhow::Ok(ChildId { kind: parse_kind(kind)?, name: name.into() })
        };
        Ok(Self {
            kinds: kinds.into_iter().map(parse_entry).collect::<Result<_, _>>()?,
            cron_jobs,
            to_keep: to_keep.iter().map(parse_id).collect::<Result<_, _>>()?,
            kept: kept.iter().map(parse_id).collect::<Result<_, _>>()?,
        })
    }
}
