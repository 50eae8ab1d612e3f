//! Implements [`HubIo`] for the leader, mostly as calls to its API server.

use flotilla_crds::{
    DnsEndpoint, MemberCluster, MemberClusterStatus, Stored, WebApp, WebAppStatus, hub::NAME,
};
use flotilla_daemon::api;
use flotilla_planner::Event;
use flotilla_proto::AppId;
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, ObjectReference, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{NamespaceResourceScope, ObjectMeta, Request, TypeMeta},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    io::{AppEdit, HubIo},
    leader::Leader,
    plan::{AppSnapshot, PlannerOutput},
    state::{LeaderState, Now},
};

const LARGE_STATUS_CLUSTERS: usize = 500;

impl Leader {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.hub.client.clone(), namespace)
    }

    /// While an app is urgent, the other apps' large statuses are written one at a time. Sixteen at once would keep the
    /// API server busy for over a second, and a rollback would wait as long.
    async fn make_way_for_urgent_apps(
        &self,
        app: &Stored<WebApp>,
        status: &WebAppStatus,
    ) -> Option<impl Sized> {
        let clusters: usize = status.assignments.iter().map(|group| group.clusters.len()).sum();
        let id = AppId::new(&app.namespace().unwrap_or_default(), &app.name_any());
        if clusters < LARGE_STATUS_CLUSTERS
            || !self.app_queue.has_urgent_keys()
            || self.app_queue.is_urgent(&id)
        {
            return None;
        }
        Some(self.large_write_permit.acquire().await)
    }

    fn kept_secrets(&self) -> Api<Secret> {
        self.api(&self.hub.options.namespace)
    }

    fn tombstones(&self) -> Api<ConfigMap> {
        self.api(&self.hub.options.namespace)
    }
}

impl HubIo for Leader {
    fn with_state<T>(&self, access: impl FnOnce(&mut LeaderState) -> T) -> T {
        Leader::with_state(self, access)
    }

    fn now(&self) -> Now {
        Now::read()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn publish_event(&self, object: &ObjectReference, event: Event) {
        self.hub.metrics.count_event(&event);
        self.events.publish(object, event);
    }

    async fn reserve_planner(&self, id: &AppId) -> impl Sized {
        // An urgent app waits only for a plan that is running, and not for those that are queued.
        if self.app_queue.is_urgent(id) { None } else { Some(self.planner_permits.acquire().await) }
    }

    async fn run_planner(&self, snapshot: AppSnapshot) -> PlannerOutput {
        self.hub.planner_threads.run(async { snapshot.plan() }).await
    }

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>> {
        api::call(self.api(&id.namespace).get(&id.name)).await
    }

    async fn read_app_crd_metadata(&self) -> kube::Result<ObjectMeta> {
        let crds = Api::<CustomResourceDefinition>::all(self.hub.client.clone());
        Ok(api::call(crds.get_metadata(WebApp::crd_name())).await?.metadata)
    }

    async fn holds_lease(&self) -> kube::Result<bool> {
        self.hub.election.holds_lease().await
    }

    async fn edit_app(&self, app: &Stored<WebApp>, edit: AppEdit) -> kube::Result<Stored<WebApp>> {
        let apps = self.api::<Stored<WebApp>>(&app.namespace().unwrap_or_default());
        let name = app.name_any();
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let mut patch = json!({"metadata": {"resourceVersion": app.metadata.resource_version}});
        match edit {
            AppEdit::Status(status) => {
                let _permit = self.make_way_for_urgent_apps(app, &status).await;
                api::call(replace_status(&self.hub.client, app, &status)).await
            }
            AppEdit::Conditions(conditions) => {
                patch["status"] =
                    json!({"observedGeneration": app.metadata.generation, "conditions": conditions});
                api::call(apps.patch_status(&name, &params, &Patch::Merge(patch))).await
            }
            AppEdit::Finalizers(finalizers) => {
                patch["metadata"]["finalizers"] = json!(finalizers);
                let mut written = api::call(apps.patch(&name, &params, &Patch::Merge(patch))).await?;
                // When the last finalizer is removed, the API server answers with the object as it was before the patch.
                written.metadata.finalizers = Some(finalizers);
                Ok(written)
            }
        }
    }

    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision> {
        let (namespace, name) = (revision.namespace().unwrap_or_default(), revision.name_any());
        let revisions = self.api::<ControllerRevision>(&namespace);
        // A create is quicker than a server-side apply, and every change waits for this write.
        match api::call(create_revision(&self.hub.client, &revision)).await {
            Err(error) if api::status_code(&error) == Some(409) => {}
            outcome => return outcome,
        }
        // The revision exists already. Its name is the hash of the data, so only the number and the owner can differ.
        // The owner may be a deleted app of the same name, which an apply would keep as a second controller.
        let ObjectMeta { labels, owner_references, .. } = &revision.metadata;
        let patch = json!({"metadata": {"labels": labels, "ownerReferences": owner_references}, "revision": revision.revision});
        let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        match api::call(revisions.patch(&name, &params, &Patch::Merge(patch))).await {
            // Patching re-encodes the data, which is refused if an earlier release stored it without the escapes
            // that `create_revision` adds.
            Err(error) if api::status_code(&error) == Some(422) => {
                api::ignore_not_found(api::call(revisions.delete(&name, &DeleteParams::default())).await)?;
                api::call(create_revision(&self.hub.client, &revision)).await
            }
            outcome => outcome,
        }
    }

    async fn delete_revision(&self, id: &AppId, name: &str) -> kube::Result<()> {
        api::call(self.api::<ControllerRevision>(&id.namespace).delete(name, &DeleteParams::default()))
            .await
            .map(drop)
    }

    async fn save_kept_secret(&self, secret: Secret) -> kube::Result<()> {
        let (secrets, params) = (self.kept_secrets(), PostParams::default());
        match api::call(secrets.create(&params, &secret)).await {
            // Either the watch is behind, or someone has changed the label or the annotation, which this puts back.
            Err(error) if api::status_code(&error) == Some(409) => {
                api::call(secrets.replace(&secret.name_any(), &params, &secret)).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    async fn delete_kept_secret(&self, name: &str) -> kube::Result<()> {
        api::call(self.kept_secrets().delete(name, &DeleteParams::default())).await.map(drop)
    }

    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap> {
        let (tombstones, params) = (self.tombstones(), PostParams::default());
        match tombstone.metadata.resource_version {
            Some(_) => api::call(tombstones.replace(&tombstone.name_any(), &params, &tombstone)).await,
            None => api::call(tombstones.create(&params, &tombstone)).await,
        }
    }

    async fn delete_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version: version, uid: None });
        api::call(self.tombstones().delete(name, &params)).await.map(drop)
    }

    async fn save_dns_endpoint(&self, endpoint: &DnsEndpoint) -> kube::Result<DnsEndpoint> {
        let endpoints = self.api::<DnsEndpoint>(&endpoint.namespace().unwrap_or_default());
        let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
        match endpoint.metadata.resource_version {
            Some(_) => api::call(endpoints.replace(&endpoint.name_any(), &params, endpoint)).await,
            None => api::call(endpoints.create(&params, endpoint)).await,
        }
    }

    async fn delete_dns_endpoint(&self, id: &AppId, version: Option<String>) -> kube::Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version: version, uid: None });
        api::call(self.api::<DnsEndpoint>(&id.namespace).delete(&id.name, &params)).await.map(drop)
    }

    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>> {
        api::call(replace_status(&self.hub.client, member, status)).await
    }
}

/// Creates a revision, with the escapes that Go's JSON encoder would add.
///
/// The API server stores a revision's data byte for byte, and refuses to change it. But any patch, the garbage
/// collector's too, passes the data through that encoder.
async fn create_revision(client: &Client, revision: &ControllerRevision) -> kube::Result<ControllerRevision> {
    let mut body = json!(revision).to_string();
    for character in ['&', '<', '>', '\u{2028}', '\u{2029}'] {
        body = body.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let path = ControllerRevision::url_path(&(), revision.metadata.namespace.as_deref());
    client.request(Request::new(path).create(&params, body.into()).map_err(kube::Error::BuildRequest)?).await
}

/// Replaces the whole status, if `object` is still the current version. The spec is not sent: the server
/// would ignore it, and the hub may not be able to read it.
pub(super) async fn replace_status<K>(client: &Client, object: &K, status: &impl Serialize) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    #[derive(Serialize)]
    struct StatusOnly<S> {
        #[serde(flatten)]
        types: TypeMeta,
        metadata: ObjectMeta,
        status: S,
    }

    let name = object.name_any();
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        namespace: object.namespace(),
        resource_version: object.resource_version(),
        ..ObjectMeta::default()
    };
    let body = StatusOnly { types: TypeMeta::resource::<K>(), metadata, status };
    let body = serde_json::to_vec(&body).map_err(kube::Error::SerdeError)?;
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let request = Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
        .replace_subresource("status", &name, &params, body)
        .map_err(kube::Error::BuildRequest)?;
    client.request(request).await
}
