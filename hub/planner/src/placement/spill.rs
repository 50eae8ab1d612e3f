//! Finds the clusters that cannot schedule their share of a split, so that the excess spills to the others.
//!
//! `PlacementMemory::cramped` holds since when each cluster has had unschedulable replicas. Once that has lasted for
//! `spillAfter`, `PlacementMemory::room` holds how many replicas the cluster has capacity for.
//!
//! With `prefer`, a full cluster is tried again from time to time. Only the member's scheduler can tell whether it has
//! room, so a try asks for the replicas, while the later tier keeps running them.

use flotilla_crds::{decision::PlacementMemory, duration::HumanDuration};
use flotilla_proto::{AgentReason, ClusterName, Phase};

use super::context::PlacementContext;

/// The wait before a try starts at `spillAfter`, and doubles this many times.
const MAX_DOUBLINGS: u32 = 4;

pub(super) fn forget(memory: &mut PlacementMemory) {
    memory.cramped.clear();
    memory.room.clear();
    memory.retries.clear();
}

/// Returns the clusters whose replicas would spill, if the app had no data.
pub(super) fn measure_capacity(context: &PlacementContext, memory: &mut PlacementMemory) -> Vec<ClusterName> {
    let mut pinned = Vec::new();
    let PlacementContext { input, previous, revisions, requeue, .. } = context;
    let Some(spill_after) = context.spill_after() else {
        forget(memory);
        return pinned;
    };
    memory.room.retain(|cluster, _| input.fleet.contains_key(cluster));
    memory.cramped.retain(|cluster, _| previous.shares.contains_key(cluster));
    for (cluster, &share) in previous.shares.iter() {
        let Some(copy) = revisions.copy_in_sync(cluster, share) else { continue };
        let ready = copy.ready_replicas();
        // If only a surge pod finds no node, the share itself still fits.
        if copy.reason() == Some(AgentReason::Unschedulable)
            && ready < copy.scaled_to().unwrap_or(share.replicas)
        {
            let since = *memory.cramped.entry(cluster.clone()).or_insert(input.now);
            match requeue.is_due(spill_after.after(since)) {
                true if context.is_pinned() => pinned.push(cluster.clone()),
                true => _ = memory.room.insert(cluster.clone(), ready),
                false => {}
            }
            continue;
        }
        memory.cramped.remove(cluster);
        // The cluster gained nodes before its excess replicas had moved away.
        if memory.room.get(cluster).is_some_and(|&capacity| ready > capacity) && ready >= share.replicas {
            memory.room.remove(cluster);
        }
    }
    retry_full_clusters(context, spill_after, memory);
    pinned
}

fn retry_full_clusters(context: &PlacementContext, spill_after: HumanDuration, memory: &mut PlacementMemory) {
    let PlacementContext { input, previous, revisions, requeue, .. } = context;
    let PlacementMemory { cramped, room, retries, .. } = memory;
    if context.placement.prefer.is_none() || !context.fails_back() {
        return retries.clear();
    }
    // A try has succeeded once the cluster is Ready, and no later tier stands in for it.
    let last_tier = context.last_tier_in_use();
    retries.retain(|cluster, _| {
        let is_ready = |&share| {
            revisions.copy_in_sync(cluster, share).is_some_and(|copy| copy.health().phase == Phase::Done)
        };
        let is_unproven =
            context.tier_of(cluster) < last_tier || !previous.shares.get(cluster).is_none_or(is_ready);
        room.contains_key(cluster) || (is_unproven && input.fleet.contains_key(cluster))
    });

    let shortest_wait = spill_after.0.max(input.availability.lost_after);
    room.retain(|cluster, _| {
        if cramped.contains_key(cluster) {
            return true;
        }
        let retry = retries.entry(cluster.clone()).or_default();
        let wait = HumanDuration(shortest_wait * (1 << retry.tries.min(MAX_DOUBLINGS)));
        let is_due = requeue.is_due(*retry.at.get_or_insert(wait.after(input.now)));
        // Pending pods would hold up a rollout.
        let starts = is_due && !context.is_rolling_out && context.is_stable(cluster);
        if starts {
            (retry.tries, retry.at) = (retry.tries.saturating_add(1), None);
        }
        !starts
    });
}
