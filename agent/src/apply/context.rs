//! All that a reconcile reaches outside itself: the agent's state, the clocks, the member's API server and Prometheus.

use std::time::{Duration, Instant};

use flotilla_proto::{AppId, Cause, FleetId, Sample};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::{
    api::{DynamicObject, Preconditions},
    core::ObjectMeta,
};
use serde_json::Value;

use crate::{
    children::{ChildId, DesiredChild, HookJob},
    kinds::{ChildKind, PodQuery},
    report::PodEvent,
    state::{AgentState, AppState, PendingWrite},
};

/// The error for each query to an agent that has no Prometheus.
pub const NO_PROMETHEUS: &str =
    "the agent has no Prometheus; set its --prometheus-url, which is prometheus.url in the chart";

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

    /// Lists all objects of a base kind in the app's namespace, whoever they belong to.
    async fn list_namespace(&self, _app_id: &AppId, _kind: ChildKind) -> kube::Result<Vec<DynamicObject>> {
        Ok(Vec::new())
    }

    // A context that is never given tasks, such as one of the released API, need not implement the rest.

    /// Lists the Jobs with the app's labels and the label of a hook, from the API server.
    async fn list_hook_jobs(&self, _app_id: &AppId) -> kube::Result<Vec<HookJob>> {
        no_jobs()
    }
    async fn read_job(&self, _app_id: &AppId, _name: &str) -> kube::Result<Option<HookJob>> {
        no_jobs()
    }
    async fn create_job(&self, _app_id: &AppId, _job: Value) -> kube::Result<HookJob> {
        no_jobs()
    }
    /// Makes a JSON merge patch.
    async fn patch_job(&self, _app_id: &AppId, _name: &str, _patch: Value) -> kube::Result<()> {
        no_jobs()
    }
    /// Deletes a Job with its pods.
    async fn delete_job(
        &self,
        _app_id: &AppId,
        _name: &str,
        _preconditions: Preconditions,
    ) -> kube::Result<()> {
        no_jobs()
    }
    /// Lists the pods of the Job that has or had this UID.
    async fn list_job_pods(&self, _app_id: &AppId, _job_uid: &str) -> kube::Result<Vec<Value>> {
        no_jobs()
    }
    /// Lists the Events about the Job or the pod with this UID.
    async fn list_events(&self, _app_id: &AppId, _uid: &str) -> kube::Result<Vec<PodEvent>> {
        no_jobs()
    }
    fn count_hook_outcome(&self, _has_passed: bool) {}

    /// Evaluates a query at `time`, or else now.
    async fn query_prometheus(&self, _query: &str, _time: Option<Timestamp>) -> Sample {
        Sample::Error(NO_PROMETHEUS.into())
    }
}

fn no_jobs<T>() -> kube::Result<T> {
    Err(kube::Error::Service("this agent cannot run Jobs".into()))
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
