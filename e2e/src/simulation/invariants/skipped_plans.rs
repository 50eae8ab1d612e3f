//! Checks that the hub loses nothing when it only counts a report: a full plan would have done nothing more.

use flotilla_hub::state::{LeaderState, Now};
use flotilla_planner::{AppPlan, DeferrableWrite, StatusPriority};
use flotilla_proto::AppId;

/// Runs `record`, which records one report on an app, between two full plans.
pub fn check_skipped_plan<T>(
    state: &mut LeaderState,
    app: &AppId,
    now: Now,
    record: impl FnOnce(&mut LeaderState) -> T,
) -> T {
    // Exception: something other than a report, such as an edit or a timer, has made a reconcile due.
    let was_current =
        state.plan_skipped_app(app, now).is_some_and(|plan| plan.awaited.is_some() && can_wait(&plan));
    let outcome = record(state);
    if was_current && let Some(plan) = state.plan_skipped_app(app, now) {
        assert!(can_wait(&plan), "the hub only counted a report on {app}, and a full plan gives {plan:?}");
    }
    outcome
}

/// Returns whether the plan decides nothing, sends nothing, and leaves the app as Ready and as stalled as it is.
fn can_wait(plan: &AppPlan) -> bool {
    let is_outcome = |write: &DeferrableWrite| matches!(write, DeferrableWrite::UpdateStatus(update) if update.priority <= StatusPriority::Outcome);
    plan.required_writes.is_empty()
        && plan.instructions.is_empty()
        && !plan.deferrable_writes.iter().any(is_outcome)
}
