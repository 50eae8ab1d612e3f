//! Finds the clusters that cannot schedule their share of a split, so that the excess spills to the others.
//!
//! `PlacementMemory::cramped` holds since when each cluster has had unschedulable replicas. Once that has lasted for
//! `spillAfter`, `PlacementMemory::room` holds how many replicas the cluster has capacity for.

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::{AgentReason, ClusterName};

use super::context::PlacementContext;

pub(super) fn forget(memory: &mut PlacementMemory) {
    memory.cramped.clear();
    memory.room.clear();
}

/// Returns the clusters whose replicas would spill, if the app had no data.
pub(super) fn measure_capacity(context: &PlacementContext, memory: &mut PlacementMemory) -> Vec<ClusterName> {
    let mut pinned = Vec::new();
    let PlacementContext { input, previous, revisions, requeue, .. } = context;
    let Some(spill_after) = context.placement.split.as_ref().and_then(|split| split.spill_after) else {
        forget(memory);
        return pinned;
    };
    memory.room.retain(|cluster, _| input.fleet.contains_key(cluster));
    memory.cramped.retain(|cluster, _| previous.shares.contains_key(cluster));
    for (cluster, &share) in &previous.shares {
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
    pinned
}
