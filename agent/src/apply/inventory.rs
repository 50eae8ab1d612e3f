//! Keeps the inventory in an app's record up to date. `state/inventory.rs` decides what it names.

use std::collections::BTreeSet;

use flotilla_proto::{AppId, Cause};

use super::{
    context::AgentContext,
    errors::{api_failure, kind_failure},
    record_store::store_record,
};
use crate::{
    children::managed_fields::is_applied_by_agent,
    kinds::ChildKind,
    record::{AppRecord, Inventory},
    state::KindStatus,
};

/// Adds what is about to be applied, and removes what is known to be gone. It makes no call if nothing has changed.
pub async fn update_inventory(context: &impl AgentContext, app_id: &AppId) -> Result<(), Cause> {
    let (mut inventory, mut kinds_to_confirm, unsettled) = context.with_app(app_id, |app| {
        (
            app.grown_inventory(),
            app.kinds_to_confirm(),
            app.time_until_applies_settle(context.monotonic_now()),
        )
    });
    if let Some(delay) = unsettled.filter(|_| !kinds_to_confirm.is_empty()) {
        context.requeue_after(app_id, delay);
        kinds_to_confirm.clear();
    }
    let mut outcome = Ok(());
    for kind in kinds_to_confirm {
        match live_names(context, app_id, kind).await {
            Ok(names) => context.with_app(app_id, |app| app.shrink_inventory(&mut inventory, kind, &names)),
            Err(cause) => outcome = Err(cause),
        }
    }
    store_inventory(context, app_id, inventory).await.and(outcome)
}

/// Stores the record with this inventory, unless that is the one it has.
pub async fn store_inventory(
    context: &impl AgentContext,
    app_id: &AppId,
    inventory: Inventory,
) -> Result<(), Cause> {
    let record = context.with_app(app_id, |app| {
        // After a write whose outcome is unknown, the next reconcile reads the record first.
        let record = app.record.as_ref().filter(|_| app.unconfirmed_write.is_none())?;
        (*record.inventory != inventory).then(|| AppRecord { inventory: inventory.into(), ..record.clone() })
    });
    let Some(record) = record else { return Ok(()) };
    store_record(context, app_id, record).await.map_err(|error| api_failure("update the record", &error))
}

async fn live_names(
    context: &impl AgentContext,
    app_id: &AppId,
    kind: ChildKind,
) -> Result<BTreeSet<String>, Cause> {
    if context.with_app(app_id, |app| *app.kind_status(kind) == KindStatus::Missing) {
        return Ok(BTreeSet::new());
    }
    let listed = context.list_children(app_id, kind).await.map_err(|error| kind_failure(kind, &error))?;
    Ok(listed.into_iter().filter(is_applied_by_agent).filter_map(|metadata| metadata.name).collect())
}
