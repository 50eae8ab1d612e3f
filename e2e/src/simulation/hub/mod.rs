//! One term of one hub process: the real state and reconciles, on the model of the API server.

mod io;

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

use flotilla_crds::{Stored, WebApp};
use flotilla_daemon::{watch::WatchEvent, work_queue::Requeue};
use flotilla_hub::{
    io::HubIo,
    reconcile::{reconcile_app, reconcile_member},
    state::{LeaderState, StoredTombstone},
};
use flotilla_planner::{KeptSecret, StoredRevision};
use flotilla_proto::{AppId, ClusterName};
use futures::FutureExt;

use super::{
    api_server::WatchPosition,
    constants::{DNS_DOMAIN, NAMESPACE},
    environment::Environment,
    invariants::HubView,
    queue::SimulatedQueue,
    secrets::observe_source,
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
    DnsEndpoints,
}

impl HubWatch {
    pub const ALL: [Self; 8] = [
        Self::Apps,
        Self::Revisions,
        Self::Tombstones,
        Self::Members,
        Self::SourceSecrets,
        Self::KeptSecrets,
        Self::Policies,
        Self::DnsEndpoints,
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
        state.set_dns_domains([DNS_DOMAIN.into()].into());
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
            HubWatch::DnsEndpoints => {
                let event = api_server.dns_endpoints.next_event(position, identity);
                event.map(|event| state.observe_dns_endpoints(event))
            }
        });
        delivered.is_some()
    }

    /// Delivers the events that the watch on DNSEndpoints has waiting. One that is broken stays so.
    pub fn catch_up_with_dns_endpoints(&self) {
        let has_listed = self.watch_positions.borrow()[&HubWatch::DnsEndpoints].is_some();
        while has_listed && self.step_watch(HubWatch::DnsEndpoints) {}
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
            HubWatch::DnsEndpoints => state.observe_dns_endpoints(WatchEvent::Broken),
        });
    }

    pub fn has_seen_all_user_edits(&self) -> bool {
        let (api_server, positions) = (self.env.api_server.borrow(), self.watch_positions.borrow());
        api_server.apps.is_caught_up(positions[&HubWatch::Apps])
            && api_server.members.is_caught_up(positions[&HubWatch::Members])
            && api_server.policies.is_caught_up(positions[&HubWatch::Policies])
    }
}
