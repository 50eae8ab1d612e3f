//! Answers a hub's calls from the model of the API server, and shows each write to the invariant checker.

use std::collections::BTreeMap;

use flotilla_crds::{DnsEndpoint, MemberCluster, MemberClusterStatus, Stored, WebApp};
use flotilla_hub::{
    io::{AppEdit, HubIo},
    plan::{AppSnapshot, PlannerOutput},
    state::{FollowUp, LeaderState, Now},
};
use flotilla_planner::Event;
use flotilla_proto::AppId;
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, ObjectReference, Secret},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{ResourceExt, core::ObjectMeta};

use super::{HubWatch, ReconcileKey, SimulatedHub};
use crate::simulation::{
    environment::yield_to_fleet,
    invariants::{DnsWrite, HubView, summarise},
    secrets::value_in,
};

impl SimulatedHub {
    /// Returns what the hub had seen when it planned the write that it now makes for an app.
    fn view_of(&self, app: &str) -> HubView {
        HubView { latest_own_writes: self.own_writes.borrow().clone(), ..self.views.borrow()[app].clone() }
    }

    fn check_dns_write(&self, app: &str, endpoint: Option<&DnsEndpoint>) {
        self.env.trace(|| {
            let records = endpoint.iter().flat_map(|endpoint| &endpoint.spec.endpoints);
            let records: Vec<_> = records.map(|record| (&record.dns_name, &record.targets)).collect();
            format!("{} publishes {app}: {records:?}", self.name())
        });
        let api_server = self.env.api_server.borrow();
        let is_by_leader = api_server.lease_holder == self.id;
        let write =
            DnsWrite { app, endpoint, is_by_leader, view: &self.view_of(app), now: self.env.elapsed.get() };
        self.env.checker.borrow_mut().on_dns_written(write, &api_server);
    }
}

impl HubIo for SimulatedHub {
    fn with_state<T>(&self, access: impl FnOnce(&mut LeaderState) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let now = self.env.elapsed.get();
        let result = access(&mut state);
        let requested = state.take_follow_ups().into_iter().filter_map(|follow_up| match follow_up {
            FollowUp::ReconcileApp { id, delay } => Some((ReconcileKey::App(id), now + delay)),
            FollowUp::ReconcileMember { cluster, delay } => {
                Some((ReconcileKey::Member(cluster), now + delay))
            }
            FollowUp::AnnounceFailoverPaused
            | FollowUp::AnnounceFailoverResumed
            | FollowUp::WritePolicyStatuses
            | FollowUp::Notify { .. }
            | FollowUp::SetUrgent { .. }
            | FollowUp::WakeStreams
            | FollowUp::RecordMilestone(_) => None,
        });
        self.requested_reconciles.borrow_mut().extend(requested);
        result
    }

    fn now(&self) -> Now {
        self.env.now()
    }

    fn random(&self) -> u64 {
        self.env.random()
    }

    fn publish_event(&self, object: &ObjectReference, event: Event) {
        self.env.trace(|| {
            format!(
                "the Event {} is published on {}",
                event.reason,
                object.name.as_deref().unwrap_or_default()
            )
        });
        self.env.write_count.update(|count| count + 1);
    }

    async fn reserve_planner(&self, _: &AppId) -> impl Sized {}

    /// The real planner runs on another thread, so anything may happen before its output is accepted.
    async fn run_planner(&self, snapshot: AppSnapshot) -> PlannerOutput {
        let view = HubView {
            time: self.env.wall_time(),
            apps: self.watch_positions.borrow()[&HubWatch::Apps],
            policies: self.watch_positions.borrow()[&HubWatch::Policies],
            own_writes: self.own_writes.borrow().clone(),
            latest_own_writes: BTreeMap::new(),
        };
        self.views.borrow_mut().insert(self.current_app.borrow().clone(), view);
        if self.has_slow_planner.get() || (self.env.has_faults.get() && self.env.one_in(2)) {
            yield_to_fleet().await;
        }
        snapshot.plan()
    }

    async fn read_app(&self, id: &AppId) -> kube::Result<Stored<WebApp>> {
        let read = || {
            let app = self.env.api_server.borrow().apps.get(&id.name);
            self.confirmed_apps.borrow_mut().insert(id.name.to_string(), app.as_ref().ok().cloned());
            app
        };
        self.env.api_call(read).await
    }

    async fn read_app_crd_metadata(&self) -> kube::Result<ObjectMeta> {
        self.env.api_call(|| Ok(ObjectMeta::default())).await
    }

    async fn holds_lease(&self) -> kube::Result<bool> {
        self.env.api_call(|| Ok(self.env.api_server.borrow().lease_holder == self.id)).await
    }

    async fn edit_app(&self, app: &Stored<WebApp>, edit: AppEdit) -> kube::Result<Stored<WebApp>> {
        let write = || {
            let name = app.name_any();
            let mut app = self.env.api_server.borrow().apps.get_at_version(&name, app.resource_version())?;
            match edit {
                AppEdit::Status(status) => {
                    self.env.trace(|| format!("{} writes {name}: {}", self.name(), summarise(&status)));
                    let view = &self.view_of(&name);
                    let api_server = self.env.api_server.borrow();
                    let now = self.env.elapsed.get();
                    self.env.checker.borrow_mut().on_status_written(&app, &status, now, view, &api_server);
                    app.status = Ok(*status);
                }
                AppEdit::Conditions(_) => panic!("the hub cannot read a status that it wrote"),
                AppEdit::Finalizers(finalizers) => app.metadata.finalizers = Some(finalizers),
            }
            self.confirmed_apps.borrow_mut().insert(name.clone(), Some(app.clone()));
            let written = self.env.api_server.borrow_mut().put_app(app);
            let version = written.resource_version().and_then(|version| version.parse().ok());
            self.own_writes.borrow_mut().extend(version.map(|version| (name, version)));
            Ok(written)
        };
        self.env.api_write(write).await
    }

    async fn save_revision(&self, revision: ControllerRevision) -> kube::Result<ControllerRevision> {
        let write = || {
            self.env.checker.borrow_mut().on_revision_written(&revision);
            let mut api_server = self.env.api_server.borrow_mut();
            let written = api_server.revisions.put(revision);
            api_server.collect_garbage();
            Ok(written)
        };
        self.env.api_write(write).await
    }

    async fn delete_revision(&self, _: &AppId, name: &str) -> kube::Result<()> {
        self.env.api_write(|| self.env.api_server.borrow_mut().revisions.remove(name).map(drop)).await
    }

    async fn save_kept_secret(&self, secret: Secret) -> kube::Result<()> {
        let write = || {
            self.env
                .trace(|| format!("{} keeps {:?} in {}", self.name(), value_in(&secret), secret.name_any()));
            self.env.api_server.borrow_mut().kept_secrets.put(secret);
            Ok(())
        };
        self.env.api_write(write).await
    }

    async fn delete_kept_secret(&self, name: &str) -> kube::Result<()> {
        let write = || {
            let mut api_server = self.env.api_server.borrow_mut();
            let kept = api_server.kept_secrets.remove(name)?;
            self.env.trace(|| format!("{} deletes {:?} in {name}", self.name(), value_in(&kept)));
            let confirmed_apps = self.confirmed_apps.borrow();
            self.env.checker.borrow().on_kept_secret_deleted(&kept, self.id, &confirmed_apps, &api_server);
            Ok(())
        };
        self.env.api_write(write).await
    }

    async fn save_tombstone(&self, tombstone: ConfigMap) -> kube::Result<ConfigMap> {
        let write = || {
            let tombstones = &mut self.env.api_server.borrow_mut().tombstones;
            tombstones.check_can_save(&tombstone)?;
            self.env.trace(|| format!("{} writes {:?}", self.name(), tombstone.data));
            self.env.checker.borrow_mut().on_tombstone_written(&tombstone);
            Ok(tombstones.put(tombstone))
        };
        self.env.api_write(write).await
    }

    async fn delete_tombstone(&self, name: &str, version: Option<String>) -> kube::Result<()> {
        let write = || {
            let tombstones = &mut self.env.api_server.borrow_mut().tombstones;
            if version.is_some() {
                tombstones.get_at_version(name, version)?;
            }
            self.env.trace(|| format!("{} deletes {name}", self.name()));
            tombstones.remove(name).map(drop)
        };
        self.env.api_write(write).await
    }

    async fn save_dns_endpoint(&self, endpoint: &DnsEndpoint) -> kube::Result<DnsEndpoint> {
        let write = || {
            let name = endpoint.name_any();
            self.env.api_server.borrow().dns_endpoints.check_can_save(endpoint)?;
            self.check_dns_write(&name, Some(endpoint));
            let mut endpoint = endpoint.clone();
            endpoint.metadata.creation_timestamp.get_or_insert(Time(self.env.wall_time()));
            Ok(self.env.api_server.borrow_mut().dns_endpoints.put(endpoint))
        };
        self.env.api_write(write).await
    }

    async fn delete_dns_endpoint(&self, id: &AppId, version: Option<String>) -> kube::Result<()> {
        let write = || {
            self.env.api_server.borrow().dns_endpoints.get_at_version(&id.name, version)?;
            self.check_dns_write(&id.name, None);
            self.env.api_server.borrow_mut().dns_endpoints.remove(&id.name).map(drop)
        };
        self.env.api_write(write).await
    }

    async fn save_member_status(
        &self,
        member: &Stored<MemberCluster>,
        status: &MemberClusterStatus,
    ) -> kube::Result<Stored<MemberCluster>> {
        let write = || {
            let members = &mut self.env.api_server.borrow_mut().members;
            let member = members.get_at_version(&member.name_any(), member.resource_version())?;
            Ok(members.put(Stored { status: Ok(status.clone()), ..member }))
        };
        self.env.api_write(write).await
    }
}
