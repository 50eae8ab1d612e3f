//! Applies a namespace's quota to the next decision. It holds back growth, and removes nothing.
//!
//! The app is placed as its spec asks. If that would grow past the quota, it is placed again at the size that it has.
//! If its new revision alone would still do so, a gate keeps that revision off the clusters where it needs more.

use flotilla_crds::{QuotaResource, Request, Usage, condition::Reason, decision::QuotaMemory};
use flotilla_proto::ClusterName;

use super::{context::ValidSpec, next::NextDecision};
use crate::{
    model::{Assignments, ClusterMap, Explanation, QuotaClaim, RemovalState, Share, exceeded},
    placement::{self, SizeLimit},
    rollout::{QuotaHold, adopts_after_conflict},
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
                let former_members = self.replicas_on_former_members();
                self.place(
                    spec,
                    Some(SizeLimit { max_replicas: admitted.max_replicas, may_replace, former_members }),
                );
                // An override may make the app far larger on its new cluster. A failover or a drain may cause that, but no edit.
                if !self.context.is_spec_edited() || over(self.usage_with(None)).is_empty() {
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
        self.quota.max_replicas = Some(Share::most_in_all(self.placement.selection.wanted.values()));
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
            && !self.context.spec.is_ok_and(|valid| adopts_after_conflict(valid.spec, self.context.previous))
            && failures.iter().any(|failure| failure.revision == revision && failure.rolls_back)
            && ![Request::Retry, Request::Skip]
                .into_iter()
                .any(|request| self.approvals.is_requested(request))
    }

    /// Returns what the app had been given before this decision. When a quota is new, that is all that it runs.
    fn admitted(&self) -> QuotaMemory {
        let stored = self.context.previous.decision.as_ref().and_then(|decision| decision.quota);
        stored.unwrap_or_else(|| QuotaMemory {
            usage: self.sum(&self.previous, &ClusterMap::default(), None),
            max_replicas: Share::most_in_all(counted(&self.previous).map(|(_, share)| share)),
        })
    }

    /// Returns the most replicas of each cluster that the quota had counted, and that is no longer a member.
    fn replicas_on_former_members(&self) -> Vec<i32> {
        let status = self.context.previous;
        if !self.has_lost_members || status.decision.as_ref().is_none_or(|decision| decision.quota.is_none())
        {
            return Vec::new();
        }
        let stored = Assignments::from_status(status);
        let former = stored.staying().filter(|(cluster, _)| !self.previous.shares.contains_key(cluster));
        former.map(|(_, share)| share.most_replicas()).collect()
    }

    /// Returns what the chosen clusters use, each with the larger of the revision that it has and `coming`.
    fn usage_with(&self, coming: Option<i64>) -> Usage {
        self.sum(&self.assignments, &self.placement.selection.wanted, coming)
    }

    fn sum(&self, assignments: &Assignments, wanted: &ClusterMap<Share>, coming: Option<i64>) -> Usage {
        // A share may be above its wanted size for the length of a move, which does not count.
        let settle = |(cluster, share): (&ClusterName, &Share)| {
            (cluster.clone(), Share { revision: share.revision, ..*wanted.get(cluster).unwrap_or(share) })
        };
        let shares: ClusterMap<_> = counted(assignments).map(settle).collect();
        // A named cluster that cannot take the app keeps an old copy running for good, so that one counts.
        let replaced = assignments
            .shares
            .iter()
            .filter(|(cluster, _)| assignments.removal_state(cluster) == RemovalState::AwaitingReplacement);
        let replaced = replaced.take(self.placement.selection.excluded.len()).map(settle).collect();

        let of_counted = match self.context.spec.is_ok_and(|valid| placement::shares_by_demand(valid.spec)) {
            true => self.sum_with_loans(&shares, coming),
            false => self.sum_at_bounds(&shares, coming),
        };
        Usage { apps: (!shares.is_empty()).into(), ..of_counted + self.sum_at_bounds(&replaced, coming) }
    }

    fn sum_at_bounds(&self, shares: &ClusterMap<Share>, coming: Option<i64>) -> Usage {
        shares
            .iter()
            .map(|(cluster, &share)| self.usage_on(cluster, share, share.most_replicas(), coming))
            .sum()
    }

    /// All the headroom may be lent to the cluster whose pods ask for the most.
    fn sum_with_loans(&self, shares: &ClusterMap<Share>, coming: Option<i64>) -> Usage {
        let headroom =
            shares.values().map(|share| share.most_replicas() - share.replicas).fold(0, i32::saturating_add);
        let (mut minimums, mut largest_loan) = (Usage::default(), Usage::default());
        for (cluster, &share) in shares.iter() {
            let [minimum, with_loan] = [0, headroom]
                .map(|loan| self.usage_on(cluster, share, share.replicas.saturating_add(loan), coming));
            minimums = minimums + minimum;
            largest_loan = largest_loan.max(with_loan.saturating_sub(minimum));
        }
        minimums + largest_loan
    }

    fn usage_on(&self, cluster: &ClusterName, share: Share, replicas: i32, coming: Option<i64>) -> Usage {
        let assigned = Some(share.revision).filter(|&number| number != Share::NO_REVISION);
        // A cluster keeps its size until it has a revision that agrees with the spec about autoscaling.
        let kept = assigned
            .filter(|&revision| {
                self.revisions.is_autoscaled(cluster, revision) != share.max_replicas.is_some()
            })
            .zip(self.previous.shares.get(cluster))
            .map(|(revision, previous)| self.revisions.usage(cluster, revision, previous.most_replicas()));
        let revisions = assigned.or(self.stable_revision).into_iter().chain(coming);
        let usages = revisions.map(|revision| self.revisions.usage(cluster, revision, replicas));
        usages.chain(kept).fold(Usage::default(), Usage::max)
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
