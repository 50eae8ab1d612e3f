//! Deletes children, or lets them go. They are found by label and read live, never taken from a cache.
//! An object that only copied their labels is not one of them.

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause, label};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    core::ObjectMeta,
};
use serde_json::json;
use tracing::info;

use super::{children_api, failed};
use crate::{
    agent::Agent,
    child::{CONTENT_ANNOTATION, ChildId},
    ownership::is_our_entry,
    terms::KEPT_ANNOTATION,
};

/// Deletes or releases all children, dependents first. True once a live list finds none.
pub(super) async fn clear(agent: &Agent, app: &AppId, keep_running: bool) -> Result<bool, Cause> {
    let params = ListParams::default().labels(&format!(
        "{}={},{}={}",
        label::APP,
        app.name,
        label::FLEET,
        agent.fleet
    ));
    let mut found_none = true;
    for kind in agent.kinds().rev() {
        let listed = api::call(children_api(agent, app, kind).list_metadata(&params)).await;
        let listed = api::found(listed).map_err(|error| failed("list the children", &error))?;
        for object in
            listed.into_iter().flatten().filter(|object| object.managed_fields().iter().any(is_our_entry))
        {
            found_none = false;
            let child = ChildId { kind, name: object.name_any() };
            if keep_running {
                release(agent, app, &child, object.metadata).await?;
            } else if object.metadata.deletion_timestamp.is_none() {
                delete(agent, app, &child, object.metadata.uid).await?;
            }
        }
    }
    Ok(found_none)
}

pub(super) async fn delete(
    agent: &Agent,
    app: &AppId,
    child: &ChildId,
    uid: Option<String>,
) -> Result<(), Cause> {
    let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    let deleted = api::call(children_api(agent, app, child.kind).delete(&child.name, &params)).await;
    api::found(deleted).map_err(|error| failed(&format!("delete {child}"), &error))?;
    info!(%app, %child, "deleted a child");
    Ok(())
}

/// The pod template keeps its labels, so no pod restarts.
async fn release(agent: &Agent, app: &AppId, child: &ChildId, metadata: ObjectMeta) -> Result<(), Cause> {
    let mut others: Vec<_> =
        metadata.managed_fields.into_iter().flatten().filter(|entry| !is_our_entry(entry)).collect();
    if others.is_empty() {
        // The API server reads an empty list as "no change", and one empty entry as "none".
        others.push(Default::default());
    }
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "labels": {label::APP: null, label::FLEET: null, label::MANAGED_BY: null},
        "annotations": {CONTENT_ANNOTATION: null, KEPT_ANNOTATION: null},
        "managedFields": others,
    }}));
    let released =
        api::call(children_api(agent, app, child.kind).patch(&child.name, &PatchParams::default(), &patch))
            .await;
    api::found(released).map_err(|error| failed(&format!("release {child}"), &error))?;
    info!(%app, %child, "released a child");
    Ok(())
}
