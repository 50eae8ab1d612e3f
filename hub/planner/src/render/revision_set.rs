//! The revisions that a decision uses: what each renders to on a cluster, and whether the cluster has that.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, blocks::StringMap};
use flotilla_proto::{ChildSet, ClusterName, Intent};

use super::{
    cache::RenderCache,
    rendered::RenderResult,
    renderer::{RenderTarget, Renderer},
};
use crate::{
    model::{AppCopy, ReconcileInput, Share},
    revision::{self, NumberedRevision, Revision},
};

pub(crate) struct RevisionSet<'a> {
    input: &'a ReconcileInput<'a>,
    by_number: BTreeMap<i64, &'a Revision>,
    renderer: Renderer<'a>,
    /// The stable revision, if it has delivered Secrets. Every other revision's child set keeps those in place.
    rollback_revision: Option<i64>,
}

impl<'a> RevisionSet<'a> {
    /// The spec's revision is passed separately, because it may not be stored yet.
    pub fn new(
        input: &'a ReconcileInput<'a>,
        cache: &'a RenderCache,
        decision: &Decision,
        spec_revision: Option<NumberedRevision<'a>>,
        stable_revision: Option<i64>,
    ) -> Self {
        let stored = decision
            .revisions
            .iter()
            .filter_map(|used| Some((used.number, revision::find(input.revisions, used.hash)?)));
        let by_number: BTreeMap<_, _> =
            stored.chain(spec_revision.map(|revision| (revision.number, revision.content))).collect();
        let has_delivered_secrets = |number: &i64| {
            by_number.get(number).is_some_and(|revision| {
                revision.secrets.iter().any(|name| decision.secrets.contains_key(name))
            })
        };
        let renderer = Renderer {
            app: input.id,
            adopt: decision.adopt,
            secrets: input.secrets,
            delivered: decision.secrets.clone(),
            cache,
        };
        Self { input, rollback_revision: stable_revision.filter(has_delivered_secrets), by_number, renderer }
    }

    pub fn get(&self, number: i64) -> Option<&'a Revision> {
        self.by_number.get(&number).copied()
    }

    /// Returns `None` if the share's revision is missing.
    pub fn render(&self, cluster: &ClusterName, share: Share) -> Option<RenderResult> {
        self.with_target(cluster, share, |target| self.renderer.render(target))
    }

    /// Returns the children themselves, which `render` may leave out. Returns `None` if the revision is missing.
    pub fn children(&self, cluster: &ClusterName, share: Share) -> Option<Result<ChildSet, String>> {
        self.with_target(cluster, share, |target| self.renderer.children(target))
    }

    /// Renders with placeholder replica counts, which are valid with or without an autoscaler.
    pub fn render_with_any_counts(&self, cluster: &ClusterName, revision: i64) -> Option<RenderResult> {
        self.render(cluster, Share { revision, replicas: 1, max_replicas: Some(1) })
    }

    fn with_target<T>(
        &self,
        cluster: &ClusterName,
        share: Share,
        render: impl FnOnce(RenderTarget) -> T,
    ) -> Option<T> {
        static NO_LABELS: StringMap = StringMap::new();
        let labels = self.input.member(cluster).map_or(&NO_LABELS, |member| &member.labels);
        let revision = self.get(share.revision)?;
        let rollback = self.rollback_revision.filter(|&stable| stable != share.revision);
        let rollback = rollback.and_then(|stable| self.render_with_any_counts(cluster, stable)?.ok());
        Some(render(RenderTarget { revision, share, cluster, labels, rollback: rollback.as_deref() }))
    }

    /// Returns the cluster's copy if it has exactly this share's children, and no instruction is in flight.
    pub fn copy_in_sync(&self, cluster: &ClusterName, share: Share) -> Option<&'a AppCopy> {
        self.copy_with_children(cluster, share).filter(|copy| copy.in_flight.is_none())
    }

    /// Works like `copy_in_sync`, but allows an instruction in flight that changes only the stamp or the hold.
    pub fn copy_with_children(&self, cluster: &ClusterName, share: Share) -> Option<&'a AppCopy> {
        let copy = self.input.live_copy(cluster)?;
        let intent = copy.slot?.intent;
        let is_unchanged = copy.in_flight.is_none_or(|sent| sent.intent == intent);
        (is_unchanged && intent == Intent::Run(self.render(cluster, share)?.ok()?.digest)).then_some(copy)
    }
}
