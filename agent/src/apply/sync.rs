//! Brings the children of a running app in sync with its record: writes those that differ, and prunes obsolete ones.

use flotilla_proto::{AgentReason, AppId, Cause};

use super::{
    context::AgentContext,
    errors::Interruption,
    prune::{delete_child, prune_children, prune_unreferenced_config},
    record_store::verify_record,
};
use crate::{kinds::ApplyOrder, state::PendingWrite};

pub enum SyncOutcome {
    /// One write can make another due. For example, a new Deployment must then hand its count to an autoscaler.
    MoreWritesMayBeDue,
    /// Nothing more is to be written until the next watch event.
    Settled,
}

pub async fn sync_children(context: &impl AgentContext, app_id: &AppId) -> Result<SyncOutcome, Interruption> {
    let (slot, writes) = context.with_app(app_id, |app| (app.slot(), app.begin_writes()));
    let mut write_outcome = Ok(());
    if !writes.is_empty() {
        rate_limit_repairs(context, app_id, &writes)?;
        verify_record(context, app_id).await?;
        context.ensure_namespace(&app_id.namespace).await?;
        write_outcome = write_children(context, app_id, &writes).await;
        if context.with_app(app_id, |app| app.slot()) != slot {
            return Err(Interruption::RecordChanged);
        }
    }
    // This comes even after a failed write, which may have failed because obsolete config has filled a quota.
    prune_unreferenced_config(context, app_id).await?;
    write_outcome?;
    prune_children(context, app_id, context.with_app(app_id, |app| app.prunable_children())).await?;

    // After a deletion the responses to the writes were not stored, so their watch events must come first.
    if writes.is_empty() || context.with_app(app_id, |app| app.saw_deletion_during_writes) {
        return Ok(SyncOutcome::Settled);
    }
    Ok(SyncOutcome::MoreWritesMayBeDue)
}

/// Fails with `Fight` if all the writes are repairs, and the app has needed too many of those lately.
fn rate_limit_repairs(
    context: &impl AgentContext,
    app_id: &AppId,
    writes: &[PendingWrite],
) -> Result<(), Cause> {
    if let Some(first) = writes.first()
        && writes.iter().all(|write| write.is_repair)
        && let Err(delay) = context.with_app(app_id, |app| app.try_acquire_repair(context.monotonic_now()))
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
        if let Err(cause) = context.write_child(app_id, child, write).await {
            first_failure.get_or_insert(cause);
            match row.order {
                ApplyOrder::PodDependencies => break,
                ApplyOrder::Services | ApplyOrder::Workloads => last_allowed = ApplyOrder::Workloads,
                ApplyOrder::Dependents => {}
            }
        }
    }
    first_failure.map_or(Ok(()), Err)
}
