//! The released `member` module, and `apply::pass`.

use std::time::{Duration, Instant};

use flotilla_daemon::queue::Next;
use flotilla_proto::{AgentReason, AppId, Cause, FleetId};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::{
    app::Write,
    child::{Child, ChildId, Kind},
    ledger::Ledger,
};
pub use crate::apply::api_failure as failed;
use crate::{
    apply::{self, AgentContext, ConfigReferrers},
    children::{self, DesiredChild},
    kinds::{ChildKind, PodQuery},
    state::{AgentState, PendingWrite},
};

#[expect(async_fn_in_trait, reason = "reconciles are polled in place, so their futures need not be Send")]
pub trait Member {
    fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T;
    fn fleet(&self) -> FleetId;
    fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind>;
    fn now(&self) -> (Instant, Timestamp);
    fn wake_after(&self, app: &AppId, delay: Duration);
    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>>;
    async fn save_record(&self, record: &Secret) -> kube::Result<Option<String>>;
    async fn drop_record(&self, name: &str, version: Option<String>) -> kube::Result<()>;
    async fn admit_namespace(&self, name: &str) -> Result<(), Cause>;
    async fn write_child(&self, app: &AppId, child: Child, write: &Write) -> Result<(), Cause>;
    async fn list_children(&self, app: &AppId, kind: Kind) -> kube::Result<Vec<ObjectMeta>>;
    async fn delete_child(&self, app: &AppId, child: &ChildId, uid: Option<String>) -> kube::Result<()>;
    async fn release_child(&self, app: &AppId, child: &ChildId, metadata: ObjectMeta) -> kube::Result<()>;
    async fn read_pods(&self, app: &AppId, replica_set: Option<&str>) -> kube::Result<Option<Cause>>;
    async fn read_with_replica_sets(
        &self,
        _app: &AppId,
        _children: &[ChildId],
    ) -> kube::Result<Option<Vec<Value>>> {
        Ok(None)
    }
    fn met_another_agent(&self) {}
}

pub async fn pass(member: &impl Member, app_id: &AppId) -> Next {
    apply::reconcile(&MemberAdapter(member), app_id).await.into()
}

/// Lets a [`Member`] serve as an [`AgentContext`]. It has no children of any later kind.
pub(super) struct MemberAdapter<'a, M>(pub &'a M);

impl<M: Member> AgentContext for MemberAdapter<'_, M> {
    fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T {
        self.0.ledger(|ledger| access(ledger.state_mut()))
    }

    fn fleet(&self) -> FleetId {
        self.0.fleet()
    }

    fn supports(&self, kind: ChildKind) -> bool {
        self.0.kinds().any(|supported| supported.to_current() == kind)
    }

    fn monotonic_now(&self) -> Instant {
        self.0.now().0
    }

    fn wall_clock_now(&self) -> Timestamp {
        self.0.now().1
    }

    fn requeue_after(&self, app_id: &AppId, delay: Duration) {
        self.0.wake_after(app_id, delay);
    }

    fn suspect_another_agent(&self) {
        self.0.met_another_agent();
    }

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        self.0.read_record(name).await
    }

    async fn save_record(&self, secret: &Secret) -> kube::Result<Option<String>> {
        self.0.save_record(secret).await
    }

    async fn delete_record(&self, name: &str, resource_version: Option<String>) -> kube::Result<()> {
        self.0.drop_record(name, resource_version).await
    }

    async fn ensure_namespace(&self, name: &str) -> Result<(), Cause> {
        self.0.admit_namespace(name).await
    }

    async fn write_child(
        &self,
        app_id: &AppId,
        child: DesiredChild,
        write: &PendingWrite,
    ) -> Result<(), Cause> {
        match Child::from_current(child).zip(Write::from_current(write)) {
            Some((child, write)) => self.0.write_child(app_id, child, &write).await,
            None => Err(Cause::new(
                AgentReason::Unsupported,
                format!("this agent cannot write {}", write.child_id),
            )),
        }
    }

    async fn list_children(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
        let Some(kind) = Kind::from_current(kind) else { return Ok(Vec::new()) };
        self.0.list_children(app_id, kind).await
    }

    async fn delete_child(
        &self,
        app_id: &AppId,
        child_id: &children::ChildId,
        uid: Option<String>,
    ) -> kube::Result<()> {
        let Some(child_id) = ChildId::from_current(child_id) else { return Ok(()) };
        self.0.delete_child(app_id, &child_id, uid).await
    }

    async fn release_child(
        &self,
        app_id: &AppId,
        child_id: &children::ChildId,
        metadata: ObjectMeta,
        _released_by: Option<String>,
    ) -> kube::Result<()> {
        let Some(child_id) = ChildId::from_current(child_id) else { return Ok(()) };
        self.0.release_child(app_id, &child_id, metadata).await
    }

    async fn diagnose_pods(&self, app_id: &AppId, pods: &PodQuery) -> kube::Result<Option<Cause>> {
        self.0.read_pods(app_id, pods.owner.as_deref()).await
    }

    async fn read_config_referrers(
        &self,
        app_id: &AppId,
        child_ids: &[children::ChildId],
    ) -> kube::Result<Option<ConfigReferrers>> {
        let child_ids: Vec<_> = child_ids.iter().filter_map(ChildId::from_current).collect();
        let Some(objects) = self.0.read_with_replica_sets(app_id, &child_ids).await? else { return Ok(None) };
        let (replica_sets, children) = objects.into_iter().partition(|object| object["kind"] == "ReplicaSet");
        Ok(Some(ConfigReferrers { children, replica_sets, jobs: Vec::new() }))
    }
}
