//! What every step of a placement reads.

use std::collections::BTreeSet;

use flotilla_crds::{Placement, WebAppSpec, duration::HumanDuration};
use flotilla_proto::ClusterName;

use super::{
    data,
    filter::{self, Exclusion},
};
use crate::{
    model::{
        Assignments, ClusterMap, ConnectionState, MemberState, ReconcileInput, RequeueAt, UnreachableCause,
    },
    render::RevisionSet,
};

pub(crate) struct PlacementContext<'a> {
    pub(super) input: &'a ReconcileInput<'a>,
    pub(super) spec: &'a WebAppSpec,
    pub(super) placement: Placement,
    pub(super) previous: &'a Assignments,
    pub(super) revisions: &'a RevisionSet<'a>,
    pub(super) requeue: &'a RequeueAt,
    /// The revision that a newly added cluster starts with. Updating it from there is the rollout's job.
    pub(super) initial_revision: i64,
    /// Whether the spec, or a policy's part in its placement, has changed since the previous decision.
    pub(super) is_edited: bool,
    /// Whether the spec, or a revision that a cluster runs, has a PersistentVolumeClaim or a StatefulSet.
    pub(super) has_data: bool,
    /// The members, and the clusters that the placement names, that cannot gain the app.
    pub(super) exclusions: ClusterMap<Exclusion, &'a ClusterName>,
    /// Empty without `prefer`.
    tiers: ClusterMap<usize, &'a ClusterName>,
    /// Set while a quota holds back the app's growth.
    pub size_limit: Option<SizeLimit>,
    /// The clusters to which DNS may still lead clients.
    pub in_dns: BTreeSet<ClusterName>,
    /// Whether some of the app's clusters have a revision that is not the stable one.
    pub is_rolling_out: bool,
}

pub(crate) struct SizeLimit {
    /// The most replicas that a split may divide.
    pub max_replicas: i32,
    /// Whether a new cluster may take the place of one that goes.
    pub may_replace: bool,
    /// The most replicas of each cluster that goes because its MemberCluster has just been deleted.
    pub former_members: Vec<i32>,
}

/// How likely a cluster's copy is to be taking traffic. The most likely comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ServingRank {
    Serving,
    DisconnectedAfterReady,
    DisconnectedBeforeReady,
    NotServing,
}

impl<'a> PlacementContext<'a> {
    pub fn new(
        input: &'a ReconcileInput<'a>,
        spec: &'a WebAppSpec,
        previous: &'a Assignments,
        revisions: &'a RevisionSet<'a>,
        requeue: &'a RequeueAt,
        initial_revision: i64,
        is_edited: bool,
    ) -> Self {
        let named = spec.placement.iter().flat_map(|placement| placement.clusters.iter().flatten());
        let clusters = input.fleet.keys().chain(named.filter(|cluster| input.member(cluster).is_none()));
        let exclusions = clusters
            .filter_map(|cluster| Some((cluster, filter::exclusion(input, spec, cluster)?)))
            .collect();
        let placement = spec.placement.clone().unwrap_or_default();
        let members = placement.prefer.iter().flat_map(|_| input.fleet.iter());
        let tiers =
            members.map(|(cluster, member)| (cluster, placement.tier_of(cluster, &member.labels))).collect();
        let stored = input.app.and_then(|app| app.status.as_ref().ok()?.decision.as_ref());
        let has_data =
            data::has_data(spec, previous, revisions, stored.is_some_and(|decision| decision.moves.has_data));
        Self {
            input,
            spec,
            placement,
            previous,
            revisions,
            requeue,
            initial_revision,
            is_edited,
            has_data,
            exclusions,
            tiers,
            size_limit: None,
            in_dns: BTreeSet::new(),
            is_rolling_out: false,
        }
    }

    /// Returns whether the app's data keeps failover, drain, spill and rebalance from moving it.
    pub(super) fn is_pinned(&self) -> bool {
        self.has_data && self.placement.move_without_data != Some(true)
    }

    pub(super) fn may_keep_copy(&self, cluster: &ClusterName) -> bool {
        self.exclusions.get(cluster).is_none_or(Exclusion::may_keep_copy)
    }

    pub(super) fn evicts(&self, cluster: &ClusterName) -> bool {
        self.exclusions.get(cluster).is_some_and(Exclusion::evicts)
    }

    pub(super) fn drains_all_apps(&self, cluster: &ClusterName) -> bool {
        self.input.member(cluster).is_some_and(|member| member.spec.drains_all_apps())
    }

    /// Returns the replicas that a split divides. With autoscaling, that is `minReplicas`.
    pub(super) fn split_total(&self) -> Option<i32> {
        let split = self.placement.split.as_ref()?;
        let autoscaling = self.spec.enabled_autoscaling();
        let total =
            autoscaling.map_or(split.total_replicas, |autoscaling| autoscaling.min_replicas.unwrap_or(1));
        Some(self.size_limit.as_ref().map_or(total, |limit| total.min(limit.max_replicas)))
    }

    /// Returns the `maxReplicas` that a split divides, if the app is autoscaled.
    pub(super) fn split_maximum(&self) -> Option<i32> {
        let maximum = self.spec.enabled_autoscaling()?.max_replicas?;
        Some(self.size_limit.as_ref().map_or(maximum, |limit| maximum.min(limit.max_replicas)))
    }

    /// Returns the index of the cluster's tier. Without `prefer`, all clusters are in tier 0.
    pub(super) fn tier_of(&self, cluster: &ClusterName) -> usize {
        self.tiers.get(cluster).copied().unwrap_or(0)
    }

    /// Returns whether the cluster has been connected for long enough that the app may move back to it.
    pub(super) fn is_stable(&self, cluster: &ClusterName) -> bool {
        let failover_after = self.placement.failover.as_ref().map(|failover| failover.after.0);
        let base_wait = failover_after.unwrap_or_default().max(self.input.availability.lost_after);
        // A preview cannot tell, and must show the move that an edit of `prefer` causes.
        let is_assumed = self.input.availability.is_preview && self.placement.prefer.is_some();
        self.input.member(cluster).is_some_and(|member| {
            member.is_available() && (is_assumed || self.requeue.is_due(member.history.stable_at(base_wait)))
        })
    }

    /// Returns whether the app moves back by itself, after a failover or to an earlier tier.
    pub(super) fn fails_back(&self) -> bool {
        self.placement.fails_back() && !self.is_pinned()
    }

    /// Returns the last tier that has a share, or 0 if none has.
    pub(super) fn last_tier_in_use(&self) -> usize {
        let clusters = self.placement.prefer.iter().flat_map(|_| self.previous.shares.keys());
        clusters.map(|cluster| self.tier_of(cluster)).max().unwrap_or(0)
    }

    /// Returns how long a cluster may have replicas that it cannot schedule, before it counts as full.
    pub(super) fn spill_after(&self) -> Option<HumanDuration> {
        let default = HumanDuration(self.input.availability.lost_after * 4);
        let given = self.placement.split.as_ref().and_then(|split| split.spill_after);
        given.or((self.placement.prefer.is_some() && !self.is_pinned()).then_some(default))
    }

    /// Returns how many clusters to pick. A split cannot use more clusters than it has replicas.
    pub(super) fn count(&self) -> Option<usize> {
        let count = self.placement.count?;
        Some(self.split_total().map_or(count, |total| count.min(total.unsigned_abs())) as usize)
    }

    /// Returns whether what one cluster gets depends on which other clusters there are.
    pub(super) fn has_count_or_split(&self) -> bool {
        self.placement.count.is_some() || self.placement.split.is_some()
    }

    pub(super) fn spread_by(&self) -> &[String] {
        self.placement.spread_by.as_deref().unwrap_or_default()
    }

    pub(super) fn serving_rank(&self, cluster: &ClusterName) -> ServingRank {
        match self.input.is_serving(cluster) {
            Some(true) => ServingRank::Serving,
            None if !self.previous.arriving.contains(cluster) => ServingRank::DisconnectedAfterReady,
            None => ServingRank::DisconnectedBeforeReady,
            Some(false) => ServingRank::NotServing,
        }
    }

    /// Returns whether a choice made now could skip a cluster only because its agent has not reached this leader yet.
    pub(super) fn should_await_agents(&self) -> bool {
        let availability = self.input.availability;
        // Agents may find a restored hub late and one by one, as its new address spreads through DNS.
        let timeout = HumanDuration(availability.lost_after * if availability.is_outage { 10 } else { 1 });
        let may_still_connect = |member: &MemberState| match member.connection {
            ConnectionState::Reconnecting => true,
            ConnectionState::Unreachable(UnreachableCause::Agent) if self.previous.shares.is_empty() => {
                availability.first_connection.is_some_and(|first| !self.requeue.is_due(timeout.after(first)))
            }
            _ => false,
        };
        self.has_count_or_split()
            && self.input.fleet.iter().any(|(cluster, member)| {
                !member.history.has_connected && self.may_keep_copy(cluster) && may_still_connect(member)
            })
    }
}
