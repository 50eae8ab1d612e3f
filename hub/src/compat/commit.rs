//! The released `commit` module, on top of `reconcile`.

use flotilla_crds::{DnsEndpoint, MemberCluster, MemberClusterStatus, Stored, WebApp};
use flotilla_daemon::queue::Next;
use flotilla_planner::Event;
use flotilla_proto::{AppId, ClusterName};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, ObjectReference, Secret},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

pub use crate::io::AppEdit as Edit;
use crate::{
    io::HubIo,
    plan::{AppSnapshot, PlannerOutput},
    reconcile::{reconcile_app, reconcile_member},
    state::{LeaderState as World, Now},
};

#[expect(async_fn_in_trait, reason = "it was released with these signatures")]
pub trait Store {
    fn world<T>(&self, act: impl FnOnce(&mut World) -> T) -> T;
    fn now(&self) -> Now;
    fn random(&self) -> u64;
    fn publish(&self, about: &ObjectReference, event: Event);

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>>;
    async fn read_definition(&self) -> kube::Result<ObjectMeta>;
    async fn still_leads(&self) -> kube::Result<bool>;
    async fn edit_app(&self, app: &Stored<WebApp>, edit: Edit) -> kube::Result<Stored<WebApp>>;
    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision>;
    async fn drop_revision(&self, id: &AppId, name: &str) -> kube::Result<()>;
    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap>;
    async fn drop_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()>;
    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>>;
}

pub async fn pass_over_app(store: &impl Store, id: &AppId) -> kube::Result<Next> {
    reconcile_app(&StoreAdapter(store), id).await.map(Into::into)
}

pub async fn pass_over_member(store: &impl Store, cluster: &ClusterName) -> kube::Result<Next> {
    reconcile_member(&StoreAdapter(store), cluster).await.map(Into::into)
}

/// A `Store` has no planner threads, so this plans on the caller's. It cannot store Secrets either, so the values
/// of staged Secrets are kept only in the `World`.
struct StoreAdapter<'a, S>(&'a S);

impl<S: Store> HubIo for StoreAdapter<'_, S> {
    fn with_state<T>(&self, access: impl FnOnce(&mut World) -> T) -> T {
        self.0.world(access)
    }

    fn now(&self) -> Now {
        self.0.now()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn publish_event(&self, object: &ObjectReference, event: Event) {
        self.0.publish(object, event);
    }

    async fn reserve_planner(&self, _: &AppId) -> impl Sized {}

    async fn run_planner(&self, snapshot: AppSnapshot) -> PlannerOutput {
        snapshot.plan()
    }

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>> {
        self.0.read_app(id).await
    }

    async fn read_app_crd_metadata(&self) -> kube::Result<ObjectMeta> {
        self.0.read_definition().await
    }

    async fn holds_lease(&self) -> kube::Result<bool> {
        self.0.still_leads().await
    }

    async fn edit_app(&self, app: &Stored<WebApp>, edit: Edit) -> kube::Result<Stored<WebApp>> {
        self.0.edit_app(app, edit).await
    }

    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision> {
        self.0.save_revision(revision).await
    }

    async fn delete_revision(&self, id: &AppId, name: &str) -> kube::Result<()> {
        self.0.drop_revision(id, name).await
    }

    async fn save_kept_secret(&self, _: Secret) -> kube::Result<()> {
        Ok(())
    }

    async fn delete_kept_secret(&self, _: &str) -> kube::Result<()> {
        Ok(())
    }

    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap> {
        self.0.save_tombstone(tombstone).await
    }

    async fn delete_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()> {
        self.0.drop_tombstone(name, version).await
    }

    // A released caller's state has no DNS domains, so no plan has either of these writes.
    async fn save_dns_endpoint(&self, endpoint: &DnsEndpoint) -> kube::Result<DnsEndpoint> {
        Ok(endpoint.clone())
    }

    async fn delete_dns_endpoint(&self, _: &AppId, _: Option<String>) -> kube::Result<()> {
        Ok(())
    }

    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>> {
        self.0.save_member_status(member, status).await
    }
}
