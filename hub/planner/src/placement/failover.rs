//! Finds the clusters that an app is due to fail over from, or to fail back to.
//!
//! Only an unreachable cluster causes a failover. An app that fails on a reachable cluster would fail on the next too.

use std::collections::BTreeSet;

use flotilla_crds::{Failover, decision::PlacementMemory};
use flotilla_proto::ClusterName;

use super::context::PlacementContext;
use crate::model::{MemberState, ReconcileInput, RequeueAt};

#[derive(Default)]
pub(super) struct DueFailovers {
    /// Clusters that have been unreachable for `failover.after`.
    pub from: BTreeSet<ClusterName>,
    /// Clusters that the app failed over from, and that have since been stable for long enough.
    pub back_to: BTreeSet<ClusterName>,
    /// Whether one of the app's clusters is unreachable, for however long.
    pub has_unreachable_cluster: bool,
    /// Whether that is part of an outage of most of the fleet, during which nothing fails over.
    pub is_paused: bool,
}

/// Forgets earlier failovers from clusters that the app can no longer return to. A rebalance also forgets those from
/// clusters that are available again.
pub(super) fn forget_finished(context: &PlacementContext, memory: &mut PlacementMemory, is_rebalance: bool) {
    memory.displaced.retain(|cluster| {
        context.placement.failover.is_some()
            && context.may_keep_copy(cluster)
            && context.input.member(cluster).is_some_and(|member| !(is_rebalance && member.is_available()))
    });
}

/// Returns whether an unreachable cluster has been so for `failover.after`.
pub(crate) fn is_due(
    input: &ReconcileInput,
    failover: &Failover,
    member: &MemberState,
    requeue: &RequeueAt,
) -> bool {
    // After an outage, every cluster gets the full time to reconnect.
    let since = input.availability.mostly_connected_since;
    since.is_some_and(|since| requeue.is_due(failover.after.after(since.max(member.history.since))))
}

pub(super) fn due(context: &PlacementContext, memory: &PlacementMemory) -> DueFailovers {
    let PlacementContext { input, previous, requeue, .. } = context;
    let mut due = DueFailovers::default();
    let Some(failover) = &context.placement.failover else { return due };

    // A leaving cluster matters only if the placement could still choose it again.
    let is_leaving_for_good = |cluster: &ClusterName| {
        previous.is_leaving(cluster) && (context.evicts(cluster) || memory.displaced.contains(cluster))
    };
    for cluster in previous.shares.keys().filter(|cluster| !is_leaving_for_good(cluster)) {
        let Some(member) = input.member(cluster).filter(|member| member.connection.is_unreachable()) else {
            continue;
        };
        due.has_unreachable_cluster = true;
        due.is_paused = input.availability.is_outage;
        if is_due(input, failover, member, requeue) {
            due.from.insert(cluster.clone());
        }
    }

    if context.fails_back() {
        due.back_to = memory.displaced.iter().filter(|cluster| context.is_stable(cluster)).cloned().collect();
    }
    due
}
