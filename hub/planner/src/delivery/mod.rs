//! Compares a decision with what the agents report, and makes the instructions that close the gap.

mod diff;
mod issuer;
mod tasks;
mod throttle;

use std::time::Duration;

pub(crate) use diff::diff;
use flotilla_proto::Intent;
pub(crate) use issuer::{Issuer, SyncState, SyncStates};
pub(crate) use throttle::throttle;

use crate::{
    decision::NextDecision,
    model::{AppPlan, RemovalEvent},
};

/// The pause between two slices of rendering. Another app's change takes several API calls in a row, and must not wait
/// behind a slice for each.
pub const SLICE_PAUSE: Duration = Duration::from_millis(25);

/// Finishes the removals that the agents have confirmed.
pub(crate) fn confirm_removals(next: &mut NextDecision, sync_states: &SyncStates) {
    let is_confirmed = |cluster: &&_| {
        sync_states.get(cluster) == Some(&SyncState::InSync)
            && next.context.input.live_copy(cluster).is_some_and(|copy| copy.has_completed(Intent::Remove))
    };
    for cluster in next.assignments.removing().filter(is_confirmed).cloned().collect::<Vec<_>>() {
        next.assignments.step_removal(&cluster, RemovalEvent::Confirmed);
    }
}

pub(crate) fn add_instructions(sync_states: SyncStates, can_send_more: bool, plan: &mut AppPlan) {
    for (cluster, state) in sync_states {
        if let SyncState::Send(instruction) = state {
            plan.instructions.push((cluster, instruction));
        }
    }
    if can_send_more {
        plan.requeue_after = Some(SLICE_PAUSE);
    }
}

/// Finds the instructions that change a copy's singleton cron jobs or its autoscaler's upper bound, and nothing else.
pub(crate) fn mark_same_pods(next: &NextDecision, plan: &mut AppPlan) {
    let has_same_pods = |cluster| {
        let share = next.assignments.shares.get(cluster);
        share.is_some_and(|&share| next.revisions.copy_with_children(cluster, share).is_some())
    };
    if next.revisions.all().any(|revision| revision.has_singletons || revision.spec.autoscaling.is_some()) {
        let clusters = plan.instructions.iter().map(|(cluster, _)| cluster);
        plan.same_pods = clusters.filter(|cluster| has_same_pods(*cluster)).cloned().collect();
    }
}
