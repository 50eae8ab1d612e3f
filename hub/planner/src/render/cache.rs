//! Remembers what an app's revisions render to, within bounds on memory and on the work of one pass.
//!
//! With cluster variables, every cluster can have a child set of its own, and 5,000 large ones take gigabytes and
//! many seconds. So only the digest of each is sure to be kept, and the work is spread over several passes.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_crds::blocks::StringMap;
use flotilla_proto::{ClusterName, Digest};

use super::{Rendered, Rendering};
use crate::layout::Share;

/// How many bytes of one app's child sets are kept. The others are rendered again when they are sent.
const KEPT_BYTES: usize = 4 * 1024 * 1024;

/// All that a rendering depends on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub revision: Digest,
    pub counts: (i32, Option<i32>),
    /// The indices of the overrides that apply.
    pub overrides: Vec<usize>,
    pub variables: Vec<Option<String>>,
    /// A hash for each Secret that the revision names, if that one is delivered.
    pub secrets: Vec<Option<Digest>>,
    /// The Secrets to keep for a rollback: the names of their copies, and the short hash of each source.
    pub spared: Option<(Vec<String>, StringMap)>,
    pub adopt: bool,
}

#[derive(Default)]
pub(crate) struct RenderCache {
    /// Each result, and whether it has been asked for since the last sweep.
    results: BTreeMap<Key, (Rendering, bool)>,
    kept_bytes: usize,
    /// How many more bytes this pass may render. `None` for no limit.
    pub allowance: Option<usize>,
    /// What a pass asked for after its allowance was spent.
    pub postponed: Vec<(ClusterName, Share)>,
}

impl RenderCache {
    pub(super) fn get(&mut self, key: &Key) -> Option<Rendering> {
        let (result, is_used) = self.results.get_mut(key)?;
        *is_used = true;
        Some(result.clone())
    }

    pub(super) fn insert(&mut self, key: Key, result: Result<Rendered, String>) -> Rendering {
        let result = result.map(|mut rendered| {
            rendered.children.take_if(|_| self.kept_bytes + rendered.bytes > KEPT_BYTES);
            self.kept_bytes += rendered.kept_bytes();
            Arc::new(rendered)
        });
        self.results.insert(key, (result.clone(), true));
        result
    }

    pub fn is_spent(&self) -> bool {
        self.allowance == Some(0)
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.map(|left| left.saturating_sub(bytes));
    }

    /// Drops the results that nothing has asked for since the last sweep.
    pub fn sweep(&mut self) {
        self.results.retain(|_, (_, is_used)| std::mem::take(is_used));
        self.kept_bytes = self.results.values().flat_map(|(result, _)| result).map(|r| r.kept_bytes()).sum();
    }
}
