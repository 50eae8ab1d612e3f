//! Limits the bytes of one app's instructions that are in flight, because the hub keeps each in memory until it is read.

use flotilla_proto::{Action, ClusterName};

use super::issuer::{Issuer, SyncState, SyncStates};
use crate::{
    decision::{AppContext, DesiredSlot, NextDecision},
    model::Holds,
};

const MAX_BYTES_IN_FLIGHT: usize = 32 * 1024 * 1024;

/// Lets as many instructions go as fit, and queues the rest until the agents' answers cause another reconcile.
///
/// Children that the cache did not keep are rendered again here. Returns true if more would have fitted, but the
/// allowance for rendering is spent.
pub(crate) fn throttle(next: &mut NextDecision, sync_states: &mut SyncStates) -> bool {
    let AppContext { input, render_cache, .. } = next.context;
    let (issuer, holds) = (Issuer::for_decision(input.id, &next.decision), Holds::of(&next.decision));
    let bytes = |cluster: &ClusterName| {
        next.desired.get(cluster).and_then(DesiredSlot::rendered).map_or(0, |rendered| rendered.bytes)
    };
    let render_instruction = |cluster: &ClusterName| {
        let children = next.revisions.children(cluster, *next.assignments.shares.get(cluster)?)?.ok()?;
        Some(issuer.instruction(Action::Run(children), holds.in_spec(cluster), input.live_copy(cluster)?))
    };

    let unanswered = sync_states.iter().filter(|(cluster, state)| {
        **state == SyncState::InFlight && input.live_copy(cluster).is_some_and(|copy| copy.refusal.is_none())
    });
    let mut bytes_in_flight: usize = unanswered.map(|(cluster, _)| bytes(cluster)).sum();
    let mut can_send_more = false;
    for (cluster, state) in sync_states.iter_mut() {
        let needs_rendering = match state {
            SyncState::Send(instruction) if matches!(instruction.action, Action::Run(_)) => false,
            SyncState::Queued => true,
            _ => continue,
        };
        if bytes_in_flight >= MAX_BYTES_IN_FLIGHT {
            *state = SyncState::Queued;
        } else if needs_rendering && render_cache.is_allowance_spent() {
            can_send_more = true;
        } else {
            if needs_rendering && let Some(instruction) = render_instruction(cluster) {
                *state = SyncState::Send(instruction);
            }
            bytes_in_flight += bytes(cluster);
        }
    }

    // A cluster's rollout deadline does not run while its instruction is queued.
    next.rollout.unready.retain_mut(|(_, clusters)| {
        clusters.retain(|cluster| sync_states.get(cluster) != Some(&SyncState::Queued));
        !clusters.is_empty()
    });
    can_send_more
}
