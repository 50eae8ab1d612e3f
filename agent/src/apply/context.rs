//! All that a reconcile reaches outside itself: the agent's state, the clocks, and the member's API server.

use std::time::{Duration, Instant};

use flotilla_proto::{AppId, Cause, FleetId};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::{
    api::{DynamicObject, Preconditions},
    core::ObjectMeta,
};
use serde_json::Value;

use crate::{
    children::{ChildId, DesiredChild},
    kinds::{ChildKind, PodQuery},
    state::{AgentState, AppState, PendingWrite},
};

/// The surroundings of a reconcile. An implementation only carries out calls, and never decides whether an object is
/// written or deleted.
#[expect(async_fn_in_trait, reason = "reconciles are polled in place, so their futures need not be Send")]
pub trait AgentContext {
    /// Reads or changes the state, and then queues the reconciles and the reports that the change has made due.
    fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T;

    fn with_app<T>(&self, app_id: &AppId, access: impl FnOnce(&mut AppState) -> T) -> T {
        self.with_state(|state| access(state.app(app_id)))
    }

    fn fleet(&self) -> FleetId;
    /// Returns whether this agent may write objects of a kind.
    fn supports(&self, kind: ChildKind) -> bool;
    fn monotonic_now(&self) -> Instant;
    fn wall_clock_now(&self) -> Timestamp;
    fn requeue_after(&self, app_id: &AppId, delay: Duration);
    /// Notes that a record has turned out to be written by another agent.
    fn suspect_another_agent(&self) {}

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>>;
    /// Creates the Secret or, if it has a resource version, replaces that version. Returns the new version.
    async fn save_record(&self, secret: &Secret) -> kube::Result<Option<String>>;
    async fn delete_record(&self, name: &str, resource_version: Option<String>) -> kube::Result<()>;

    /// Creates the namespace if it is missing. Fails if apps may not use it.
    async fn ensure_namespace(&self, name: &str) -> Result<(), Cause>;
    /// Calls [`write_child`](super::write_child) with an [`ObjectApi`] for this child.
    async fn write_child(
        &self,
        app_id: &AppId,
        child: DesiredChild,
        write: &PendingWrite,
    ) -> Result<(), Cause>;
    /// Lists the objects with the app's labels, from the API server and not from the watch.
    async fn list_children(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>>;
    /// Deletes the object if it still has this UID.
    async fn delete_child(&self, app_id: &AppId, child_id: &ChildId, uid: Option<String>)
    -> kube::Result<()>;
    /// Removes Flotilla's labels, annotations and field ownership from an object, and leaves it running.
    /// `released_by` is the value for [`RELEASED_ANNOTATION`](crate::children::RELEASED_ANNOTATION), if it gets one.
    async fn release_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        metadata: ObjectMeta,
        released_by: Option<String>,
    ) -> kube::Result<()>;

    /// Reads the pods of one workload and their Events, and returns why they are not ready.
    async fn diagnose_pods(&self, app_id: &AppId, pods: &PodQuery) -> kube::Result<Option<Cause>>;
    /// Reads these children, and their ReplicaSets and Jobs. With `None`, obsolete config stays until the rollout ends.
    async fn read_config_referrers(
        &self,
        _app_id: &AppId,
        _child_ids: &[ChildId],
    ) -> kube::Result<Option<ConfigReferrers>> {
        Ok(None)
    }
}

/// The live objects that may refer to an app's ConfigMaps and Secrets.
#[derive(Default)]
pub struct ConfigReferrers {
    pub children: Vec<Value>,
    pub replica_sets: Vec<Value>,
    pub jobs: Vec<Value>,
}

/// The calls that are needed to write one child. Each acts on the object with that child's kind and name.
#[expect(async_fn_in_trait, reason = "reconciles are polled in place, so their futures need not be Send")]
pub trait ObjectApi {
    async fn get(&self) -> kube::Result<Option<DynamicObject>>;
    /// Makes a forced server-side apply as the agent.
    async fn apply(&self, object: Value) -> kube::Result<DynamicObject>;
    /// Replaces `metadata.managedFields`, if the object still has this resource version.
    async fn set_managed_fields(
        &self,
        resource_version: Option<String>,
        entries: Vec<ManagedFieldsEntry>,
    ) -> kube::Result<DynamicObject>;
    /// Returns what [`Self::apply`] would, and changes nothing.
    async fn dry_run_apply(&self, object: Value) -> kube::Result<DynamicObject>;
    /// Removes an annotation, whoever owns it.
    async fn remove_annotation(&self, key: &str) -> kube::Result<DynamicObject>;
    /// Reads the object again if it was written in another API version than the one that is watched.
    async fn in_watched_version(&self, written: DynamicObject) -> kube::Result<DynamicObject> {
        Ok(written)
    }
    async fn dry_run_create(&self, object: &Value) -> kube::Result<()>;
    async fn delete(&self, preconditions: Preconditions) -> kube::Result<()>;
    /// Lists all Services in the object's namespace.
    async fn list_services(&self) -> kube::Result<Vec<Value>>;
}
