//! `Agent`, which holds all that the agent's tasks share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use flotilla_daemon::{admin::Readiness, lock, work_queue::WorkQueue};
use flotilla_proto::{AppId, FleetId, Instruction, Refusal, capability};
use jiff::Timestamp;
use kube::{Client, api::ApiResource};
use tokio::sync::{Notify, watch};
use tonic::Status;
use tracing::warn;

use crate::{
    access::{AccessHost, AccessWorker, OwnObjects},
    apply::NamespacePolicy,
    kinds::{AllowedKinds, ChildKind},
    link::{DEFAULT_LOST_AFTER, LinkHost, LinkMetrics, Membership, Summons},
    metrics::AgentMetrics,
    options::{AgentCommand, AgentOptions},
    prometheus::PrometheusClient,
    report::AgentUpdate,
    state::{AgentState, CheckId, PeerAgents},
};

/// The longest that a failing app waits for its next reconcile. No watch event says that a conflict has ended.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Agent {
    pub options: AgentOptions,
    allowed_kinds: AllowedKinds,
    access: AccessWorker,
    pub client: Client,
    pub prometheus: Option<PrometheusClient>,
    pub fleet: FleetId,
    pub metrics: AgentMetrics,
    pub namespace_policy: NamespacePolicy,
    /// When each namespace was last found to exist and to be allowed.
    pub checked_namespaces: Mutex<BTreeMap<String, Instant>>,
    /// Where each kind beyond the base ones is watched.
    pub discovered_kinds: Mutex<BTreeMap<ChildKind, ApiResource>>,
    pub reconcile_queue: WorkQueue<AppId>,
    pub check_queue: WorkQueue<CheckId>,
    /// Signalled when the watches may have died unnoticed.
    pub restart_watches: Notify,
    /// Signalled when a child has been written whose CRD may have been missing before.
    pub crd_found: Notify,
    /// Signalled when the apps may use other kinds than before.
    pub used_kinds_changed: Notify,
    /// Signalled when an app has started or stopped using Gateways.
    pub used_gateways_changed: Notify,
    /// Signalled when another agent is known or suspected to run on this member.
    pub peers_changed: Notify,
    lost_after: watch::Sender<Duration>,
    update_ready: Notify,
    readiness: Readiness,
    state: Mutex<AgentState>,
    peers: Mutex<PeerAgents>,
}

impl Agent {
    pub fn new(
        AgentCommand { options, allow_kinds, allow_access, .. }: AgentCommand,
        client: Client,
        prometheus: Option<PrometheusClient>,
        membership: &Membership,
        readiness: Readiness,
        metrics: AgentMetrics,
    ) -> Self {
        let presence_name = format!("flotilla-presence-{:016x}", rand::random::<u64>());
        Self {
            namespace_policy: NamespacePolicy::new(&options, &membership.hub_namespace),
            options,
            allowed_kinds: allow_kinds,
            access: AccessWorker::new(allow_access, metrics.open_queries.clone()),
            discovered_kinds: Mutex::default(),
            used_kinds_changed: Notify::new(),
            used_gateways_changed: Notify::new(),
            client,
            prometheus,
            fleet: membership.fleet,
            metrics,
            checked_namespaces: Mutex::default(),
            reconcile_queue: WorkQueue::new(MAX_RETRY_DELAY),
            check_queue: WorkQueue::new(MAX_RETRY_DELAY),
            restart_watches: Notify::new(),
            crd_found: Notify::new(),
            peers_changed: Notify::new(),
            lost_after: watch::Sender::new(DEFAULT_LOST_AFTER),
            update_ready: Notify::new(),
            readiness,
            state: Mutex::default(),
            peers: Mutex::new(PeerAgents::new(presence_name, Timestamp::now())),
        }
    }

    /// Returns whether this agent may watch and write objects of a kind.
    pub fn supports(&self, kind: ChildKind) -> bool {
        self.allowed_kinds.contains(kind) && (!kind.row().holds_secrets || self.options.accept_secrets)
    }

    pub fn is_connected(&self) -> bool {
        self.metrics.link.connected.get() == 1
    }

    /// Reads or changes the state, and then queues the reconciles and the reports that the change has made due.
    pub fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T {
        let mut state = lock(&self.state);
        let result = access(&mut state);
        self.wake_tasks(&mut state);
        result
    }

    fn wake_tasks(&self, state: &mut AgentState) {
        for app_id in state.take_apps_to_reconcile() {
            self.reconcile_queue.add(app_id);
        }
        for check_id in state.take_checks_to_measure() {
            self.check_queue.add(check_id);
        }
        if std::mem::take(&mut state.have_used_kinds_changed) {
            self.used_kinds_changed.notify_one();
        }
        if std::mem::take(&mut state.have_used_gateways_changed) {
            self.used_gateways_changed.notify_one();
        }
        if state.has_updates() {
            self.update_ready.notify_one();
        }
        self.readiness.set(if state.is_watching() {
            Ok(())
        } else {
            Err("the agent is not watching its API server")
        });
    }

    /// Reads or changes what is known about other agents. If one of them is now the writer, this agent stops writing.
    pub fn with_peers<T>(&self, access: impl FnOnce(&mut PeerAgents) -> T) -> T {
        let mut peers = lock(&self.peers);
        let result = access(&mut peers);
        self.react_to_peers(&peers);
        result
    }

    fn react_to_peers(&self, peers: &PeerAgents) {
        self.with_state(|state| {
            state.set_other_agents(peers.descriptions());
            if !peers.may_write(self.is_connected()) && !state.is_standing_by() {
                warn!("standing by, because another agent is writing the apps of this cluster");
                state.stand_by();
            }
        });
        if !peers.is_alone() {
            self.peers_changed.notify_one();
        }
    }

    /// Gives a suspected agent one heartbeat period to publish its presence.
    pub fn suspect_another_agent(&self) {
        let heartbeat_period = *self.lost_after.borrow() / 3;
        let until = Instant::now() + heartbeat_period;
        self.with_peers(|peers| peers.suspect_peer(until));
    }
}

impl LinkHost for Agent {
    fn options(&self) -> &AgentOptions {
        &self.options
    }

    fn metrics(&self) -> &LinkMetrics {
        &self.metrics.link
    }

    fn lost_after(&self) -> &watch::Sender<Duration> {
        &self.lost_after
    }

    fn update_ready(&self) -> &Notify {
        &self.update_ready
    }

    fn capabilities(&self) -> Vec<String> {
        let mut capabilities = self.allowed_kinds.capabilities(|kind| self.supports(kind));
        capabilities.extend(self.prometheus.is_some().then(|| capability::PROMETHEUS.into()));
        capabilities.extend(self.access.allowed.capabilities());
        capabilities
    }

    fn start_stream(&self) {
        self.with_state(AgentState::start_stream);
    }

    fn receive(&self, instruction: Instruction) {
        self.with_state(|state| state.receive(instruction));
    }

    fn refuse(&self, app_id: &AppId, refusal: Refusal) {
        self.with_state(|state| state.refuse(app_id, refusal));
    }

    fn next_update(&self) -> Option<AgentUpdate> {
        self.with_state(AgentState::next_update)
    }

    fn may_connect(&self) -> bool {
        self.with_peers(|peers| peers.may_connect())
    }

    fn on_stream_replaced(&self) {
        self.suspect_another_agent();
    }

    fn on_summons(self: Arc<Self>, summons: Summons) {
        self.access.submit(self.clone(), summons);
    }
}

impl AccessHost for Agent {
    fn agent_namespace(&self) -> &str {
        &self.options.namespace
    }

    fn fleet_id(&self) -> FleetId {
        self.fleet
    }

    fn namespace_policy(&self) -> &NamespacePolicy {
        &self.namespace_policy
    }

    fn own_objects(&self, app_id: &AppId) -> Result<OwnObjects, Status> {
        let state = lock(&self.state);
        let own = state.apps.get(app_id).and_then(OwnObjects::of);
        let own =
            own.ok_or_else(|| Status::not_found(format!("this cluster does not run the app {app_id}")))?;
        // Until the first lists are in, an app would seem to have no pods.
        if !own.has_main_workload() && !state.is_synced() {
            return Err(Status::unavailable("the agent has not read its cluster yet; try again"));
        }
        Ok(own)
    }
}
