//! How many replicas each chosen cluster is to end up with.

use std::collections::BTreeSet;

use flotilla_crds::{Split, decision::PlacementMemory};
use flotilla_proto::ClusterName;

use super::{apportion::Recipient, context::PlacementContext, pick::PickMode, tiers};
use crate::model::{AppCopy, ClusterMap, MemberState, Share, affinity};

/// Returns each chosen cluster's share. A cluster that gets no replicas from a split is left out.
pub(super) fn shares(
    context: &PlacementContext,
    memory: &PlacementMemory,
    mode: PickMode,
    chosen: &BTreeSet<&ClusterName>,
) -> ClusterMap<Share> {
    let PlacementContext { input, spec, previous, .. } = *context;
    let revision = |cluster: &ClusterName| previous.revision_of(cluster).unwrap_or(context.initial_revision);
    let members = chosen.iter().filter_map(|&cluster| Some((cluster, input.member(cluster)?)));
    let Some((split, total)) = context.placement.split.as_ref().zip(context.split_total()) else {
        return members
            .map(|(cluster, member)| {
                (cluster.clone(), Share::from_spec(spec, revision(cluster), cluster, &member.labels))
            })
            .collect();
    };
    let share = |cluster: &ClusterName, replicas, max_replicas| {
        (cluster.clone(), Share { revision: revision(cluster), replicas, max_replicas })
    };
    let divider = Divider { context, memory, mode, split };

    let for_minimum = |(cluster, member)| {
        let assigned = previous.shares.get(cluster).map(|share| share.replicas);
        (cluster, divider.recipient(cluster, member, assigned, |copy| Some(copy.ready_replicas())))
    };
    let minimums = tiers::divide(context, total, members.clone().map(for_minimum).collect());
    let with_replicas = minimums.iter().filter(|(_, replicas)| **replicas > 0);
    let Some(max_total) = context.split_maximum() else {
        return with_replicas.map(|(cluster, &replicas)| share(cluster, replicas, None)).collect();
    };

    // With autoscaling, `maxReplicas` is then divided among the same clusters, and those of any later tier.
    let last_tier = with_replicas.map(|(cluster, _)| context.tier_of(cluster)).max().unwrap_or(usize::MAX);
    let for_maximum = |(cluster, member)| {
        let minimum =
            *minimums.get(cluster).filter(|&&minimum| minimum > 0 || context.tier_of(cluster) > last_tier)?;
        let assigned = previous.shares.get(cluster).and_then(|share| share.max_replicas);
        let recipient = divider.recipient(cluster, member, assigned, AppCopy::autoscaler_bound);
        Some((cluster, Recipient { current: recipient.current.max(minimum), ..recipient }))
    };
    let maximums = tiers::divide(context, max_total, members.filter_map(for_maximum).collect());
    let with_bounds = |(cluster, max): (&ClusterName, i32)| {
        let minimum = *minimums.get(cluster)?;
        // An autoscaler cannot have a minimum of 0.
        (max.max(minimum) > 0).then(|| share(cluster, minimum.max(1), Some(max.max(minimum))))
    };
    maximums.into_iter().filter_map(with_bounds).collect()
}

struct Divider<'a> {
    context: &'a PlacementContext<'a>,
    memory: &'a PlacementMemory,
    mode: PickMode,
    split: &'a Split,
}

impl Divider<'_> {
    /// `assigned` is how many of what is divided the cluster has, and `of_copy` reads that from its report.
    fn recipient(
        &self,
        cluster: &ClusterName,
        member: &MemberState,
        assigned: Option<i32>,
        of_copy: fn(&AppCopy) -> Option<i32>,
    ) -> Recipient {
        let PlacementContext { input, previous, .. } = *self.context;
        // With no previous decision, as after a restore, the running copies show what each cluster had.
        let running = input
            .live_copy(cluster)
            .filter(|copy| copy.runs() && previous.shares.is_empty())
            .and_then(of_copy);
        let current = assigned.filter(|_| self.mode != PickMode::Rebalance);
        // An unavailable cluster keeps its replicas, but is given no additional ones.
        let limits = [current.filter(|_| member.is_unavailable()), self.memory.room.get(cluster).copied()];
        let capacity = limits.into_iter().flatten().min();
        let (weight, capacity) = match (self.split.weigh_by, member.size, assigned.or(running)) {
            (None, ..) => (self.split.weight_of(cluster, &member.labels), capacity),
            (Some(by), Some(size), _) => (size.weight(by), capacity),
            // A cluster whose size is not known, as after a restore, keeps just what it has.
            (Some(_), None, Some(had)) => (u32::MAX, capacity.or(Some(had))),
            (Some(_), None, None) => (1, capacity),
        };
        Recipient {
            weight: weight.max(1),
            gets_at_least_one: self.context.count().is_some(),
            current: current.or(running).unwrap_or(0),
            affinity: affinity(input.id, cluster),
            capacity,
        }
    }
}
