//! Carries out a Remove, which deletes an app's children, or a Release, which leaves them running without Flotilla.

use flotilla_daemon::{api, work_queue::Requeue};
use flotilla_proto::{AppId, Cause, Intent};
use kube::core::ObjectMeta;
use tracing::info;

use super::{
    adoption::release_mark,
    context::AgentContext,
    errors::{Interruption, api_failure, kind_failure},
    hooks::{JobRemoval, remove_hook_jobs},
    inventory::{store_inventory, update_inventory},
    prune::{delete_child, release_child},
    record_store::{self, RecordStatus},
};
use crate::{
    children::{ChildId, managed_fields::is_applied_by_agent},
    kinds::{ChildKind, Pruning},
    record::{AppRecord, Inventory},
    state::KindStatus,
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
    let unsettled = context.with_app(app_id, |app| app.time_until_applies_settle(context.monotonic_now()));

    // An apply that timed out may create a child after the removal has finished. The removal then starts again.
    if let Some(retention_left) = record.retention_left(context.wall_clock_now())
        && !context.with_app(app_id, |app| app.has_deletable_children())
    {
        if let Some(delay) = unsettled.filter(|_| !record.inventory.is_empty()) {
            return Ok(Requeue::After(delay));
        }
        store_inventory(context, app_id, Inventory::default()).await?;
        if !retention_left.is_zero() {
            return Ok(Requeue::After(retention_left));
        }
        record_store::delete_record(context, app_id).await.map_err(update_failure)?;
        return Ok(Requeue::No);
    }

    let intent = record.slot.intent;
    let jobs = if intent == Intent::Remove {
        remove_hook_jobs(context, app_id).await
    } else {
        Ok(JobRemoval::NoneLeft)
    };
    match jobs {
        Err(Interruption::RecordChanged) => return Err(Interruption::RecordChanged),
        // A running hook may need any of the children, but for a CronJob, which another cluster may be waiting for.
        Ok(JobRemoval::Waiting) => {
            if context.with_app(app_id, |app| !app.possible_cron_jobs().is_empty()) {
                remove_cron_jobs(context, app_id).await?;
            }
            return Ok(Requeue::No);
        }
        _ => {}
    }
    let found_no_children = remove_children(context, app_id, intent).await?;
    if !matches!(jobs?, JobRemoval::NoneLeft) || !found_no_children {
        return Ok(Requeue::WithBackoff);
    }
    info!(app = %app_id, "no child is left");
    let now = context.wall_clock_now();
    // The app's kinds stay watched for as long as an apply may still land.
    let inventory = if unsettled.is_some() { record.inventory } else { Box::default() };
    let ledger = record.ledger.filter(|_| intent == Intent::Release);
    let finished_record = AppRecord { finished_at: Some(now), inventory, ledger, ..record };
    let requeue = unsettled.or(finished_record.retention_left(now)).map_or(Requeue::No, Requeue::After);
    record_store::store_record(context, app_id, finished_record).await.map_err(update_failure)?;
    Ok(requeue)
}

/// Deletes the app's CronJobs, and takes them out of the inventory once they are gone, so that the hub is told.
async fn remove_cron_jobs(context: &impl AgentContext, app_id: &AppId) -> Result<(), Cause> {
    remove_kind(context, app_id, ChildKind::CRON_JOB, Intent::Remove).await?;
    update_inventory(context, app_id).await
}

/// Deletes or releases all children: CronJobs first, and the rest in the reverse order of applying. Returns true only
/// if the API server listed none, so a removal is confirmed by the reconcile after the one that deletes.
async fn remove_children(context: &impl AgentContext, app_id: &AppId, intent: Intent) -> Result<bool, Cause> {
    let mut kinds = context.with_app(app_id, |app| app.kinds_with_objects());
    kinds.extend(ChildKind::base().filter(|&kind| context.supports(kind)));
    let mut kinds: Vec<_> = kinds.into_iter().rev().collect();
    kinds.sort_by_key(|kind| kind.row().pruning != Pruning::First);

    let mut found_no_children = true;
    let mut first_failure = None;
    for kind in kinds {
        match remove_kind(context, app_id, kind, intent).await {
            Ok(KindRemoval::NoneLeft) => {}
            Ok(KindRemoval::Unfinished) => found_no_children = false,
            Ok(KindRemoval::Superseded) => return Ok(false),
            Err(cause) if kind.is_base() => return Err(cause),
            // One broken kind does not keep the rest of the app running.
            Err(cause) => _ = first_failure.get_or_insert(cause),
        }
    }
    first_failure.map_or(Ok(found_no_children), Err)
}

enum KindRemoval {
    NoneLeft,
    Unfinished,
    /// The record has been replaced.
    Superseded,
}

async fn remove_kind(
    context: &impl AgentContext,
    app_id: &AppId,
    kind: ChildKind,
    intent: Intent,
) -> Result<KindRemoval, Cause> {
    let Some(mut children) = list_kind(context, app_id, kind).await? else {
        return Ok(KindRemoval::Unfinished);
    };
    // An object that has only copied the app's labels is not a child.
    children.retain(is_applied_by_agent);
    if children.is_empty() {
        return Ok(KindRemoval::NoneLeft);
    }
    // Another agent may have been told to run the app again, and have written these children since.
    let record_status = record_store::read_record_status(context, app_id)
        .await
        .map_err(|error| api_failure("read the record", &error))?;
    if record_status == RecordStatus::Superseded {
        return Ok(KindRemoval::Superseded);
    }
    for metadata in children {
        let child_id = ChildId { kind, name: metadata.name.clone().unwrap_or_default() };
        let is_kept = kind.is_kept(&metadata) || context.with_app(app_id, |app| app.must_keep(&child_id));
        if is_kept || intent == Intent::Release {
            // After a Release the objects are the user's, and any app may adopt them.
            let mark = (intent != Intent::Release).then(|| release_mark(app_id, context.fleet()));
            release_child(context, app_id, &child_id, metadata, mark).await?;
        } else if metadata.deletion_timestamp.is_none() {
            delete_child(context, app_id, &child_id, metadata.uid).await?;
        }
    }
    Ok(KindRemoval::Unfinished)
}

/// Returns `None` while the kind has yet to be found.
async fn list_kind(
    context: &impl AgentContext,
    app_id: &AppId,
    kind: ChildKind,
) -> Result<Option<Vec<ObjectMeta>>, Cause> {
    match context.with_app(app_id, |app| app.kind_status(kind).clone()) {
        KindStatus::Listing | KindStatus::Relisting => Ok(None),
        KindStatus::Missing => Ok(Some(Vec::new())),
        KindStatus::Unusable(cause) => Err(cause),
        KindStatus::Synced if kind.is_base() => {
            let listed = api::ignore_not_found(context.list_children(app_id, kind).await);
            Ok(Some(listed.map_err(|error| api_failure("list the children", &error))?.unwrap_or_default()))
        }
        // A 404 may mean only that this version is no longer served.
        KindStatus::Synced => {
            context.list_children(app_id, kind).await.map(Some).map_err(|error| kind_failure(kind, &error))
        }
    }
}
