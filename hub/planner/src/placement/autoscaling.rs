//! Keeps an autoscaled app's capacity while it moves.
//!
//! An autoscaler on a new cluster sees no load yet, and would stay at its minimum. So while old copies wait to be
//! replaced, the new minimums are raised to what the old copies had been scaled to. `PlacementMemory::floor` holds that
//! number until the move ends.

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::ClusterName;

use super::{
    apportion::{Recipient, apportion},
    context::PlacementContext,
    lending::shares_by_demand,
};
use crate::model::{AppCopy, ClusterMap, Share, affinity};

pub(super) fn raise_minimums(
    context: &PlacementContext,
    memory: &mut PlacementMemory,
    leaving: &[&ClusterName],
    wanted: &mut ClusterMap<Share>,
) {
    let PlacementContext { input, previous, .. } = context;
    let is_split = context.placement.split.is_some();
    let current_scale = |cluster: &ClusterName| {
        let scaled_to = input.live_copy(cluster).and_then(AppCopy::scaled_to);
        scaled_to.or(previous.shares.get(cluster).map(|share| share.replicas)).unwrap_or(0)
    };
    // Replicas also move when a split lowers one cluster's maximum below its scale, as long as the new maximums can hold
    // them all. Once the floor is set, the new replicas count in the sum too, so it is no longer checked.
    let is_shifting_replicas = || {
        let max_total: i64 = wanted.values().filter_map(|share| share.max_replicas).map(i64::from).sum();
        let fits = memory.floor.is_some()
            || max_total >= previous.shares.keys().map(current_scale).map(i64::from).sum();
        fits && wanted
            .iter()
            .any(|(cluster, share)| share.max_replicas.is_some_and(|max| current_scale(cluster) > max))
    };
    let is_autoscaled = wanted.values().any(|share| share.max_replicas.is_some());
    // A cluster that borrows headroom is above its own maximum by design.
    let may_shift = is_split && !shares_by_demand(context.spec);
    if !is_autoscaled || (leaving.is_empty() && !(may_shift && is_shifting_replicas())) {
        memory.floor = None;
    } else if is_split {
        let total = || previous.shares.keys().map(current_scale).fold(0, i32::saturating_add);
        let floor = *memory.floor.get_or_insert_with(total);
        // A borrower keeps the replicas that it has, so only the rest must be made anew.
        if shares_by_demand(context.spec) {
            raise_total(context, floor, |cluster, _| current_scale(cluster), wanted);
        }
        raise_total(context, floor, |_, share| share.most_replicas(), wanted);
    } else {
        let largest = || leaving.iter().copied().map(current_scale).max().unwrap_or(0);
        raise_each_new_cluster(context, *memory.floor.get_or_insert_with(largest), wanted);
    }
}

fn raise_each_new_cluster(context: &PlacementContext, floor: i32, wanted: &mut ClusterMap<Share>) {
    let previous = context.previous;
    for (cluster, share) in wanted.iter_mut() {
        let raised = floor.min(share.max_replicas.unwrap_or(0)).max(share.replicas);
        // A raised minimum stays raised after the cluster is Ready, because the old copy may still wait for approval.
        let is_new_or_raised =
            previous.shares.get(cluster).is_none_or(|previous| previous.replicas == raised);
        if is_new_or_raised || previous.arriving.contains(cluster) {
            share.replicas = raised;
        }
    }
}

/// Raises the minimums of a split until they add up to `floor`, in proportion to the maximums and none past `limit`.
fn raise_total(
    context: &PlacementContext,
    floor: i32,
    limit: impl Fn(&ClusterName, &Share) -> i32,
    wanted: &mut ClusterMap<Share>,
) {
    let headroom = |(cluster, share): (&ClusterName, &Share)| (limit(cluster, share) - share.replicas).max(0);
    let recipient = |(cluster, share): (&ClusterName, &Share)| Recipient {
        weight: share.max_replicas.unwrap_or(1).max(1).unsigned_abs(),
        gets_at_least_one: false,
        current: 0,
        affinity: affinity(context.input.id, cluster),
        capacity: Some(headroom((cluster, share))),
    };
    let max_total = Share::most_in_all(wanted.values());
    let missing = floor.min(max_total).saturating_sub(wanted.values().map(|share| share.replicas).sum());
    let total_headroom = wanted.iter().map(headroom).fold(0, i32::saturating_add);
    let extras =
        apportion(missing.clamp(0, total_headroom), &wanted.iter().map(recipient).collect::<Vec<_>>());
    wanted.iter_mut().zip(extras).for_each(|((_, share), extra)| share.replicas += extra);
}
