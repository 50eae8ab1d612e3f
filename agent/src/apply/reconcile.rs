//! One reconcile of one app: record what the hub has asked for, and then make the member match the record.

use std::time::Duration;

use flotilla_daemon::{api, work_queue::Requeue};
use flotilla_proto::{AgentReason, AppId, Cause, Instruction, Refusal, annotation::HOLD_UNTIL};
use tracing::{debug, info, warn};

use super::{
    budgets::check_budgets,
    context::AgentContext,
    errors::{Interruption, api_failure},
    hooks::{advance_hooks, follow_hooks},
    record_store,
    remove::remove_app,
    sync::{SyncOutcome, sync_children},
};
use crate::state::InstructionOutcome;

const REQUEUE_NOW: Requeue = Requeue::After(Duration::ZERO);

/// Reconciles one app, and returns when to do so again.
pub async fn reconcile(context: &impl AgentContext, app_id: &AppId) -> Requeue {
    // Each reconcile verifies the record anew, unless it only retries a write that the API server has refused.
    context.with_app(app_id, |app| {
        let retries_refused_write =
            app.failure.as_ref().is_some_and(|cause| cause.reason != AgentReason::ApiError);
        app.is_record_verified &= retries_refused_write;
    });

    // If the instruction cannot be recorded, the app is still repaired from its previous record.
    let recording = record_pending_instruction(context, app_id).await;
    let (requeue, failure) = match carry_out_record(context, app_id).await {
        Ok(requeue) => (requeue, None),
        Err(Interruption::RecordChanged) => (REQUEUE_NOW, None),
        Err(Interruption::Failed(cause)) => (Requeue::WithBackoff, Some(cause)),
    };
    queue_report(context, app_id, failure);
    if recording.is_ok() { requeue } else { Requeue::WithBackoff }
}

/// Records, drops or refuses the pending instruction. After an error, it stays pending.
async fn record_pending_instruction(context: &impl AgentContext, app_id: &AppId) -> kube::Result<()> {
    let instruction = context.with_app(app_id, |app| app.pending_instruction.clone());
    let outcome = try_to_record(context, app_id, instruction.as_ref()).await;
    let refusal_cause = match &outcome {
        Ok(refusal_cause) => refusal_cause.clone(),
        Err(error) => Some(api_failure("record the instruction", error)),
    };
    if let Some(cause) = &refusal_cause {
        warn!(app = %app_id, error = cause.message, "cannot record an instruction");
    }
    context.with_app(app_id, |app| {
        // A later instruction may have arrived in the meantime, and must stay pending.
        if let Some(instruction) = &instruction
            && app.pending_instruction.as_ref() == Some(instruction)
        {
            app.refusal = refusal_cause.map(|cause| Refusal { stamp: instruction.stamp, cause });
            if outcome.is_ok() {
                app.pending_instruction = None;
            }
        }
    });
    outcome.map(drop)
}

/// Returns the cause if the agent refuses the instruction.
async fn try_to_record(
    context: &impl AgentContext,
    app_id: &AppId,
    instruction: Option<&Instruction>,
) -> kube::Result<Option<Cause>> {
    if context.with_app(app_id, |app| app.unconfirmed_write.is_some()) {
        record_store::reload_record(context, app_id).await?;
    }
    let Some(instruction) = instruction else { return Ok(None) };
    let stamp = instruction.stamp;
    match context
        .with_app(app_id, |app| app.evaluate(instruction, context.fleet(), |kind| context.supports(kind)))
    {
        InstructionOutcome::Record(mut record) => {
            record.note_tasks(|| context.wall_clock_now());
            info!(app = %app_id, %stamp, action = ?instruction.action, "recording an instruction");
            record_store::store_record(context, app_id, *record).await?;
        }
        InstructionOutcome::StampMismatch => {
            info!(app = %app_id, %stamp, "dropped an instruction, because the slot holds another stamp");
        }
        InstructionOutcome::Refuse(cause) => return Ok(Some(cause)),
    }
    Ok(None)
}

async fn carry_out_record(context: &impl AgentContext, app_id: &AppId) -> Result<Requeue, Interruption> {
    if context.with_state(|state| !state.is_synced() || state.is_standing_by()) {
        return Ok(Requeue::No);
    }
    if context.with_app(app_id, |app| app.record.is_none()) {
        // Children without a record are never deleted. Another agent may have recorded the app, so look for that.
        if context.with_app(app_id, |app| app.has_deletable_children()) {
            record_store::verify_record(context, app_id).await?;
        }
        return Ok(Requeue::No);
    }

    if let Some(text) = context.with_app(app_id, |app| app.malformed_hold()) {
        warn!(app = %app_id, text, "{HOLD_UNTIL} holds nothing, because it is not a time such as 2027-01-05T12:00:00Z");
    }
    let hold_left = context.with_app(app_id, |app| app.refresh_hold(context.wall_clock_now()));
    follow_hooks(context, app_id, hold_left.is_some()).await?;
    if let Some(hold_left) = hold_left {
        context.requeue_after(app_id, hold_left);
        return Ok(diagnose_unready_pods(context, app_id).await);
    }

    let removal = context
        .with_app(app_id, |app| app.record.as_ref().filter(|record| record.child_set.is_none()).cloned());
    if let Some(record) = removal {
        return remove_app(context, app_id, record).await;
    }
    let slot = context.with_app(app_id, |app| app.slot());
    let syncing = sync_children(context, app_id).await;
    // A hook may be part of the fix for a copy that cannot be synced, so a failure does not hold it up.
    if context.with_app(app_id, |app| app.slot()) == slot {
        advance_hooks(context, app_id).await?;
    }
    match syncing? {
        SyncOutcome::MoreWritesMayBeDue => Ok(REQUEUE_NOW),
        SyncOutcome::Settled => {
            check_budgets(context, app_id).await;
            Ok(diagnose_unready_pods(context, app_id).await)
        }
    }
}

/// Reads the pods of an app that is not ready, if that is due. Returns when it is due next.
async fn diagnose_unready_pods(context: &impl AgentContext, app_id: &AppId) -> Requeue {
    let next_read = || context.with_app(app_id, |app| app.schedule_pod_read(context.monotonic_now()));
    if let Some(read) = next_read().filter(|read| read.delay.is_zero()) {
        let cause = context.diagnose_pods(app_id, &read.pods).await.unwrap_or_else(|error| {
            debug!(app = %app_id, error = api::error_message(&error), "cannot read the pods");
            None
        });
        context.with_app(app_id, |app| app.set_pod_cause(&read.workload, cause, context.monotonic_now()));
    }
    next_read().map_or(Requeue::No, |read| Requeue::After(read.delay))
}

/// Stores how the reconcile ended, and marks the app's report and checks as due. A failure is logged only when it changes.
fn queue_report(context: &impl AgentContext, app_id: &AppId, failure: Option<Cause>) {
    let previous_failure = context.with_state(|state| {
        state.queue_report(app_id);
        state.queue_checks(app_id);
        let app = state.app(app_id);
        app.track_readiness(|| context.monotonic_now());
        std::mem::replace(&mut app.failure, failure.clone())
    });
    if failure != previous_failure
        && let Some(Cause { reason, message, .. }) = failure
    {
        warn!(app = %app_id, %reason, error = message, "cannot reconcile an app; trying again");
    }
}
