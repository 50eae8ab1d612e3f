//! Says how much routine progress a plan waits for. Until then, reports change only counts and rows of the status.
//!
//! It is always safe to answer `None`, which makes every report cause a reconcile. The simulation checks each other
//! answer against a full plan.

use flotilla_crds::decision::CronJobMemory;

use crate::{
    decision::NextDecision,
    delivery::{SyncState, SyncStates},
    model::{AppPlan, Progress, RequiredWrite},
};

/// Returns the value for `AppPlan::awaited`. `progressing` is how many clusters the status shows as Progressing.
pub(crate) fn progress(
    next: &NextDecision,
    sync_states: &SyncStates,
    progressing: usize,
) -> Option<Progress> {
    let decision = &next.decision;
    let follows_each_report = !next.placement.is_settled
        || next.context.input.tombstone.is_some()
        || !decision.unknown.is_empty()
        || !decision.holds.is_empty()
        || decision.dns.is_some()
        || decision.cron_jobs != CronJobMemory::default()
        || !next.cron_jobs.rows.is_empty()
        || next.check_run.is_some();
    // Any other state is that of an instruction which waits for an answer from its own cluster, or from another.
    let is_all_sent = sync_states
        .values()
        .all(|state| matches!(state, SyncState::InSync | SyncState::InFlight | SyncState::Send(_)));
    let for_rollout = next.rollout.awaited_clusters.filter(|_| is_all_sent && !follows_each_report)?;

    let fewest = [for_rollout, progressing].into_iter().filter(|&count| count > 0).min();
    Some(Progress {
        answers: sync_states.values().filter(|state| **state != SyncState::InSync).count(),
        ready: fewest.unwrap_or(usize::MAX),
    })
}

/// Asks for another reconcile after a decision that sends nothing, since no agent's answer will cause one.
///
/// Each step of a decision runs once, so an earlier step may have yet to act on what a later one decided. For example, the
/// placement keeps a cluster until its hook's outcome is recorded, which the rollout does afterwards.
pub(crate) fn follow_unanswered_decision(next: &NextDecision, plan: &AppPlan) {
    let is_decision = |write| matches!(write, &RequiredWrite::CommitDecision { .. });
    if plan.instructions.is_empty() && plan.required_writes.iter().any(is_decision) {
        next.requeue.schedule_soon();
    }
}
