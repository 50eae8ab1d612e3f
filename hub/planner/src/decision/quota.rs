//! Applies a namespace's quota to the next decision. It holds back growth, and removes nothing.
//!
//! The app is placed as its spec asks. If that would grow past the quota, it is placed again at the size that it has.
//! If its new revision alone would still do so, a gate keeps that revision off the clusters where it needs more.

use std::collections::BTreeMap;

use flotilla_crds::{QuotaResource, Request, Usage, condition::Reason, decision::QuotaMemory};
use flotilla_proto::ClusterName;

use super::{context::ValidSpec, next::NextDecision};
use crate::{
    model::{Assignments, Explanation, QuotaClaim, RemovalState, Share, exceeded},
    placement::{self, SizeLimit},
    rollout::QuotaHold,
};

impl NextDecision<'_> {
    /// Chooses the clusters and their replica counts, within any quota. `revision` is the spec's.
    pub fn place_within_quota(&mut self, spec: ValidSpec, revision: i64) {
        let (input, policies) = (self.context.input, self.context.policies);
        if !policies.has_quota() {
            return self.place(spec, None);
        }
        let (admitted, before) = (self.admitted(), (self.decision.clone(), self.approvals.clone()));
        let over = |requested| exceeded(policies, input.usage_of_others, admitted.usage, requested);
        let coming = Some(revision).filter(|&revision| !self.stays_rolled_back(revision));
        self.place(spec, None);
        let mut requested = self.usage_with(coming);

        if let Some(&resource) = over(requested).first() {
            let (why, in_full) =
                (self.explain(resource, requested), std::mem::take(&mut self.placement.selection.wanted));
            for may_replace in [true, false] {
                (self.decision, self.approvals) = before.clone();
                self.assignments = self.previous.clone();
                self.place(spec, Some(SizeLimit { max_replicas: admitted.max_replicas, may_replace }));
                // An override may make the app far larger on its new cluster. A failover or a drain may cause that, but no edit.
                let is_edited =
                    self.context.app.metadata.generation != Some(self.context.previous.observed_generation);
                if !is_edited || over(self.usage_with(None)).is_empty() {
                    break;
                }
            }
            requested = self.usage_with(coming);

            let resources = over(requested);
            self.quota.holds_revision =
                Some(QuotaHold { resources, why: why.clone() }).filter(|hold| !hold.resources.is_empty());
            let selection = &mut self.placement.selection;
            // A split would have given some of these no replicas anyway.
            selection.over_quota.retain(|cluster| in_full.contains_key(cluster));
            self.quota.holds_size = (selection.wanted != in_full).then_some(why);
            // An app that has no cluster yet lacks one because of the quota, and not because of its placement.
            if self.quota.holds_size.is_some() && self.assignments.shares.is_empty() {
                self.stall = None;
            }
        }
        self.quota.reserved = self.quota.holds_revision.is_none().then_some(requested);
        self.quota.max_replicas = Some(most_replicas(self.placement.selection.wanted.values()));
    }

    /// Stores what the app counts for. The rollout must have taken its step.
    pub fn record_usage(&mut self) {
        let policies = self.context.policies;
        if !policies.has_quota() {
            return self.decision.quota = None;
        }
        let admitted = self.admitted();
        let usage = match self.context.spec {
            Ok(_) => self.quota.reserved.unwrap_or_else(|| self.usage_with(None)),
            Err(_) => admitted.usage,
        };
        // An app that has lost its clusters for a moment, as to a typo, may have its replicas back.
        let max_replicas =
            self.quota.max_replicas.filter(|_| self.assignments.awaiting_approval().next().is_none());
        let max_replicas =
            max_replicas.unwrap_or(admitted.max_replicas.max(self.quota.max_replicas.unwrap_or(0)));
        self.decision.quota = Some(QuotaMemory { usage, max_replicas });

        let is_held = self.quota.why_held().is_some();
        self.quota.claim = Some(QuotaClaim {
            usage,
            is_held,
            is_exempt: self.quota.holds_revision.is_some(),
            admitted: admitted.usage,
            policies: policies.clone(),
        });
        let needs_user = |why: &Explanation| why.reason == Reason::OverQuota;
        self.stall = self.stall.take().or(self.quota.holds_size.clone().filter(needs_user));
    }

    fn stays_rolled_back(&mut self, revision: i64) -> bool {
        let failures = &self.decision.releases.failed;
        self.stable_revision.is_some()
            && failures.iter().any(|failure| failure.revision == revision && failure.rolls_back)
            && ![Request::Retry, Request::Skip]
                .into_iter()
                .any(|request| self.approvals.is_requested(request))
    }

    /// Returns what the app had been given before this decision. When a quota is new, that is all that it runs.
    fn admitted(&self) -> QuotaMemory {
        let stored = self.context.previous.decision.as_ref().and_then(|decision| decision.quota);
        stored.unwrap_or_else(|| QuotaMemory {
            usage: self.sum(&self.previous, &BTreeMap::new(), None),
            max_replicas: most_replicas(counted(&self.previous).map(|(_, share)| share)),
        })
    }

    /// Returns what the chosen clusters use, each with the larger of the revision that it has and `coming`.
    fn usage_with(&self, coming: Option<i64>) -> Usage {
        self.sum(&self.assignments, &self.placement.selection.wanted, coming)
    }

    fn sum(
        &self,
        assignments: &Assignments,
        wanted: &BTreeMap<ClusterName, Share>,
        coming: Option<i64>,
    ) -> Usage {
        // A share may be above its wanted size for the length of a move, which does not count.
        let settled = |cluster: &ClusterName, share: &Share| *wanted.get(cluster).unwrap_or(share);
        let on_cluster = |cluster: &ClusterName, share: &Share, replicas: i32| {
            let settled = settled(cluster, share);
            let with = |revision| self.revisions.usage(cluster, revision, replicas);
            let assigned = Some(share.revision).filter(|&number| number != Share::NO_REVISION);
            // A cluster keeps its size until it has a revision that agrees with the spec about autoscaling.
            let kept = assigned
                .filter(|&revision| {
                    self.revisions.is_autoscaled(cluster, revision) != settled.max_replicas.is_some()
                })
                .zip(self.previous.shares.get(cluster))
                .map(|(revision, previous)| {
                    self.revisions.usage(cluster, revision, previous.most_replicas())
                });
            let revisions = assigned.or(self.stable_revision).into_iter().chain(coming);
            revisions.map(with).chain(kept).fold(Usage::default(), Usage::max)
        };
        // A named cluster that cannot take the app keeps an old copy running for good, so that one counts.
        let replaced = assignments
            .shares
            .iter()
            .filter(|(cluster, _)| assignments.removal_state(cluster) == RemovalState::AwaitingReplacement);
        let replaced = replaced.take(self.placement.selection.excluded.len());
        let at_most = |(cluster, share)| on_cluster(cluster, share, settled(cluster, share).most_replicas());
        let of_counted = if self.context.spec.is_ok_and(|valid| placement::shares_by_demand(valid.spec)) {
            // All the headroom may be lent to the cluster whose pods ask for the most.
            let minimum = |(cluster, share)| settled(cluster, share).replicas;
            let headroom =
                |(cluster, share)| settled(cluster, share).most_replicas() - minimum((cluster, share));
            let headroom = counted(assignments).map(headroom).fold(0, i32::saturating_add);
            let with = |entry @ (cluster, share), more: i32| {
                on_cluster(cluster, share, minimum(entry).saturating_add(more))
            };
            let loans =
                counted(assignments).map(|entry| with(entry, headroom).saturating_sub(with(entry, 0)));
            counted(assignments).map(|entry| with(entry, 0)).sum::<Usage>()
                + loans.fold(Usage::default(), Usage::max)
        } else {
            counted(assignments).map(at_most).sum()
        };
        Usage {
            apps: counted(assignments).next().is_some().into(),
            ..of_counted + replaced.map(at_most).sum()
        }
    }

    fn explain(&self, resource: QuotaResource, requested: Usage) -> Explanation {
        let (input, limit) = (self.context.input, self.context.policies.limit(resource));
        let Some((others, (limit, policy))) = input.usage_of_others.zip(limit) else {
            return Explanation::new(
                Reason::AwaitingQuota,
                "its growth waits until the namespace's other apps are counted",
            );
        };
        let [total, limit] = [(others + requested).of(resource), limit].map(|amount| resource.format(amount));
        let message = format!(
            "its growth would take {resource} in the namespace {} to {total}, over the quota of {limit} in the \
             FleetPolicy {policy}; ask for less here or in another app, or have the quota raised",
            input.id.namespace
        );
        Explanation::new(Reason::OverQuota, message)
    }
}

/// A copy that waits only for its replacement does not count, so that a quota never stands in the way of a move.
fn counted(assignments: &Assignments) -> impl Iterator<Item = (&ClusterName, &Share)> {
    let held =
        assignments.awaiting_approval().filter_map(|cluster| assignments.shares.get_key_value(cluster));
    assignments.staying().chain(held)
}

fn most_replicas<'a>(shares: impl Iterator<Item = &'a Share>) -> i32 {
    shares.map(|share| share.most_replicas()).fold(0, i32::saturating_add)
}
