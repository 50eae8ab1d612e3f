//! Everything that a reconcile needs from outside: the state's lock, the planner's threads, the clock, randomness
//! and the API server. The leader implements it with the real ones, and the simulation with models.

use flotilla_crds::{DnsEndpoint, MemberCluster, MemberClusterStatus, Stored, WebApp, WebAppStatus};
use flotilla_planner::Event;
use flotilla_proto::AppId;
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, ObjectReference, Secret},
    },
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta},
};

use crate::{
    plan::{AppSnapshot, PlannerOutput},
    state::{LeaderState, Now},
};

/// A change to a WebApp.
pub enum AppEdit {
    Status(Box<WebAppStatus>),
    /// Sets the conditions, and leaves the rest of the status as it is.
    Conditions(Vec<Condition>),
    Finalizers(Vec<String>),
}

/// An implementation must make no decisions, because the simulation replaces it and so would not test them.
#[expect(async_fn_in_trait, reason = "reconciles are polled by their work queue, and never spawned")]
pub trait HubIo {
    /// Runs `access` with the state locked, and carries out the follow-ups of whatever it changed.
    fn with_state<T>(&self, access: impl FnOnce(&mut LeaderState) -> T) -> T;
    fn now(&self) -> Now;
    fn random(&self) -> u64;
    fn publish_event(&self, object: &ObjectReference, event: Event);

    /// Waits until a planner thread is free for the app. The thread is reserved until the returned value is dropped.
    async fn reserve_planner(&self, id: &AppId) -> impl Sized;
    /// Calls [`AppSnapshot::plan`] on a planner thread. The state may change in any way meanwhile.
    async fn run_planner(&self, snapshot: AppSnapshot) -> PlannerOutput;

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>>;
    async fn read_app_crd_metadata(&self) -> kube::Result<ObjectMeta>;
    async fn holds_lease(&self) -> kube::Result<bool>;

    /// Makes the edit, on the condition that `app` is still the current version.
    async fn edit_app(&self, app: &Stored<WebApp>, edit: AppEdit) -> kube::Result<Stored<WebApp>>;
    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision>;
    async fn delete_revision(&self, id: &AppId, name: &str) -> kube::Result<()>;
    /// Stores a Secret in the hub's namespace. One that has this name already has the same data.
    async fn save_kept_secret(&self, secret: Secret) -> kube::Result<()>;
    async fn delete_kept_secret(&self, name: &str) -> kube::Result<()>;
    /// Creates the tombstone or, if it has a resource version, replaces that version.
    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap>;
    async fn delete_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()>;
    /// Creates the DNSEndpoint or, if it has a resource version, replaces that version.
    async fn save_dns_endpoint(&self, endpoint: &DnsEndpoint) -> kube::Result<DnsEndpoint>;

    async fn delete_dns_endpoint(&self, id: &AppId, version: Option<String>) -> kube::Result<()>;

    /// Replaces the status, on the condition that `member` is still the current version.
    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>>;
}
