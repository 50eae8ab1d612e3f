//! Takes the readings of one check or query. This runs in a queue of its own, so a slow Prometheus delays no repair.

use std::time::Duration;

use flotilla_daemon::work_queue::Requeue;

use super::context::AgentContext;
use crate::state::{CheckId, CheckStep};

/// Sends the query if it is due, and returns when to call again.
pub async fn measure(context: &impl AgentContext, CheckId { app_id, id }: &CheckId) -> Requeue {
    let now = context.monotonic_now();
    let step = context.with_state(|state| {
        let app = state.apps.get(app_id).filter(|_| !state.is_standing_by());
        app.map_or(CheckStep::Rest, |app| app.next_check_step(id, now))
    });
    let due = match step {
        CheckStep::Send(due) => due,
        CheckStep::Wait(delay) => return Requeue::After(delay),
        CheckStep::Rest => return Requeue::No,
    };
    let sample = context.query_prometheus(&due.query, due.time).await;
    let now = context.monotonic_now();
    context.with_state(|state| {
        state.app(app_id).record_answer(id, due, sample, now);
        state.queue_report(app_id);
    });
    Requeue::After(Duration::ZERO)
}
