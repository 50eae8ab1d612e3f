//! The calls that read, write, delete and release children.

use flotilla_daemon::{api, lock};
use flotilla_proto::{AppId, annotation, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions,
    },
    core::ObjectMeta,
};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    apply::ObjectApi,
    children::{
        CONTENT_ANNOTATION, ChildId, KEPT_ANNOTATION, RELEASED_ANNOTATION,
        managed_fields::{FIELD_MANAGER, is_agent_entry},
    },
    kinds::ChildKind,
};

/// Returns the API at which a kind is watched.
pub fn watched_resource(agent: &Agent, kind: ChildKind) -> kube::Result<ApiResource> {
    let resource = kind.base_resource().or_else(|| lock(&agent.discovered_kinds).get(&kind).cloned());
    resource
        .ok_or_else(|| kube::Error::Service(format!("{} has not been discovered", kind.group_kind()).into()))
}

fn api_for(agent: &Agent, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
    Api::namespaced_with(agent.client.clone(), namespace, resource)
}

pub async fn list_children(agent: &Agent, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
    let selector = format!("{}={},{}={}", label::APP, app_id.name, label::FLEET, agent.fleet);
    let objects = api_for(agent, &app_id.namespace, &watched_resource(agent, kind)?);
    let listed = api::call(objects.list_metadata(&ListParams::default().labels(&selector))).await?;
    Ok(listed.into_iter().map(|object| object.metadata).collect())
}

pub async fn list_namespace(
    agent: &Agent,
    app_id: &AppId,
    kind: ChildKind,
) -> kube::Result<Vec<DynamicObject>> {
    let objects = api_for(agent, &app_id.namespace, &watched_resource(agent, kind)?);
    Ok(api::call(objects.list(&ListParams::default())).await?.items)
}

/// The object on the member that has a child's kind and name, whether or not it exists.
pub struct LiveObject<'a> {
    agent: &'a Agent,
    namespace: &'a str,
    name: &'a str,
    api: Api<DynamicObject>,
    /// The API at which the kind is watched, if `api` is for another version.
    watched_api: Option<Api<DynamicObject>>,
}

impl<'a> LiveObject<'a> {
    pub fn new(agent: &'a Agent, app_id: &'a AppId, child_id: &'a ChildId) -> kube::Result<Self> {
        Self::in_version(agent, app_id, child_id, None)
    }

    /// Reads and writes the object in this version of its group, or else in the one that is watched.
    pub fn in_version(
        agent: &'a Agent,
        app_id: &'a AppId,
        child_id: &'a ChildId,
        version: Option<&str>,
    ) -> kube::Result<Self> {
        let (namespace, watched) = (&*app_id.namespace, watched_resource(agent, child_id.kind)?);
        let other_version = version.filter(|version| *version != watched.version);
        let other = other_version.map(|version| child_id.kind.resource(version, &watched.plural));
        Ok(Self {
            agent,
            namespace,
            name: &child_id.name,
            api: api_for(agent, namespace, other.as_ref().unwrap_or(&watched)),
            watched_api: other.map(|_| api_for(agent, namespace, &watched)),
        })
    }

    /// Deletes the object if it has this UID, without waiting for its dependents.
    pub async fn delete_in_background(&self, uid: Option<String>) -> kube::Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        api::call(self.api.delete(self.name, &params)).await.map(drop)
    }

    /// Removes Flotilla's marks from the object's metadata. A pod template keeps its labels, so no pod restarts.
    pub async fn release(&self, metadata: ObjectMeta, released_by: Option<String>) -> kube::Result<()> {
        let mut other_entries = metadata.managed_fields.unwrap_or_default();
        other_entries.retain(|entry| !is_agent_entry(entry));
        if other_entries.is_empty() {
            // The API server reads an empty list as "no change", and one empty entry as "no entries".
            other_entries.push(ManagedFieldsEntry::default());
        }
        let mut annotations = json!({
            CONTENT_ANNOTATION: null, RELEASED_ANNOTATION: released_by,
            annotation::KEEP: null, annotation::OPTIONAL: null, annotation::READY_WHEN: null,
        });
        // An object that the app may take back would need its kept fields again.
        if released_by.is_none() {
            annotations[KEPT_ANNOTATION] = Value::Null;
        }
        let patch = json!({"metadata": {
            "resourceVersion": metadata.resource_version,
            "labels": {label::APP: null, label::FLEET: null, label::PROCESS: null, label::MANAGED_BY: null},
            "annotations": annotations,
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
        // An apply refuses unknown fields in any case. Validation would parse it a second time, to find duplicate keys.
        let params = PatchParams::apply(FIELD_MANAGER).force().validation_ignore();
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

    async fn dry_run_apply(&self, object: Value) -> kube::Result<DynamicObject> {
        let params = PatchParams::apply(FIELD_MANAGER).force().dry_run();
        api::call(self.api.patch(self.name, &params, &Patch::Apply(object))).await
    }

    async fn remove_annotation(&self, key: &str) -> kube::Result<DynamicObject> {
        self.merge_patch(json!({"metadata": {"annotations": {key: null}}})).await
    }

    async fn in_watched_version(&self, written: DynamicObject) -> kube::Result<DynamicObject> {
        match &self.watched_api {
            Some(watched_api) => api::call(watched_api.get(self.name)).await,
            None => Ok(written),
        }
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
        let services =
            api_for(self.agent, self.namespace, &watched_resource(self.agent, ChildKind::SERVICE)?);
        let listed = api::call(services.list(&ListParams::default())).await?;
        Ok(listed.into_iter().map(|service| service.data).collect())
    }
}
