//! Carries out a Remove, which deletes an app's children, or a Release, which leaves them running without Flotilla.

use flotilla_daemon::{api, work_queue::Requeue};
use flotilla_proto::{AppId, Cause, Intent};
use kube::core::ObjectMeta;
use tracing::info;

use super::{
    context::AgentContext,
    errors::{Interruption, api_failure},
    prune::delete_child,
    record_store::{self, RecordStatus},
};
use crate::{
    children::{ChildId, managed_fields::is_applied_by_agent},
    kinds::ChildKind,
    record::AppRecord,
};

/// Takes a removal one step further: removes the children, marks the record as finished once none is left, and
/// deletes the record when its retention has run out.
pub async fn remove_app(
    context: &impl AgentContext,
    app_id: &AppId,
    record: AppRecord,
) -> Result<Requeue, Interruption> {
    if context.with_app(app_id, |app| app.may_be_superseded()) {
        return Ok(Requeue::WithBackoff);
    }
    let update_failure = |error| api_failure("update the record", &error);

    // An apply that timed out may create a child after the removal has finished. The removal then starts again.
    if let Some(retention_left) = record.retention_left(context.wall_clock_now())
        && !context.with_app(app_id, |app| app.has_deletable_children())
    {
        if !retention_left.is_zero() {
            return Ok(Requeue::After(retention_left));
        }
        record_store::delete_record(context, app_id).await.map_err(update_failure)?;
        return Ok(Requeue::No);
    }

    let found_no_children = remove_children(context, app_id, record.slot.intent).await?;
    if !found_no_children {
        return Ok(Requeue::WithBackoff);
    }
    info!(app = %app_id, "no child is left");
    let now = context.wall_clock_now();
    let finished_record = AppRecord { finished_at: Some(now), ..record };
    let requeue = finished_record.retention_left(now).map_or(Requeue::No, Requeue::After);
    record_store::store_record(context, app_id, finished_record).await.map_err(update_failure)?;
    Ok(requeue)
}

/// Deletes or releases all children, in the reverse order of applying. Returns true only if the API server listed
/// none, so a removal is confirmed by the reconcile after the one that deletes.
async fn remove_children(context: &impl AgentContext, app_id: &AppId, intent: Intent) -> Result<bool, Cause> {
    let mut found_no_children = true;
    for kind in ChildKind::all().rev().filter(|&kind| context.supports(kind)) {
        let listed = api::ignore_not_found(context.list_children(app_id, kind).await)
            .map_err(|error| api_failure("list the children", &error))?;
        // An object that has only copied the app's labels is not a child.
        let children: Vec<_> = listed.into_iter().flatten().filter(is_applied_by_agent).collect();
        if children.is_empty() {
            continue;
        }
        found_no_children = false;
        // Another agent may have been told to run the app again, and have written these children since.
        let record_status = record_store::read_record_status(context, app_id)
            .await
            .map_err(|error| api_failure("read the record", &error))?;
        if record_status == RecordStatus::Superseded {
            break;
        }
        for metadata in children {
            let child_id = ChildId { kind, name: metadata.name.clone().unwrap_or_default() };
            if intent == Intent::Release {
                release_child(context, app_id, &child_id, metadata).await?;
            } else if metadata.deletion_timestamp.is_none() {
                delete_child(context, app_id, &child_id, metadata.uid).await?;
            }
        }
    }
    Ok(found_no_children)
}

async fn release_child(
    context: &impl AgentContext,
    app_id: &AppId,
    child_id: &ChildId,
    metadata: ObjectMeta,
) -> Result<(), Cause> {
    api::ignore_not_found(context.release_child(app_id, child_id, metadata).await)
        .map_err(|error| api_failure(&format!("release {child_id}"), &error))?;
    info!(app = %app_id, child = %child_id, "released a child");
    Ok(())
}
