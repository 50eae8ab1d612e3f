//! Simulates many clusters cheaply. Each runs the real agent's link over real TLS, with an in-memory member
//! that carries out every instruction at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Parser;
use flotilla_agent::{
    AgentOptions,
    kinds::{AllowedKinds, ChildKind},
    link::{self, AgentIdentity, DEFAULT_LOST_AFTER, LinkHost, LinkMetrics, Membership},
    report::{AgentUpdate, REPORTS_PER_MESSAGE},
};
use flotilla_crds::{
    MemberCluster, Stored,
    hub::{DEFAULT_NAMESPACE, NAME, Profile},
};
use flotilla_daemon::lock;
use flotilla_proto::{
    Action, AgentReason, AppId, AutoscalerStatus, Cause, ChildSet, ClusterName, Digest, Health, Heartbeat,
    Instruction, Intent, MemberFacts, Phase, Refusal, Report, RunId, Slot, Stamp, capability,
    grpc::PrivateKey,
};
use kube::Api;
use serde_json::json;
use tokio::{
    runtime::Runtime,
    sync::{Notify, watch},
    task::JoinHandle,
};

use crate::{
    RUNTIME, cluster::Cluster, object_watcher::ObjectWatcher, simulated_tasks::SimulatedTasks, wait,
};

/// Further agents run on a separate runtime, so that their handshakes do not delay other tests' traffic.
const MAX_AGENTS_ON_SHARED_RUNTIME: usize = 100;
static OVERFLOW_RUNTIME: LazyLock<Runtime> = LazyLock::new(crate::runtime::new_runtime);

static EMPTY_CHILD_SET: LazyLock<Intent> = LazyLock::new(|| Intent::Run(ChildSet::new(Vec::new()).digest()));

/// How many agents are registered and connected at a time.
const BATCH_SIZE: usize = 50;

#[derive(Default)]
pub struct SimulatedAgents(Vec<SimulatedAgent>);

impl Deref for SimulatedAgents {
    type Target = Vec<SimulatedAgent>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for SimulatedAgents {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

pub struct SimulatedAgent {
    pub name: String,
    key: PrivateKey,
    membership: Membership,
    member: Arc<InMemoryMember>,
    runtime: &'static Runtime,
    link: Option<JoinHandle<()>>,
}

struct InMemoryMember {
    name: String,
    metrics: LinkMetrics,
    lost_after: watch::Sender<Duration>,
    update_ready: Notify,
    state: Mutex<InMemoryState>,
}

/// A slot, with the image and replicas of its Deployment.
#[derive(Clone)]
struct InMemoryCopy {
    slot: Slot,
    image: String,
    replicas: u32,
    /// The upper bound of its autoscaler, which sees no load.
    max_replicas: Option<u32>,
}

#[derive(Default)]
struct InMemoryState {
    copies: BTreeMap<AppId, InMemoryCopy>,
    /// Has an entry only for an app that has had tasks.
    tasks: BTreeMap<AppId, SimulatedTasks>,
    unreported: BTreeSet<AppId>,
    heartbeat_due: bool,
    /// How many instructions have arrived.
    instructions: usize,
    /// How many of them were accepted and were more than a restamp.
    changes: usize,
    /// How many replicas of each app can be scheduled, if that is limited.
    capacity: Option<u32>,
    /// Since when each app that has an image tagged `bad` has had it.
    bad_since: BTreeMap<AppId, Instant>,
    /// For each such image that was replaced, how long it had been here.
    bad_image_times: Vec<Duration>,
    /// Every app is reported to have these.
    addresses: Vec<String>,
    facts: Option<MemberFacts>,
}

/// A Deployment's image and replicas, and the upper bound of its autoscaler.
type Workload = (String, u32, Option<u32>);

/// Decodes each child set only once. Thousands of agents get the same, and they share their cores with the hub.
fn workload_of(children: &ChildSet) -> Workload {
    static DECODED: Mutex<BTreeMap<Digest, Workload>> = Mutex::new(BTreeMap::new());
    let known = lock(&DECODED).get(&children.digest()).cloned();
    known.unwrap_or_else(|| {
        let workload = decode_workload(children).unwrap_or_default();
        lock(&DECODED).insert(children.digest(), workload.clone());
        workload
    })
}

fn decode_workload(children: &ChildSet) -> Option<Workload> {
    let objects = children.decode().ok()?;
    let spec = &objects.iter().find(|child| child["kind"] == "Deployment")?["spec"];
    let image = spec["template"]["spec"]["containers"][0]["image"].as_str()?;
    let bound = objects.iter().find_map(|child| child["spec"]["maxReplicas"].as_u64()?.try_into().ok());
    Some((image.to_owned(), spec["replicas"].as_u64()?.try_into().ok()?, bound))
}

impl InMemoryMember {
    fn update(&self, apply: impl FnOnce(&mut InMemoryState)) {
        apply(&mut lock(&self.state));
        self.update_ready.notify_one();
    }

    /// Builds an app's report. An image tagged `bad` cannot be pulled. The message names the cluster, so that
    /// it differs between clusters, and for `wordy:bad` it is very long.
    fn report(&self, state: &mut InMemoryState, app: AppId) -> Option<Report> {
        let InMemoryCopy { slot, image, replicas, max_replicas } = state.copies.get(&app)?;
        let ready_replicas = state.capacity.map_or(*replicas, |capacity| capacity.min(*replicas));
        let (phase, cause) = if image.ends_with(":bad") {
            let message = format!("cannot pull \"{image}\": it is not in the mirror of {}", self.name);
            let message = message.repeat(if image == "wordy:bad" { 100 } else { 1 });
            (Phase::Failed, Some(Cause::new(AgentReason::ImagePullBackOff, message)))
        } else if ready_replicas < *replicas {
            (Phase::Working, Some(Cause::new(AgentReason::Unschedulable, "no room")))
        } else if slot.intent == *EMPTY_CHILD_SET {
            (Phase::Working, Some(Cause::new(AgentReason::Applying, "the app has not been sent here yet")))
        } else {
            (Phase::Done, None)
        };
        let details = state.tasks.get_mut(&app).and_then(|tasks| tasks.carry_out(phase == Phase::Done));
        let addresses = state.addresses.clone();
        let autoscaler = max_replicas.map(|max_replicas| AutoscalerStatus {
            max_replicas,
            desired_replicas: *replicas,
            wants_more: false,
        });
        let image = Some(image.as_str().into());
        let health = Health {
            phase,
            cause,
            ready_replicas,
            autoscaler,
            addresses,
            details,
            image,
            ..Health::default()
        };
        Some(Report { app, slot: Some(*slot), health, refusal: None })
    }

    async fn send_heartbeats(&self) {
        let mut lost_after = self.lost_after.subscribe();
        loop {
            let period = *lost_after.borrow_and_update() / 3;
            self.update(|state| state.heartbeat_due = true);
            tokio::time::timeout(period, lost_after.changed()).await.ok();
        }
    }
}

impl LinkHost for InMemoryMember {
    fn options(&self) -> &AgentOptions {
        static DEFAULTS: LazyLock<AgentOptions> =
            LazyLock::new(|| AgentOptions::parse_from(["flotilla-agent"]));
        &DEFAULTS
    }

    fn metrics(&self) -> &LinkMetrics {
        &self.metrics
    }

    fn lost_after(&self) -> &watch::Sender<Duration> {
        &self.lost_after
    }

    fn update_ready(&self) -> &Notify {
        &self.update_ready
    }

    fn capabilities(&self) -> Vec<String> {
        let mut capabilities = AllowedKinds::default().capabilities(|kind| kind != ChildKind::SECRET);
        capabilities.push(capability::PROMETHEUS.into());
        capabilities
    }

    fn start_stream(&self) {
        self.update(|state| {
            (state.unreported, state.heartbeat_due) = (state.copies.keys().cloned().collect(), true)
        });
    }

    fn receive(&self, instruction: Instruction) {
        self.update(|state| {
            let previous = state.copies.get(&instruction.app).cloned();
            state.instructions += 1;
            let Some(slot) = instruction.applied_to(previous.as_ref().map(|copy| copy.slot)) else { return };
            let (image, replicas, max_replicas) = match (&instruction.action, previous) {
                (Action::Run(children), _) => workload_of(children),
                (Action::Restamp, Some(copy)) => (copy.image, copy.replicas, copy.max_replicas),
                _ => Default::default(),
            };
            if instruction.tasks.is_some() || state.tasks.contains_key(&instruction.app) {
                let tasks = instruction.tasks.map(|set| set.decode().expect("the hub sends valid tasks"));
                state.tasks.entry(instruction.app.clone()).or_default().tasks = tasks.unwrap_or_default();
            }
            if image.ends_with(":bad") {
                state.bad_since.entry(instruction.app.clone()).or_insert_with(Instant::now);
            } else if let Some(since) = state.bad_since.remove(&instruction.app) {
                state.bad_image_times.push(since.elapsed());
            }
            state.changes += usize::from(instruction.action != Action::Restamp);
            state
                .copies
                .insert(instruction.app.clone(), InMemoryCopy { slot, image, replicas, max_replicas });
            state.unreported.insert(instruction.app);
        });
    }

    fn refuse(&self, app: &AppId, refusal: Refusal) {
        panic!("the hub sent an instruction for {app} that cannot be read: {refusal:?}")
    }

    fn next_update(&self) -> Option<AgentUpdate> {
        let mut state = lock(&self.state);
        let due: Vec<_> =
            std::iter::from_fn(|| state.unreported.pop_first()).take(REPORTS_PER_MESSAGE).collect();
        if due.is_empty() {
            let heartbeat = Heartbeat { watching: true, member: state.facts.clone(), ..Heartbeat::default() };
            return std::mem::take(&mut state.heartbeat_due).then_some(AgentUpdate::Heartbeat(heartbeat));
        }
        Some(AgentUpdate::Reports(due.into_iter().filter_map(|app| self.report(&mut state, app)).collect()))
    }
}

impl SimulatedAgent {
    fn new(name: String, profile: &Profile, runtime: &'static Runtime) -> Result<Self> {
        let membership = Membership {
            fleet: profile.fleet,
            cluster: ClusterName::new(&name),
            hubs: profile.advertise.clone(),
            fallback: None,
            pin: profile.pin,
            hub_namespace: DEFAULT_NAMESPACE.into(),
            token: Digest::of(""),
            voucher: None,
        };
        let member = Arc::new(InMemoryMember {
            name: name.clone(),
            metrics: LinkMetrics::default(),
            lost_after: watch::Sender::new(DEFAULT_LOST_AFTER),
            update_ready: Notify::new(),
            state: Mutex::default(),
        });
        Ok(Self { name, key: PrivateKey::generate()?, membership, member, runtime, link: None })
    }

    fn dial(&mut self) {
        self.disconnect();
        let (member, membership) = (self.member.clone(), self.membership.clone());
        let identity = AgentIdentity::unstored(self.key.clone(), self.name.clone());
        self.link = Some(self.runtime.spawn(async move {
            tokio::join!(
                link::stay_connected(member.clone(), identity, membership),
                member.send_heartbeats()
            );
        }));
    }

    /// Opens a new stream now. Until `disconnect`, it then dials again by itself, as an agent does.
    pub fn connect(&mut self) -> Result<()> {
        self.dial();
        wait::until_equal(&format!("{} to connect", self.name), true, || Ok(self.is_connected()))
    }

    pub fn disconnect(&mut self) {
        if let Some(link) = self.link.take() {
            link.abort();
            assert!(RUNTIME.block_on(link).is_err_and(|error| error.is_cancelled()), "a link has ended");
        }
        self.member.metrics.connected.set(0);
    }

    pub fn is_connected(&self) -> bool {
        self.member.metrics.connected.get() == 1
    }

    /// Limits how many replicas of each app can be scheduled, from the next report on.
    pub fn set_capacity(&self, capacity: Option<u32>) {
        lock(&self.member.state).capacity = capacity;
    }

    /// Reports one node with this much allocatable CPU.
    pub fn set_allocatable_cores(&self, cores: u64) {
        let facts = MemberFacts { nodes: 1, allocatable_millicores: cores * 1000, ..MemberFacts::default() };
        self.member.update(|state| (state.facts, state.heartbeat_due) = (Some(facts), true));
    }

    /// Reports these as the addresses of every app here.
    pub fn set_addresses(&self, addresses: &[&str]) {
        lock(&self.member.state).addresses = addresses.iter().map(|&address| address.into()).collect();
        self.report_again();
    }

    pub fn report_again(&self) {
        self.member.update(|state| state.unreported.extend(state.copies.keys().cloned()));
    }

    /// Reports each of its copies under a stamp, and with content, that no hub has sent.
    pub fn report_unknown_stamps(&self) {
        self.member.update(|state| {
            for (app, InMemoryCopy { slot, .. }) in &mut state.copies {
                (slot.stamp, slot.intent) = (Stamp::first(RunId(7)), Intent::Run(Digest::of("made up")));
                state.unreported.insert(app.clone());
            }
        });
    }

    /// Returns what it would report on a new stream.
    pub(crate) fn reports(&self) -> Vec<Report> {
        let mut state = lock(&self.member.state);
        let apps: Vec<_> = state.copies.keys().cloned().collect();
        apps.into_iter().filter_map(|app| self.member.report(&mut state, app)).collect()
    }

    /// Returns how long each image tagged `bad` was here before it was replaced.
    pub(crate) fn bad_image_times(&self) -> Vec<Duration> {
        lock(&self.member.state).bad_image_times.clone()
    }

    /// Returns the image and the replicas of each app that runs here.
    pub fn running_apps(&self) -> BTreeMap<String, (String, u32)> {
        let state = lock(&self.member.state);
        let running = state.copies.iter().filter(|(_, copy)| copy.slot.intent.is_run());
        running.map(|(app, copy)| (app.name.to_string(), (copy.image.clone(), copy.replicas))).collect()
    }
}

impl Drop for SimulatedAgent {
    fn drop(&mut self) {
        self.link.iter().for_each(JoinHandle::abort);
    }
}

impl SimulatedAgents {
    /// Joins `size` clusters to a hub. They are named `c00`, `c01` and so on, and have the labels `env=prod`
    /// and `group`, which is the last digit of the number.
    pub fn join(hub: &impl AsRef<Cluster>, size: usize) -> Result<Self> {
        let mut agents = Self::default();
        agents.add(hub, size)?;
        Ok(agents)
    }

    pub fn add(&mut self, hub: &impl AsRef<Cluster>, count: usize) -> Result<()> {
        self.add_named(hub.as_ref(), count, |number| format!("c{number:02}"))
    }

    /// Joins `count` more clusters. Each MemberCluster is created with its identity, as by a restore, so no
    /// token is needed.
    pub fn add_named(&mut self, hub: &Cluster, count: usize, name: impl Fn(usize) -> String) -> Result<()> {
        let stored = hub.get(&format!("/api/v1/namespaces/{DEFAULT_NAMESPACE}/configmaps/{NAME}"))?;
        let profile = Profile::from_config_map(&serde_json::from_value(stored)?)?;
        let first = self.0.len();
        for number in first..first + count {
            let runtime = if number < MAX_AGENTS_ON_SHARED_RUNTIME { &RUNTIME } else { &OVERFLOW_RUNTIME };
            self.0.push(SimulatedAgent::new(name(number), &profile, runtime)?);
        }
        let object = |(number, SimulatedAgent { name, key, .. }): (usize, &SimulatedAgent)| {
            json!({
                "apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster",
                "metadata": {"name": name, "labels": {"env": "prod", "group": (number % 10).to_string()}},
                "spec": {"identity": {"key": Digest::of(key.public_bytes()), "clusterUid": name}},
            })
        };
        let has_connected =
            |member: Stored<MemberCluster>| member.status.is_ok_and(|status| status.agent_version.is_some());
        let members = ObjectWatcher::start(Api::all(hub.client.clone()), has_connected)?;
        // As in a fleet that grows, each dials as soon as it is registered.
        for batch_start in (first..first + count).step_by(BATCH_SIZE) {
            let batch = self.0.iter().enumerate().skip(batch_start).take(BATCH_SIZE);
            hub.create_all("/apis/flotilla.dev/v1alpha1/memberclusters", batch.map(object))?;
            // Wait for the batch before last. Handshakes that queue for too long time out and are repeated,
            // which costs several times the CPU.
            let earlier_batch = self.0[first..batch_start].iter().rev().skip(BATCH_SIZE).take(BATCH_SIZE);
            wait::until_none_left("a batch to connect", || {
                Ok(earlier_batch.clone().filter(|member| !member.is_connected()).count())
            })?;
            self.0.iter_mut().skip(batch_start).take(BATCH_SIZE).for_each(SimulatedAgent::dial);
        }
        let size = self.0.len();
        members
            .until("the simulated agents", |members| {
                members.values().filter(|&&has_connected| has_connected).count() >= size
            })
            .map(drop)
    }

    pub fn reconnect(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(SimulatedAgent::connect)
    }

    /// Counts the instructions that have changed what runs.
    pub fn change_count(&self) -> usize {
        self.0.iter().map(|agent| lock(&agent.member.state).changes).sum()
    }

    /// Counts all instructions that have arrived, whatever their effect.
    pub fn instruction_count(&self) -> usize {
        self.0.iter().map(|agent| lock(&agent.member.state).instructions).sum()
    }

    /// Returns the indices of the clusters that run an app.
    pub fn indices_running(&self, app: &str) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].running_apps().contains_key(app)).collect()
    }
}
