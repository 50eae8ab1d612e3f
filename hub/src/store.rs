//! The leader's calls to its API server.

use flotilla_crds::{MemberCluster, MemberClusterStatus, Stored, WebApp, hub::NAME};
use flotilla_daemon::api;
use flotilla_planner::Event;
use flotilla_proto::AppId;
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, ObjectReference},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{NamespaceResourceScope, ObjectMeta, Request},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    commit::{Edit, Store},
    leader::Leader,
    world::{Now, World},
};

impl Leader {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.hub.client.clone(), namespace)
    }

    fn tombstones(&self) -> Api<ConfigMap> {
        self.api(&self.hub.options.namespace)
    }
}

impl Store for Leader {
    fn world<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        self.world(act)
    }

    fn now(&self) -> Now {
        Now::read()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn publish(&self, about: &ObjectReference, event: Event) {
        self.hub.metrics.count_event(&event);
        self.events.publish(about, event);
    }

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>> {
        api::call(self.api(&id.namespace).get(&id.name)).await
    }

    async fn read_definition(&self) -> kube::Result<ObjectMeta> {
        let definitions = Api::<CustomResourceDefinition>::all(self.hub.client.clone());
        Ok(api::call(definitions.get_metadata(WebApp::crd_name())).await?.metadata)
    }

    async fn still_leads(&self) -> kube::Result<bool> {
        self.hub.election.still_leads().await
    }

    async fn edit_app(&self, app: &Stored<WebApp>, edit: Edit) -> kube::Result<Stored<WebApp>> {
        let (apps, name) = (self.api::<Stored<WebApp>>(&app.namespace().unwrap_or_default()), app.name_any());
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let mut patch = json!({"metadata": {"resourceVersion": app.metadata.resource_version}});
        match edit {
            Edit::Status(status) => api::call(replace_status(&self.hub.client, app, &status)).await,
            Edit::Conditions(conditions) => {
                patch["status"] =
                    json!({"observedGeneration": app.metadata.generation, "conditions": conditions});
                api::call(apps.patch_status(&name, &params, &Patch::Merge(patch))).await
            }
            Edit::Finalizers(finalizers) => {
                patch["metadata"]["finalizers"] = json!(finalizers);
                let mut written = api::call(apps.patch(&name, &params, &Patch::Merge(patch))).await?;
                // When the last finalizer goes, the answer is the object as it was before.
                written.metadata.finalizers = Some(finalizers);
                Ok(written)
            }
        }
    }

    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision> {
        let (namespace, name) = (revision.namespace().unwrap_or_default(), revision.name_any());
        let revisions = self.api::<ControllerRevision>(&namespace);
        // Making one is quicker than applying it, and every change waits for this.
        match api::call(create_revision(&self.hub.client, &revision)).await {
            Err(error) if api::code(&error) == Some(409) => {}
            outcome => return outcome,
        }
        // The name is the hash of the data, so only the number and the owner can differ. The owner may be a deleted
        // app of the same name, which an apply would keep as a second controller.
        let ObjectMeta { labels, owner_references, .. } = &revision.metadata;
        let patch = json!({"metadata": {"labels": labels, "ownerReferences": owner_references}, "revision": revision.revision});
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        match api::call(revisions.patch(&name, &params, &Patch::Merge(patch))).await {
            // One that an earlier release made may not survive a patch unchanged: see `create_revision`.
            Err(error) if api::code(&error) == Some(422) => {
                api::found(api::call(revisions.delete(&name, &DeleteParams::default())).await)?;
                api::call(create_revision(&self.hub.client, &revision)).await
            }
            outcome => outcome,
        }
    }

    async fn drop_revision(&self, id: &AppId, name: &str) -> kube::Result<()> {
        api::call(self.api::<ControllerRevision>(&id.namespace).delete(name, &DeleteParams::default()))
            .await
            .map(drop)
    }

    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap> {
        let (tombstones, params) = (self.tombstones(), PostParams::default());
        match tombstone.metadata.resource_version {
            Some(_) => api::call(tombstones.replace(&tombstone.name_any(), &params, &tombstone)).await,
            None => api::call(tombstones.create(&params, &tombstone)).await,
        }
    }

    async fn drop_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version: version, uid: None });
        api::call(self.tombstones().delete(name, &params)).await.map(drop)
    }

    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>> {
        api::call(replace_status(&self.hub.client, member, status)).await
    }
}

/// The API server stores a revision's data byte for byte, and refuses to change it. Any patch, the garbage
/// collector's too, passes it through Go's encoder, so it is sent with the escapes that this encoder would add.
async fn create_revision(client: &Client, revision: &ControllerRevision) -> kube::Result<ControllerRevision> {
    let body = ['&', '<', '>', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(json!(revision).to_string(), |body, special| {
            body.replace(special, &format!("\\u{:04x}", u32::from(special)))
        });
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let path = ControllerRevision::url_path(&(), revision.metadata.namespace.as_deref());
    client.request(Request::new(path).create(&params, body.into()).map_err(kube::Error::BuildRequest)?).await
}

/// Replaces the whole status, if `object` is still the current version. The spec is not sent: the server
/// would ignore it, and the hub may not be able to read it.
async fn replace_status<K>(client: &Client, object: &K, status: &impl Serialize) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    #[derive(Serialize)]
    struct Body<S> {
        #[serde(flatten)]
        head: serde_json::Value,
        status: S,
    }

    let (name, meta) = (object.name_any(), object.meta());
    let head = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {"name": name, "namespace": meta.namespace, "resourceVersion": meta.resource_version},
    });
    let body = serde_json::to_vec(&Body { head, status }).map_err(kube::Error::SerdeError)?;
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let request = Request::new(K::url_path(&(), meta.namespace.as_deref()))
        .replace_subresource("status", &name, &params, body)
        .map_err(kube::Error::BuildRequest)?;
    client.request(request).await
}
