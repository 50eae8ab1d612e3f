//! Brings the children of a running app in sync with its record: writes those that differ, and prunes obsolete ones.

use std::time::Duration;

use flotilla_proto::{AgentReason, AppId, Cause};

use super::{
    context::AgentContext,
    errors::Interruption,
    inventory::update_inventory,
    prune::{delete_child, prune_children, prune_unreferenced_config},
    record_store::verify_record,
};
use crate::{
    children::ChildId,
    kinds::ApplyOrder,
    state::{PendingWrite, WriteScope},
};

/// How often an optional child is tried again, while the member does not serve its version.
const UNSERVED_RETRY_DELAY: Duration = Duration::from_secs(20);

pub enum SyncOutcome {
    /// One write can make another due. For example, a new Deployment must then hand its count to an autoscaler.
    MoreWritesMayBeDue,
    /// Nothing more is to be written until the next watch event.
    Settled,
}

pub async fn sync_children(context: &impl AgentContext, app_id: &AppId) -> Result<SyncOutcome, Interruption> {
    // Another cluster may be waiting for a CronJob to stop here. A failure of these two steps holds up nothing else.
    let first_to_prune = context.with_app(app_id, |app| app.children_to_prune_first());
    let pruning = prune_children(context, app_id, first_to_prune).await;
    if matches!(pruning, Err(Interruption::RecordChanged)) {
        return Err(Interruption::RecordChanged);
    }
    if context.with_app(app_id, |app| app.waits_for_list()) {
        return pruning.map(|()| SyncOutcome::Settled);
    }
    let recording = update_inventory(context, app_id).await;
    let outcome = write_and_prune(context, app_id).await?;
    pruning?;
    recording?;
    Ok(outcome)
}

async fn write_and_prune(context: &impl AgentContext, app_id: &AppId) -> Result<SyncOutcome, Interruption> {
    let write_outcome = write_due(context, app_id, WriteScope::ChildSet).await?;
    // This comes even after a failed write, which may have failed because obsolete config has filled a quota.
    prune_unreferenced_config(context, app_id).await?;
    let has_written = write_outcome?;
    prune_children(context, app_id, context.with_app(app_id, |app| app.prunable_children())).await?;
    Ok(outcome_of_writes(context, app_id, has_written))
}

/// Writes the objects that only the hooks need, as children are written.
pub async fn write_prepared(context: &impl AgentContext, app_id: &AppId) -> Result<(), Interruption> {
    if context.with_app(app_id, |app| app.prepared().is_empty()) {
        return Ok(());
    }
    let has_written = write_due(context, app_id, WriteScope::Prepared).await??;
    if matches!(outcome_of_writes(context, app_id, has_written), SyncOutcome::MoreWritesMayBeDue) {
        context.requeue_after(app_id, Duration::ZERO);
    }
    Ok(())
}

fn outcome_of_writes(context: &impl AgentContext, app_id: &AppId, has_written: bool) -> SyncOutcome {
    // After a deletion the responses to the writes were not stored, so their watch events must come first.
    if !has_written || context.with_app(app_id, |app| app.saw_deletion_during_writes) {
        return SyncOutcome::Settled;
    }
    SyncOutcome::MoreWritesMayBeDue
}

/// Makes the writes that are due. The outer error says that they could not begin, or that the record has changed.
/// The inner result is the first failure of a write, or else whether any was due.
async fn write_due(
    context: &impl AgentContext,
    app_id: &AppId,
    scope: WriteScope,
) -> Result<Result<bool, Cause>, Interruption> {
    let (slot, writes) = context.with_app(app_id, |app| {
        app.unserved.retain(|_, (_, retry_at)| context.monotonic_now() < *retry_at);
        let mut writes = app.begin_writes_in(scope);
        // A child whose kind cannot be used holds up the same writes as one that fails, but no repair.
        let last_allowed =
            app.first_blocked_order(scope).map_or(ApplyOrder::Dependents, last_allowed_after_failure);
        writes.retain(|write| write.is_repair || write.child_id.kind.row().order <= last_allowed);
        (app.slot(), writes)
    });
    let mut write_outcome = Ok(());
    if !writes.is_empty() {
        rate_limit_repairs(context, app_id, scope, &writes)?;
        verify_record(context, app_id).await?;
        context.ensure_namespace(&app_id.namespace).await?;
        write_outcome = write_children(context, app_id, &writes).await;
        if context.with_app(app_id, |app| app.slot()) != slot {
            return Err(Interruption::RecordChanged);
        }
    }
    let next_try = context.with_app(app_id, |app| app.unserved.values().map(|(_, retry_at)| *retry_at).min());
    if let Some(retry_at) = next_try {
        context.requeue_after(app_id, retry_at.saturating_duration_since(context.monotonic_now()));
    }
    Ok(write_outcome.map(|()| !writes.is_empty()))
}

/// Fails with `Fight` if all the writes are repairs, and the app has needed too many of those lately.
fn rate_limit_repairs(
    context: &impl AgentContext,
    app_id: &AppId,
    scope: WriteScope,
    writes: &[PendingWrite],
) -> Result<(), Cause> {
    if let Some(first) = writes.first()
        && writes.iter().all(|write| write.is_repair)
        && let Err(delay) =
            context.with_app(app_id, |app| app.try_acquire_repair(scope, context.monotonic_now()))
    {
        context.requeue_after(app_id, delay);
        let last_edit = first.observed.as_ref().and_then(|observed| observed.last_edit.as_deref());
        let last_edit = last_edit.unwrap_or("it or a field was deleted");
        return Err(Cause::new(
            AgentReason::Fight,
            format!("{} keeps being undone; last, {last_edit}", first.child_id),
        ));
    }
    Ok(())
}

/// Writes the children in order, and returns the first failure. After a failure it goes on with the children that do
/// not depend on the failed one, as [`ApplyOrder`] describes. It stops if the record changes.
async fn write_children(
    context: &impl AgentContext,
    app_id: &AppId,
    writes: &[PendingWrite],
) -> Result<(), Cause> {
    let current_slot = || context.with_app(app_id, |app| app.slot());
    let slot = current_slot();
    let mut children = context.with_app(app_id, |app| app.decode_children(app_id, context.fleet()))?;
    let mut first_failure = None;
    let mut last_allowed = ApplyOrder::Dependents;
    for write in writes {
        let row = write.child_id.kind.row();
        if row.order > last_allowed || current_slot() != slot {
            break;
        }
        let Some(child) = children.extract_if(.., |child| child.id == write.child_id).next() else {
            continue;
        };
        let node_ports = (row.node_ports)(&child.object);
        for (holder_id, holder) in context.with_app(app_id, |app| app.obsolete_children_holding(&node_ports))
        {
            delete_child(context, app_id, &holder_id, holder.uid).await?;
        }
        // How the dependents must select an adopted workload's pods is known only once it has been written.
        if child.may_adopt && row.adoption.may_keep_template && write.observed.is_none() {
            last_allowed = ApplyOrder::Workloads;
        }
        let outcome = context.write_child(app_id, child, write).await;
        if let Some(cause) =
            outcome.err().and_then(|cause| note_failure(context, app_id, &write.child_id, cause))
        {
            // Such an object still serves as it is. A rollback must not wait for a claim that has grown to shrink again.
            let is_usable = cause.reason == AgentReason::ImmutableField && write.observed.is_some();
            first_failure.get_or_insert(cause);
            if is_usable {
                continue;
            }
            if row.order == ApplyOrder::PodDependencies {
                break;
            }
            last_allowed = last_allowed.min(last_allowed_after_failure(row.order));
        }
    }
    first_failure.map_or(Ok(()), Err)
}

fn last_allowed_after_failure(failed: ApplyOrder) -> ApplyOrder {
    if failed == ApplyOrder::Services { ApplyOrder::Workloads } else { failed }
}

/// Notes what a failed write means for later reconciles. Returns `None` if the child is skipped instead.
fn note_failure(
    context: &impl AgentContext,
    app_id: &AppId,
    child_id: &ChildId,
    cause: Cause,
) -> Option<Cause> {
    let now = context.monotonic_now();
    context.with_app(app_id, |app| {
        if cause.reason == AgentReason::KindMissing && app.is_optional(child_id) {
            app.unserved.insert(child_id.clone(), (cause, now + UNSERVED_RETRY_DELAY));
            return None;
        }
        if cause.reason == AgentReason::ApiError && !child_id.kind.is_base() {
            app.note_unanswered_apply(now);
        }
        Some(cause)
    })
}
