//! A member cluster in memory, which carries out every instruction at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use clap::Parser;
use flotilla_agent::{
    AgentOptions,
    kinds::{AllowedKinds, ChildKind},
    link::{LinkHost, LinkMetrics},
    report::{AgentUpdate, REPORTS_PER_MESSAGE},
};
use flotilla_daemon::lock;
use flotilla_proto::{
    Action, AgentReason, AppId, AutoscalerStatus, Cause, ChildSet, Digest, Health, Heartbeat, Instruction,
    Intent, MemberFacts, Phase, Refusal, Report, Slot, capability,
};
use tokio::sync::{Notify, watch};

use super::tasks::SimulatedTasks;

static EMPTY_CHILD_SET: LazyLock<Intent> = LazyLock::new(|| Intent::Run(ChildSet::new(Vec::new()).digest()));

pub(super) struct InMemoryMember {
    pub name: String,
    pub metrics: LinkMetrics,
    pub lost_after: watch::Sender<Duration>,
    pub update_ready: Notify,
    pub state: Mutex<InMemoryState>,
}

/// A slot, with the image and replicas of its Deployment.
#[derive(Clone)]
pub(super) struct InMemoryCopy {
    pub slot: Slot,
    pub image: String,
    pub replicas: u32,
    /// The upper bound of its autoscaler, which sees no load.
    pub max_replicas: Option<u32>,
}

#[derive(Default)]
pub(super) struct InMemoryState {
    pub copies: BTreeMap<AppId, InMemoryCopy>,
    /// Has an entry only for an app that has had tasks.
    pub tasks: BTreeMap<AppId, SimulatedTasks>,
    pub unreported: BTreeSet<AppId>,
    pub heartbeat_due: bool,
    /// How many instructions have arrived.
    pub instructions: usize,
    /// How many of them were accepted and were more than a restamp.
    pub changes: usize,
    /// How many replicas of each app can be scheduled, if that is limited.
    pub capacity: Option<u32>,
    /// Since when each app that has an image tagged `bad` has had it.
    pub bad_since: BTreeMap<AppId, Instant>,
    /// For each such image that was replaced, how long it had been here.
    pub bad_image_times: Vec<Duration>,
    /// Every app is reported to have these.
    pub addresses: Vec<String>,
    pub facts: Option<MemberFacts>,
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
    pub fn update(&self, apply: impl FnOnce(&mut InMemoryState)) {
        apply(&mut lock(&self.state));
        self.update_ready.notify_one();
    }

    /// Builds an app's report. An image tagged `bad` cannot be pulled. The message names the cluster, so that
    /// it differs between clusters, and for `wordy:bad` it is very long.
    pub fn report(&self, state: &mut InMemoryState, app: AppId) -> Option<Report> {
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

    pub async fn send_heartbeats(&self) {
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
