//! Many clusters at little cost. Each is the real agent's link, over real TLS, to a member in memory that does at
//! once as it is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::Result;
use clap::Parser;
use flotilla_agent::{
    Options,
    child::Kind,
    identity::{Identity, Membership},
    ledger::{News, REPORTS_PER_MESSAGE},
    link::{self, Host, Line},
};
use flotilla_crds::{
    MemberCluster, Stored,
    hub::{DEFAULT_NAMESPACE, NAME, Profile},
};
use flotilla_daemon::lock;
use flotilla_proto::{
    Action, AppId, Cause, ChildSet, ClusterName, Digest, Health, Heartbeat, Instruction, Intent, Phase,
    Reason, Refusal, Report, RunId, Slot, Stamp, grpc::PrivateKey,
};
use kube::Api;
use serde_json::json;
use tokio::{runtime::Runtime, task::JoinHandle};

use crate::{RUNTIME, cluster::Cluster, mirror::Mirror, wait};

/// Agents past this many run on threads of their own, so that their handshakes hold up no other test's traffic.
const SMALL_CROWD: usize = 100;
static LARGE_CROWDS: LazyLock<Runtime> = LazyLock::new(crate::new_runtime);

pub struct Crowd(pub Vec<StandIn>);

pub struct StandIn {
    pub name: String,
    key: PrivateKey,
    membership: Membership,
    member: Arc<Member>,
    runtime: &'static Runtime,
    link: Option<JoinHandle<()>>,
}

struct Member {
    name: String,
    line: Line,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each slot, with its Deployment's image and replicas.
    slots: BTreeMap<AppId, (Slot, String, u32)>,
    unreported: BTreeSet<AppId>,
    heartbeat_due: bool,
    /// How many instructions have come, and how many of them were more than a restamp.
    instructions: usize,
    changes: usize,
    room: Option<u32>,
}

fn image_and_replicas(children: &ChildSet) -> Option<(String, u32)> {
    let objects = children.decode().ok()?;
    let spec = &objects.iter().find(|child| child["kind"] == "Deployment")?["spec"];
    let image = spec["template"]["spec"]["containers"][0]["image"].as_str()?;
    Some((image.to_owned(), spec["replicas"].as_u64()?.try_into().ok()?))
}

impl Member {
    fn change(&self, act: impl FnOnce(&mut State)) {
        act(&mut lock(&self.state));
        self.line.news.notify_one();
    }

    /// An image tagged `bad` cannot be pulled. Each cluster says so in its own words, and of `wordy:bad` at length.
    fn report(&self, state: &State, app: AppId) -> Option<Report> {
        let (slot, image, replicas) = state.slots.get(&app)?;
        let ready_replicas = state.room.map_or(*replicas, |room| room.min(*replicas));
        let (phase, cause) = match () {
            () if image.ends_with(":bad") => {
                let message = format!("cannot pull \"{image}\": it is not in the mirror of {}", self.name);
                let message = message.repeat(if image == "wordy:bad" { 100 } else { 1 });
                (Phase::Failed, Some(Cause::new(Reason::ImagePullBackOff, message)))
            }
            () if ready_replicas < *replicas => {
                (Phase::Working, Some(Cause::new(Reason::Unschedulable, "no room")))
            }
            () => (Phase::Done, None),
        };
        let health = Health { phase, cause, ready_replicas, ..Health::default() };
        Some(Report { app, slot: Some(*slot), health, refusal: None })
    }

    async fn beat(&self) {
        let mut lost_after = self.line.lost_after.subscribe();
        loop {
            let period = *lost_after.borrow_and_update() / 3;
            self.change(|state| state.heartbeat_due = true);
            tokio::time::timeout(period, lost_after.changed()).await.ok();
        }
    }
}

impl Host for Member {
    fn options(&self) -> &Options {
        static DEFAULTS: LazyLock<Options> = LazyLock::new(|| Options::parse_from(["flotilla-agent"]));
        &DEFAULTS
    }

    fn line(&self) -> &Line {
        &self.line
    }

    fn writes(&self, kind: Kind) -> bool {
        kind != Kind::Secret
    }

    fn start_stream(&self) {
        self.change(|state| {
            (state.unreported, state.heartbeat_due) = (state.slots.keys().cloned().collect(), true)
        });
    }

    fn receive(&self, instruction: Instruction) {
        self.change(|state| {
            let held = state.slots.get(&instruction.app).cloned();
            state.instructions += 1;
            let Some(slot) = instruction.applied_to(held.as_ref().map(|(slot, ..)| *slot)) else { return };
            let (image, replicas) = match (&instruction.action, held) {
                (Action::Run(children), _) => image_and_replicas(children).unwrap_or_default(),
                (Action::Restamp, Some((_, image, replicas))) => (image, replicas),
                _ => Default::default(),
            };
            state.changes += usize::from(instruction.action != Action::Restamp);
            state.slots.insert(instruction.app.clone(), (slot, image, replicas));
            state.unreported.insert(instruction.app);
        });
    }

    fn refuse(&self, app: &AppId, refusal: Refusal) {
        panic!("the hub sent an instruction for {app} that cannot be read: {refusal:?}")
    }

    fn take_news(&self) -> Option<News> {
        let mut state = lock(&self.state);
        let due: Vec<_> =
            std::iter::from_fn(|| state.unreported.pop_first()).take(REPORTS_PER_MESSAGE).collect();
        if due.is_empty() {
            let heartbeat = Heartbeat { watching: true, ..Heartbeat::default() };
            return std::mem::take(&mut state.heartbeat_due).then_some(News::Heartbeat(heartbeat));
        }
        Some(News::Reports(due.into_iter().filter_map(|app| self.report(&state, app)).collect()))
    }
}

impl StandIn {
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
        let member = Arc::new(Member { name: name.clone(), line: Line::default(), state: Mutex::default() });
        Ok(Self { name, key: PrivateKey::generate()?, membership, member, runtime, link: None })
    }

    fn dial(&mut self) {
        self.disconnect();
        let (member, membership) = (self.member.clone(), self.membership.clone());
        let identity = Identity::unstored(self.key.clone(), self.name.clone());
        self.link = Some(self.runtime.spawn(async move {
            tokio::join!(link::stay_linked(member.clone(), identity, membership), member.beat());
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
        self.member.line.connected.set(0);
    }

    pub fn is_connected(&self) -> bool {
        self.member.line.connected.get() == 1
    }

    /// From the next report on, it can schedule only so many of each app's replicas.
    pub fn set_room(&self, room: Option<u32>) {
        lock(&self.member.state).room = room;
    }

    /// Reports each of its copies under a stamp, and with content, that no hub has sent.
    pub fn make_up_stamps(&self) {
        self.member.change(|state| {
            for (app, (slot, ..)) in &mut state.slots {
                (slot.stamp, slot.intent) = (Stamp::first(RunId(7)), Intent::Run(Digest::of("made up")));
                state.unreported.insert(app.clone());
            }
        });
    }

    /// The image and the replicas of each app that runs here.
    pub fn running(&self) -> BTreeMap<String, (String, u32)> {
        let state = lock(&self.member.state);
        let running = state.slots.iter().filter(|(_, (slot, ..))| slot.intent.runs());
        running
            .map(|(app, (_, image, replicas))| (app.name.to_string(), (image.clone(), *replicas)))
            .collect()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.link.iter().for_each(JoinHandle::abort);
    }
}

impl Crowd {
    /// They are named `c00`, `c01` and so on, and labelled `env=prod` and with their last digit as `group`.
    pub fn join(hub: &impl AsRef<Cluster>, size: usize) -> Result<Self> {
        let mut crowd = Self(Vec::new());
        crowd.grow(hub, size)?;
        Ok(crowd)
    }

    pub fn grow(&mut self, hub: &impl AsRef<Cluster>, by: usize) -> Result<()> {
        self.grow_named(hub.as_ref(), by, |number| format!("c{number:02}"))
    }

    /// Each MemberCluster is made with its identity, as by a restore, so no token is needed.
    pub fn grow_named(&mut self, hub: &Cluster, by: usize, name: impl Fn(usize) -> String) -> Result<()> {
        let stored = hub.get(&format!("/api/v1/namespaces/{DEFAULT_NAMESPACE}/configmaps/{NAME}"))?;
        let profile = Profile::from_config_map(&serde_json::from_value(stored)?)?;
        let first = self.0.len();
        for number in first..first + by {
            let runtime = if number < SMALL_CROWD { &RUNTIME } else { &LARGE_CROWDS };
            self.0.push(StandIn::new(name(number), &profile, runtime)?);
        }
        let object = |(number, StandIn { name, key, .. }): (usize, &StandIn)| {
            json!({
                "apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster",
                "metadata": {"name": name, "labels": {"env": "prod", "group": (number % 10).to_string()}},
                "spec": {"identity": {"key": Digest::of(key.public_bytes()), "clusterUid": name}},
            })
        };
        let is_heard =
            |member: Stored<MemberCluster>| member.status.is_ok_and(|status| status.agent_version.is_some());
        let members = Mirror::start(Api::all(hub.client.clone()), is_heard)?;
        // As in a fleet that grows, each dials as soon as it is registered.
        for from in (first..first + by).step_by(50) {
            let batch = self.0.iter().enumerate().skip(from).take(50);
            hub.create_all("/apis/flotilla.dev/v1alpha1/memberclusters", batch.map(object))?;
            // Handshakes that queue for too long time out and are made again, which costs several times the CPU.
            let earlier = self.0[first..from].iter().rev().skip(50).take(50);
            wait::until_none_left("a batch to connect", || {
                Ok(earlier.clone().filter(|member| !member.is_connected()).count())
            })?;
            self.0.iter_mut().skip(from).take(50).for_each(StandIn::dial);
        }
        let size = self.0.len();
        members
            .until("the crowd", |members| members.values().filter(|&&is_heard| is_heard).count() >= size)
            .map(drop)
    }

    pub fn reconnect(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(StandIn::connect)
    }

    /// How many instructions have changed what runs.
    pub fn changes(&self) -> usize {
        self.0.iter().map(|stand_in| lock(&stand_in.member.state).changes).sum()
    }

    /// How many have come, whatever they did.
    pub fn instructions(&self) -> usize {
        self.0.iter().map(|stand_in| lock(&stand_in.member.state).instructions).sum()
    }

    /// The indices of the clusters that run an app.
    pub fn holders(&self, app: &str) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].running().contains_key(app)).collect()
    }
}
