//! Connects a reconcile to the real clocks and the real API server.

use std::time::{Duration, Instant};

use flotilla_proto::{AppId, Cause, FleetId, Sample};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    api::{DynamicObject, Preconditions},
    core::ObjectMeta,
};
use serde_json::Value;

use super::{
    jobs, namespaces,
    objects::{self, LiveObject},
    pods, records, referrers, repair_events,
};
use crate::{
    agent::Agent,
    apply::{self, AgentContext, ConfigReferrers, NO_PROMETHEUS, kind_failure},
    children::{ChildId, DesiredChild, HookJob},
    kinds::{ChildKind, PodQuery},
    report::PodEvent,
    state::{AgentState, PendingWrite},
};

impl AgentContext for Agent {
    fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T {
        Agent::with_state(self, access)
    }

    fn fleet(&self) -> FleetId {
        self.fleet
    }

    fn supports(&self, kind: ChildKind) -> bool {
        Agent::supports(self, kind)
    }

    fn monotonic_now(&self) -> Instant {
        Instant::now()
    }

    fn wall_clock_now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn requeue_after(&self, app_id: &AppId, delay: Duration) {
        self.reconcile_queue.add_after(app_id.clone(), delay);
    }

    fn suspect_another_agent(&self) {
        Agent::suspect_another_agent(self);
    }

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        records::read(self, name).await
    }

    async fn save_record(&self, secret: &Secret) -> kube::Result<Option<String>> {
        records::save(self, secret.clone()).await
    }

    async fn delete_record(&self, name: &str, resource_version: Option<String>) -> kube::Result<()> {
        records::delete(self, name, resource_version).await
    }

    async fn ensure_namespace(&self, name: &str) -> Result<(), Cause> {
        namespaces::ensure(self, name).await
    }

    async fn write_child(
        &self,
        app_id: &AppId,
        child: DesiredChild,
        write: &PendingWrite,
    ) -> Result<(), Cause> {
        let live_object = LiveObject::in_version(self, app_id, &child.id, Some(child.version()))
            .map_err(|error| kind_failure(child.id.kind, &error))?;
        let written =
            apply::write_child(self, &live_object, app_id, &child, write).await.map_err(|error| {
                if error.status_code() == Some(404) {
                    namespaces::forget(self, &app_id.namespace);
                }
                error.to_cause(&child)
            })?;
        self.metrics.applies.inc();
        if written.was_repaired {
            self.metrics.repairs.inc();
            repair_events::announce_repair(self, app_id, write, &written.object).await;
        }
        if child.id.kind.may_be_missing() {
            self.crd_found.notify_waiters();
        }
        Ok(())
    }

    async fn list_children(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
        objects::list_children(self, app_id, kind).await
    }

    async fn delete_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        uid: Option<String>,
    ) -> kube::Result<()> {
        LiveObject::new(self, app_id, child_id)?.delete_in_background(uid).await
    }

    async fn release_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        metadata: ObjectMeta,
        released_by: Option<String>,
    ) -> kube::Result<()> {
        LiveObject::new(self, app_id, child_id)?.release(metadata, released_by).await
    }

    async fn diagnose_pods(&self, app_id: &AppId, query: &PodQuery) -> kube::Result<Option<Cause>> {
        pods::diagnose(&self.client, app_id, query).await
    }

    async fn read_config_referrers(
        &self,
        app_id: &AppId,
        child_ids: &[ChildId],
    ) -> kube::Result<Option<ConfigReferrers>> {
        referrers::read_config_referrers(self, app_id, child_ids).await.map(Some)
    }

    async fn list_namespace(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<DynamicObject>> {
        objects::list_namespace(self, app_id, kind).await
    }

    async fn list_hook_jobs(&self, app_id: &AppId) -> kube::Result<Vec<HookJob>> {
        jobs::list(self, app_id).await
    }

    async fn read_job(&self, app_id: &AppId, name: &str) -> kube::Result<Option<HookJob>> {
        jobs::read(self, app_id, name).await
    }

    async fn create_job(&self, app_id: &AppId, job: Value) -> kube::Result<HookJob> {
        // The namespace may have been deleted since it was last checked.
        jobs::create(self, app_id, job).await.inspect_err(|_| namespaces::forget(self, &app_id.namespace))
    }

    async fn patch_job(&self, app_id: &AppId, name: &str, patch: Value) -> kube::Result<()> {
        jobs::patch(self, app_id, name, patch).await
    }

    async fn delete_job(&self, app_id: &AppId, name: &str, preconditions: Preconditions) -> kube::Result<()> {
        jobs::delete(self, app_id, name, preconditions).await
    }

    async fn list_job_pods(&self, app_id: &AppId, job_uid: &str) -> kube::Result<Vec<Value>> {
        jobs::list_pods(self, app_id, job_uid).await
    }

    async fn list_events(&self, app_id: &AppId, uid: &str) -> kube::Result<Vec<PodEvent>> {
        pods::list_events(&self.client, app_id, uid).await
    }

    fn count_hook_outcome(&self, has_passed: bool) {
        self.metrics.count_hook_outcome(has_passed);
    }

    async fn query_prometheus(&self, query: &str, time: Option<Timestamp>) -> Sample {
        let Some(prometheus) = &self.prometheus else { return Sample::Error(NO_PROMETHEUS.into()) };
        let sample = prometheus.query(query, time).await;
        self.metrics.count_query(&sample);
        sample
    }
}
