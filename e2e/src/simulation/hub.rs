//! One term of one hub process: the real state and reconciles, on the model of the API server.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    convert::identity,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::Context,
    time::Duration,
};

use flotilla_crds::{DnsEndpoint, MemberCluster, MemberClusterStatus, Stored, WebApp};
use flotilla_daemon::{watch::WatchEvent, work_queue::Requeue};
use flotilla_hub::{
    io::{AppEdit, HubIo},
    plan::{AppSnapshot, PlannerOutput},
    reconcile::{reconcile_app, reconcile_member},
    state::{FollowUp, LeaderState, Now, StoredTombstone},
};
use flotilla_planner::{Event, KeptSecret, StoredRevision};
use flotilla_proto::{AppId, ClusterName};
use futures::FutureExt;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, ObjectReference, Secret},
};
use kube::{ResourceExt, core::ObjectMeta};

use super::{
    api_server::{WatchPosition, api_error},
    constants::NAMESPACE,
    environment::{Environment, yield_to_fleet},
    invariants::{HubView, summarise},
    queue::SimulatedQueue,
    secrets::{observe_source, value_in},
};

const LOST_AFTER: Duration = Duration::from_secs(30);
const FAILOVERS_PER_MINUTE: u32 = 600;

/// The watches that are modelled. Namespaces are listed once, and never change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HubWatch {
    Apps,
    Revisions,
    Tombstones,
    Members,
    SourceSecrets,
    KeptSecrets,
    Policies,
}

impl HubWatch {
    pub const ALL: [Self; 7] = [
        Self::Apps,
        Self::Revisions,
        Self::Tombstones,
        Self::Members,
        Self::SourceSecrets,
        Self::KeptSecrets,
        Self::Policies,
    ];
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReconcileKey {
    App(AppId),
    Member(ClusterName),
}

pub struct SimulatedHub {
    pub id: u64,
    /// While this is set, every reconcile of an app waits between its snapshot and the planner.
    pub has_slow_planner: Cell<bool>,
    env: Rc<Environment>,
    state: RefCell<LeaderState>,
    /// The reconciles that the state has asked for, each with its due time, until the queue takes them.
    requested_reconciles: RefCell<Vec<(ReconcileKey, Duration)>>,
    watch_positions: RefCell<BTreeMap<HubWatch, WatchPosition>>,
    /// Each app as its current reconcile has last read it from the API server, or written it. `None` if it was not there.
    confirmed_apps: RefCell<BTreeMap<String, Option<Stored<WebApp>>>>,
    /// The app whose reconcile is taking a step.
    current_app: RefCell<String>,
    /// What the hub had seen when it last planned each app.
    views: RefCell<BTreeMap<String, HubView>>,
    /// The resource version of its last write of each app.
    own_writes: RefCell<BTreeMap<String, usize>>,
}

/// The queue is outside the hub, because the reconciles in it refer to the hub.
pub struct HubProcess {
    pub hub: Rc<SimulatedHub>,
    pub queue: SimulatedQueue<ReconcileKey>,
}

impl HubProcess {
    /// Starts a hub that takes the Lease at once, even if another still acts as the leader.
    pub fn start(env: &Rc<Environment>) -> Self {
        let id = env.random();
        env.api_server.borrow_mut().lease_holder = id;
        let mut state = LeaderState::new(LOST_AFTER, FAILOVERS_PER_MINUTE);
        state.observe_namespaces(WatchEvent::Listed(vec![(NAMESPACE.into(), [].into())]));
        let hub = SimulatedHub {
            id,
            has_slow_planner: Cell::new(false),
            env: env.clone(),
            state: state.into(),
            requested_reconciles: RefCell::default(),
            confirmed_apps: RefCell::default(),
            current_app: RefCell::default(),
            views: RefCell::default(),
            own_writes: RefCell::default(),
            watch_positions: RefCell::new(HubWatch::ALL.map(|watch| (watch, None)).into()),
        };
        Self { hub: hub.into(), queue: SimulatedQueue::default() }
    }

    /// Runs each reconcile that is due until it first waits, so that they are all under way at once.
    #[cfg(test)]
    pub fn start_due_reconciles(&mut self) {
        self.queue.only_starts = true;
        while self.step_reconcile() {}
        self.queue.only_starts = false;
    }

    /// Runs one reconcile until it next waits. Returns false if none is running or due.
    pub fn step_reconcile(&mut self) -> bool {
        self.hub.requested_reconciles.take().into_iter().for_each(|(key, time)| self.queue.add(key, time));
        let hub = self.hub.clone();
        let reconcile = async move |key| {
            let outcome = match key {
                ReconcileKey::App(id) => {
                    hub.confirmed_apps.borrow_mut().remove(&*id.name);
                    let mut reconcile = pin!(reconcile_app(&*hub, &id));
                    let step = |context: &mut Context| {
                        hub.current_app.replace(id.name.to_string());
                        reconcile.poll_unpin(context)
                    };
                    poll_fn(step).await
                }
                ReconcileKey::Member(cluster) => reconcile_member(&*hub, &cluster).await,
            };
            outcome.unwrap_or(Requeue::WithBackoff)
        };
        self.queue.step(&self.hub.env, |key| async move { reconcile(key).await }.boxed_local())
    }
}

impl SimulatedHub {
    /// Returns a short name for the trace.
    pub fn name(&self) -> String {
        format!("hub {:04x}", self.id >> 48)
    }

    /// Delivers the watch's next event. Returns false if there is none.
    pub fn step_watch(&self, watch: HubWatch) -> bool {
        let api_server = self.env.api_server.borrow();
        let mut positions = self.watch_positions.borrow_mut();
        let position = positions.entry(watch).or_default();
        let delivered = self.with_state(|state| match watch {
            HubWatch::Apps => {
                api_server.apps.next_event(position, identity).map(|event| state.observe_apps(event))
            }
            HubWatch::Revisions => {
                let event = api_server.revisions.next_event(position, StoredRevision::read);
                event.map(|event| state.observe_revisions(event))
            }
            HubWatch::Tombstones => {
                let event = api_server.tombstones.next_event(position, StoredTombstone::read);
                event.map(|event| state.observe_tombstones(event))
            }
            HubWatch::Members => {
                let event = api_server.members.next_event(position, identity);
                event.map(|event| state.observe_members(event, self.now()))
            }
            HubWatch::SourceSecrets => {
                let event = api_server.source_secrets.next_event(position, observe_source);
                event.map(|event| state.observe_deliverable_secrets(event))
            }
            HubWatch::KeptSecrets => {
                let read = |secret| Some(KeptSecret::from_secret(secret).expect("a kept Secret can be read"));
                let event = api_server.kept_secrets.next_event(position, read);
                event.map(|event| state.observe_kept_secrets(event))
            }
            HubWatch::Policies => {
                api_server.policies.next_event(position, identity).map(|event| state.observe_policies(event))
            }
        });
        delivered.is_some()
    }

    /// Breaks the watch, so that its next event is a new list.
    pub fn break_watch(&self, watch: HubWatch) {
        self.watch_positions.borrow_mut().insert(watch, None);
        self.with_state(|state| match watch {
            HubWatch::Apps => state.observe_apps(WatchEvent::Broken),
            HubWatch::Revisions => state.observe_revisions(WatchEvent::Broken),
            HubWatch::Tombstones => state.observe_tombstones(WatchEvent::Broken),
            HubWatch::Members => state.observe_members(WatchEvent::Broken, self.now()),
            HubWatch::SourceSecrets => state.observe_deliverable_secrets(WatchEvent::Broken),
            HubWatch::KeptSecrets => state.observe_kept_secrets(WatchEvent::Broken),
            HubWatch::Policies => state.observe_policies(WatchEvent::Broken),
        });
    }

    pub fn has_seen_all_user_edits(&self) -> bool {
        let (api_server, positions) = (self.env.api_server.borrow(), self.watch_positions.borrow());
        api_server.apps.is_caught_up(positions[&HubWatch::Apps])
            && api_server.members.is_caught_up(positions[&HubWatch::Members])
            && api_server.policies.is_caught_up(positions[&HubWatch::Policies])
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

    fn publish_event(&self, _: &ObjectReference, _: Event) {
        self.env.write_count.update(|count| count + 1);
    }

    async fn reserve_planner(&self) -> impl Sized {}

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
                    let latest_own_writes = self.own_writes.borrow().clone();
                    let view = &HubView { latest_own_writes, ..self.views.borrow()[&name].clone() };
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
            let name = tombstone.name_any();
            match tombstone.resource_version() {
                None if tombstones.objects.contains_key(&name) => return Err(api_error(409)),
                None => {}
                version => _ = tombstones.get_at_version(&name, version)?,
            }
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

    async fn save_dns_endpoint(&self, _: &DnsEndpoint) -> kube::Result<DnsEndpoint> {
        unreachable!("the simulated hub has no DNS domains")
    }

    async fn delete_dns_endpoint(&self, _: &AppId, _: Option<String>) -> kube::Result<()> {
        unreachable!("the simulated hub has no DNS domains")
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
