//! Caches what an app's revisions render to, and limits both its memory and the rendering done in one call.
//!
//! With cluster variables, every cluster can have a different child set, and 5,000 large ones take gigabytes and many
//! seconds. So only the digest of each is sure to be kept, and rendering can be spread over several calls.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use flotilla_crds::blocks::StringMap;
use flotilla_proto::{ClusterName, Digest};

use super::rendered::{RenderResult, Rendered};
use crate::model::Share;

/// How many bytes of one app's child sets are kept. The others are rendered again when they are sent.
const MAX_KEPT_BYTES: usize = 4 * 1024 * 1024;

/// Everything that a child set depends on. Clusters with the same key share one result.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RenderKey {
    pub revision: Digest,
    pub replicas: i32,
    pub max_replicas: Option<i32>,
    /// The indices of the overrides that apply.
    pub overrides: Vec<usize>,
    /// The value of each variable that the revision mentions.
    pub variables: Vec<Option<String>>,
    /// The hash of each Secret that the revision refers to, if that Secret is delivered.
    pub secrets: Vec<Option<Digest>>,
    /// The `secret_copies` and `secrets` of the child set that a rollback would return to.
    pub rollback_secrets: Option<(Vec<String>, StringMap)>,
    pub omitted_cron_jobs: Vec<String>,
    pub adopt: bool,
}

struct CachedResult {
    result: RenderResult,
    /// Whether it has been asked for since the last eviction.
    is_used: bool,
}

#[derive(Default)]
pub(crate) struct RenderCache {
    results: RefCell<BTreeMap<RenderKey, CachedResult>>,
    kept_bytes: Cell<usize>,
    /// How many more bytes may be rendered in this call. `None` means no limit.
    allowance: Cell<Option<usize>>,
    /// What was asked for after the allowance was spent.
    postponed: RefCell<Vec<(ClusterName, Share)>>,
}

impl RenderCache {
    pub(super) fn get(&self, key: &RenderKey) -> Option<RenderResult> {
        let mut results = self.results.borrow_mut();
        let cached = results.get_mut(key)?;
        cached.is_used = true;
        Some(cached.result.clone())
    }

    pub(super) fn insert(&self, key: RenderKey, result: Result<Rendered, String>) -> RenderResult {
        let result = result.map(|mut rendered| {
            match self.kept_bytes.get() + rendered.bytes {
                total if total <= MAX_KEPT_BYTES => self.kept_bytes.set(total),
                _ => rendered.children = None,
            }
            Arc::new(rendered)
        });
        self.results.borrow_mut().insert(key, CachedResult { result: result.clone(), is_used: true });
        result
    }

    /// Drops the results that nothing has asked for since the last call.
    pub fn evict_unused(&mut self) {
        let results = self.results.get_mut();
        results.retain(|_, cached| std::mem::take(&mut cached.is_used));
        let kept =
            results.values().flat_map(|cached| &cached.result).filter(|rendered| rendered.children.is_some());
        self.kept_bytes.set(kept.map(|rendered| rendered.bytes).sum());
    }

    pub fn set_allowance(&self, bytes: Option<usize>) {
        self.allowance.set(bytes);
    }

    pub fn is_allowance_spent(&self) -> bool {
        self.allowance.get() == Some(0)
    }

    pub(super) fn spend(&self, bytes: usize) {
        self.allowance.set(self.allowance.get().map(|left| left.saturating_sub(bytes)));
    }

    pub fn postpone(&self, targets: impl IntoIterator<Item = (ClusterName, Share)>) {
        self.postponed.borrow_mut().extend(targets);
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.borrow().is_empty()
    }

    pub fn take_postponed(&self) -> Vec<(ClusterName, Share)> {
        self.postponed.take()
    }
}
