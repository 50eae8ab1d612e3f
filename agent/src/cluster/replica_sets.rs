//! Reads the objects that may still refer to an app's obsolete ConfigMaps and Secrets.

use flotilla_daemon::api;
use flotilla_proto::{AppId, label};
use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams},
    core::Selector,
};
use serde_json::json;

use super::objects::LiveObject;
use crate::{
    agent::Agent,
    apply::{ConfigReferrers, ObjectApi},
    children::ChildId,
};

/// Reads the children, and then the ReplicaSets. In that order, a ReplicaSet that is created too late to be listed is
/// for a template that has been read.
pub async fn read_config_referrers(
    agent: &Agent,
    app_id: &AppId,
    child_ids: &[ChildId],
) -> kube::Result<ConfigReferrers> {
    let mut children = Vec::new();
    let mut workload_selector = None;
    for child_id in child_ids {
        let Some(live) = LiveObject::new(agent, app_id, child_id).get().await? else { continue };
        // An adopted Deployment keeps its selector, so its ReplicaSets may lack the app's label.
        if child_id.kind.is_workload() && workload_selector.is_none() {
            workload_selector = selector_of(&live);
        }
        children.push(json!(live));
    }
    let params = match workload_selector {
        Some(selector) => ListParams::default().labels_from(&selector),
        None => ListParams::default().labels(&format!("{}={}", label::APP, app_id.name)),
    };
    let resource = ApiResource::erase::<ReplicaSet>(&());
    let replica_sets =
        Api::<DynamicObject>::namespaced_with(agent.client.clone(), &app_id.namespace, &resource);
    let listed = api::call(replica_sets.list(&params)).await?;
    Ok(ConfigReferrers {
        children,
        replica_sets: listed.into_iter().map(|replica_set| json!(replica_set)).collect(),
    })
}

fn selector_of(workload: &DynamicObject) -> Option<Selector> {
    let selector: LabelSelector = serde_json::from_value(workload.data["spec"]["selector"].clone()).ok()?;
    Selector::try_from(selector).ok()
}
