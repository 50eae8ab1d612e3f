//! What a share renders to on a cluster, whichever revision it names, and whether the cluster holds that.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, blocks::StringMap};
use flotilla_proto::{ChildSet, ClusterName, Intent};

use crate::{
    Copy, Input, Revision,
    layout::Share,
    render::{Renderer, Rendering, Target},
    revision,
};

pub(crate) struct Catalogue<'a> {
    input: &'a Input<'a>,
    revisions: BTreeMap<i64, &'a Revision>,
    renderer: Renderer<'a>,
    /// The revision that a rollback would return to, if that has Secrets delivered.
    fallback: Option<i64>,
}

impl<'a> Catalogue<'a> {
    /// `current` is the spec's revision, which need not be stored yet.
    pub fn new(input: &'a Input<'a>, decision: &Decision, current: Option<(i64, &'a Revision)>) -> Self {
        let stored = decision
            .revisions
            .iter()
            .filter_map(|used| Some((used.number, revision::find(input, used.hash)?)));
        let renderer =
            Renderer::new(input.id, decision.adopt, input.secrets, decision.secrets.clone(), input.memo);
        Self { input, revisions: stored.chain(current).collect(), renderer, fallback: None }
    }

    /// From here on, any other revision's children keep the stable revision's Secrets in place.
    pub fn keeping_secrets_of(self, stable: Option<i64>, decision: &Decision) -> Self {
        let has_delivered = |&number: &i64| {
            self.revision(number)
                .is_some_and(|stable| stable.secrets.iter().any(|name| decision.secrets.contains_key(name)))
        };
        Self { fallback: stable.filter(has_delivered), ..self }
    }

    pub fn revision(&self, number: i64) -> Option<&'a Revision> {
        self.revisions.get(&number).copied()
    }

    /// `None` if the revision is missing.
    pub fn render(&self, cluster: &ClusterName, share: Share) -> Option<Rendering> {
        self.with_target(cluster, share, |target| self.renderer.render(target))
    }

    /// The children themselves. `None` if the revision is missing.
    pub fn children(&self, cluster: &ClusterName, share: Share) -> Option<Result<ChildSet, String>> {
        self.with_target(cluster, share, |target| self.renderer.children(target))
    }

    fn with_target<T>(
        &self,
        cluster: &ClusterName,
        share: Share,
        act: impl FnOnce(Target) -> T,
    ) -> Option<T> {
        static NONE: StringMap = StringMap::new();
        let labels = self.input.fleet.get(cluster).map_or(&NONE, |member| &member.labels);
        let revision = self.revision(share.revision)?;
        let fallback = self.fallback.filter(|&stable| stable != share.revision);
        let fallback = fallback.and_then(|stable| self.render_with_any_counts(cluster, stable)?.ok());
        Some(act(Target { revision, share, cluster, labels, fallback: fallback.as_deref() }))
    }

    /// For what does not depend on the replica counts. These suit a revision with or without an autoscaler.
    pub fn render_with_any_counts(&self, cluster: &ClusterName, revision: i64) -> Option<Rendering> {
        self.render(cluster, Share { revision, replicas: 1, max_replicas: Some(1) })
    }

    /// The cluster's copy, if it is live, holds exactly this share and has nothing else on its way.
    pub fn copy_holding(&self, cluster: &ClusterName, share: Share) -> Option<&'a Copy> {
        self.copy_keeping(cluster, share).filter(|copy| copy.sent.is_none())
    }

    /// The same, but a restamp may be on its way.
    pub fn copy_keeping(&self, cluster: &ClusterName, share: Share) -> Option<&'a Copy> {
        let copy = self.input.live_copy(cluster)?;
        let held = copy
            .slot
            .map(|slot| slot.intent)
            .filter(|&held| copy.sent.is_none_or(|sent| sent.intent == held))?;
        (held == Intent::Run(self.render(cluster, share)?.ok()?.digest)).then_some(copy)
    }
}
