//! Simulates many clusters cheaply. Each runs the real agent's link over real TLS, with an in-memory member
//! that carries out every instruction at once.

mod member;
mod tasks;

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use anyhow::Result;
use flotilla_agent::link::{self, AgentIdentity, DEFAULT_LOST_AFTER, LinkMetrics, Membership};
use flotilla_crds::{
    MemberCluster, Stored,
    hub::{DEFAULT_NAMESPACE, NAME, Profile},
};
use flotilla_daemon::lock;
use flotilla_proto::{ClusterName, Digest, Intent, MemberFacts, Report, RunId, Stamp, grpc::PrivateKey};
use kube::Api;
use serde_json::json;
use tokio::{
    runtime::Runtime,
    sync::{Notify, watch},
    task::JoinHandle,
};

use self::member::{InMemoryCopy, InMemoryMember};
use crate::{RUNTIME, cluster::Cluster, object_watcher::ObjectWatcher, wait};

/// Further agents run on a separate runtime, so that their handshakes do not delay other tests' traffic.
const MAX_AGENTS_ON_SHARED_RUNTIME: usize = 100;
static OVERFLOW_RUNTIME: LazyLock<Runtime> = LazyLock::new(crate::runtime::new_runtime);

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
