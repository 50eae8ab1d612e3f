//! Limits the bytes of one app's instructions that are in flight, because the hub keeps each in memory until it is read.

use flotilla_proto::{Action, ClusterName};

use super::{
    issuer::{Issuer, SyncState, SyncStates},
    tasks::{TaskSets, sendable_tasks},
};
use crate::{
    decision::{AppContext, DesiredSlot, NextDecision},
    model::Holds,
};

const MAX_BYTES_IN_FLIGHT: usize = 32 * 1024 * 1024;

/// Lets as many instructions go as fit, and queues the rest until the agents' answers cause another reconcile.
///
/// Tasks are rendered here, and so are children that the cache did not keep. Returns true if more would have fitted, but the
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
        **state == SyncState::InFlight
            && input.live_copy(cluster).is_some_and(|copy| copy.refusal().is_none())
    });
    let mut bytes_in_flight: usize = unanswered.map(|(cluster, _)| bytes(cluster)).sum();
    let mut can_send_more = false;
    let mut task_sets = TaskSets::default();
    for (cluster, state) in sync_states.iter_mut() {
        let tasks = sendable_tasks(next, cluster);
        let needs_rendering = match state {
            SyncState::Send(instruction) if matches!(instruction.action, Action::Run(_)) => false,
            SyncState::NeedsTasks(_) => tasks.is_some_and(|tasks| !task_sets.contains(tasks)),
            SyncState::Queued => true,
            _ => continue,
        };
        let due = std::mem::replace(state, SyncState::Queued);
        if bytes_in_flight >= MAX_BYTES_IN_FLIGHT {
            continue;
        }
        if needs_rendering && render_cache.is_allowance_spent() {
            can_send_more = true;
            continue;
        }
        let (instruction, tasks) = match due {
            SyncState::Send(instruction) => (Some(instruction), None),
            SyncState::NeedsTasks(instruction) => (Some(instruction), tasks),
            _ => (render_instruction(cluster), tasks),
        };
        let Some(mut instruction) = instruction else { continue };
        if let Some(tasks) = tasks {
            let Some(task_set) = task_sets.render(next, cluster, tasks) else { continue };
            bytes_in_flight += task_set.json.len();
            instruction.tasks = Some(task_set);
        }
        bytes_in_flight += bytes(cluster);
        *state = SyncState::Send(instruction);
    }

    // A cluster's rollout deadline does not run while its instruction is queued.
    next.rollout.unready.retain_mut(|(_, clusters)| {
        clusters.retain(|cluster| sync_states.get(cluster) != Some(&SyncState::Queued));
        !clusters.is_empty()
    });
    can_send_more
}
