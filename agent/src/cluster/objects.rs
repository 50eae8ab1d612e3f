//! The calls that read, write, delete and release children.

use flotilla_daemon::api;
use flotilla_proto::{AppId, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::ObjectMeta,
};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    apply::ObjectApi,
    children::{
        CONTENT_ANNOTATION, ChildId, KEPT_ANNOTATION,
        managed_fields::{FIELD_MANAGER, is_agent_entry},
    },
    kinds::ChildKind,
};

fn api_for(client: &Client, namespace: &str, kind: ChildKind) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &kind.resource())
}

pub async fn list_children(agent: &Agent, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
    let selector = format!("{}={},{}={}", label::APP, app_id.name, label::FLEET, agent.fleet);
    let objects = api_for(&agent.client, &app_id.namespace, kind);
    let listed = api::call(objects.list_metadata(&ListParams::default().labels(&selector))).await?;
    Ok(listed.into_iter().map(|object| object.metadata).collect())
}

/// The object on the member that has a child's kind and name, whether or not it exists.
pub struct LiveObject<'a> {
    client: &'a Client,
    namespace: &'a str,
    name: &'a str,
    api: Api<DynamicObject>,
}

impl<'a> LiveObject<'a> {
    pub fn new(agent: &'a Agent, app_id: &'a AppId, child_id: &'a ChildId) -> Self {
        let (client, namespace) = (&agent.client, &*app_id.namespace);
        Self { client, namespace, name: &child_id.name, api: api_for(client, namespace, child_id.kind) }
    }

    /// Deletes the object if it has this UID, without waiting for its dependents.
    pub async fn delete_in_background(&self, uid: Option<String>) -> kube::Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        api::call(self.api.delete(self.name, &params)).await.map(drop)
    }

    /// Removes Flotilla's marks from the object's metadata. A pod template keeps its labels, so no pod restarts.
    pub async fn release(&self, metadata: ObjectMeta) -> kube::Result<()> {
        let mut other_entries = metadata.managed_fields.unwrap_or_default();
        other_entries.retain(|entry| !is_agent_entry(entry));
        if other_entries.is_empty() {
            // The API server reads an empty list as "no change", and one empty entry as "no entries".
            other_entries.push(ManagedFieldsEntry::default());
        }
        let patch = json!({"metadata": {
            "resourceVersion": metadata.resource_version,
            "labels": {label::APP: null, label::FLEET: null, label::MANAGED_BY: null},
            "annotations": {CONTENT_ANNOTATION: null, KEPT_ANNOTATION: null},
            "managedFields": other_entries,
        }});
        self.merge_patch(patch).await.map(drop)
    }

    async fn merge_patch(&self, patch: Value) -> kube::Result<DynamicObject> {
        api::call(self.api.patch(self.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}

impl ObjectApi for LiveObject<'_> {
    async fn get(&self) -> kube::Result<Option<DynamicObject>> {
        api::call(self.api.get_opt(self.name)).await
    }

    async fn apply(&self, object: Value) -> kube::Result<DynamicObject> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        api::call(self.api.patch(self.name, &params, &Patch::Apply(object))).await
    }

    async fn set_managed_fields(
        &self,
        resource_version: Option<String>,
        entries: Vec<ManagedFieldsEntry>,
    ) -> kube::Result<DynamicObject> {
        self.merge_patch(json!({"metadata": {"resourceVersion": resource_version, "managedFields": entries}}))
            .await
    }

    async fn dry_run_create(&self, object: &Value) -> kube::Result<()> {
        let object = serde_json::from_value(object.clone()).map_err(kube::Error::SerdeError)?;
        api::call(self.api.create(&PostParams { dry_run: true, ..PostParams::default() }, &object))
            .await
            .map(drop)
    }

    async fn delete(&self, preconditions: Preconditions) -> kube::Result<()> {
        api::call(self.api.delete(self.name, &DeleteParams::default().preconditions(preconditions)))
            .await
            .map(drop)
    }

    async fn list_services(&self) -> kube::Result<Vec<Value>> {
        let services = api_for(self.client, self.namespace, ChildKind::SERVICE);
        let listed = api::call(services.list(&ListParams::default())).await?;
        Ok(listed.into_iter().map(|service| service.data).collect())
    }
}
