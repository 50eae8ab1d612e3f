//! Reads what may still use an app's old ConfigMap and Secret copies.

use flotilla_daemon::api;
use flotilla_proto::{AppId, label};
use k8s_openapi::{api::apps::v1::ReplicaSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams},
    core::Selector,
};
use serde_json::{Value, json};

use super::children_api;
use crate::{agent::Agent, child::ChildId};

/// The children come first. A ReplicaSet that is made after they were read is then for a template that was seen.
pub(super) async fn with_children(
    agent: &Agent,
    app: &AppId,
    children: &[ChildId],
) -> kube::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for child in children {
        let live = api::call(children_api(agent, app, child.kind).get_opt(&child.name)).await?;
        objects.extend(live.map(|object| json!(object)));
    }
    // An adopted Deployment keeps its own selector.
    let selector = objects.iter().find(|object| object["kind"] == "Deployment").and_then(|deployment| {
        let selector: LabelSelector = serde_json::from_value(deployment["spec"]["selector"].clone()).ok()?;
        Selector::try_from(selector).ok()
    });
    let params = match selector {
        Some(selector) => ListParams::default().labels_from(&selector),
        None => ListParams::default().labels(&format!("{}={}", label::APP, app.name)),
    };
    let resource = ApiResource::erase::<ReplicaSet>(&());
    let replica_sets = Api::<DynamicObject>::namespaced_with(agent.client.clone(), &app.namespace, &resource);
    for replica_set in api::call(replica_sets.list(&params)).await? {
        let mut object = json!(replica_set);
        // The items of a list come without their kind.
        object["kind"] = json!(resource.kind);
        objects.push(object);
    }
    Ok(objects)
}
