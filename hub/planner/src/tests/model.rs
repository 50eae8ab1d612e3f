//! One app, its stored objects, and agents that do as they are told when the test lets them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{
    FINALIZER, Request, RolloutStatus, Stored, WebApp, WebAppStatus, blocks::StringMap, condition,
};
use flotilla_proto::{
    Action, AppId, Cause, ClusterName, Health, Instruction, Intent, Phase, Reason, Report, Slot, Stamp,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde_json::{Value, json};

use super::invariants;
use crate::{
    Attendance, Copies, Fleet, Input, Link, Member, NeedsLiveRead, Plan, StoredRevision, Tombstone, Turnout,
    Verified, Write, plan_in_slices,
};

const LOST_AFTER: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone)]
pub struct Model {
    pub id: AppId,
    pub app: Option<Stored<WebApp>>,
    pub revisions: Vec<StoredRevision>,
    pub tombstone: Option<Tombstone>,
    pub secrets: crate::Deliverables,
    pub fleet: Fleet,
    pub turnout: Turnout,
    pub namespace_labels: Option<StringMap>,
    pub has_failover_turn: bool,
    pub copies: Copies,
    pub committed: Option<Stamp>,
    pub crd_is_going: bool,
    pub now: Timestamp,
    /// What each agent has recorded.
    pub slots: BTreeMap<ClusterName, Slot>,
    /// Clusters on which nothing ever gets ready.
    pub stuck: BTreeSet<ClusterName>,
    /// The replica count that each agent was last given.
    pub replicas: BTreeMap<ClusterName, u32>,
    /// The image that each agent was last given. One tagged `bad` cannot be pulled, while the old pods stay ready.
    pub images: BTreeMap<ClusterName, String>,
    /// Clusters that can schedule only so many.
    pub room: BTreeMap<ClusterName, u32>,
    /// What autoscalers have chosen.
    pub scaled_to: BTreeMap<ClusterName, u32>,
    /// Sent, and not yet delivered.
    pub in_flight: Vec<(ClusterName, Instruction)>,
    pub orphans: BTreeSet<ClusterName>,
    pub live_reads: usize,
    /// How many calls of the planner gave no plan, because more was to be rendered.
    pub slices: usize,
    memo: std::rc::Rc<crate::Memo>,
    draws: u64,
}

pub fn name(cluster: &str) -> ClusterName {
    ClusterName::new(cluster)
}

pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusters": clusters}})
}

impl Model {
    pub fn new(clusters: &[&str]) -> Self {
        let capabilities = Arc::new(
            [
                "v1/ConfigMap",
                "v1/Service",
                "apps/v1/Deployment",
                "autoscaling/v2/HorizontalPodAutoscaler",
                "gateway.networking.k8s.io/v1/HTTPRoute",
            ]
            .map(String::from)
            .into(),
        );
        let now = "2027-01-05T12:00:00Z".parse().unwrap();
        let member = |cluster: &&str| {
            let spec = json!({"identity": {"key": "0".repeat(64), "clusterUid": format!("uid-{cluster}")}});
            let stored = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            let mut attendance = Attendance::new(now);
            attendance.follow(Link::Awaited, Link::Live, now, LOST_AFTER);
            (
                name(cluster),
                Member {
                    capabilities: Arc::clone(&capabilities),
                    ..Member::new(&stored, Link::Live, attendance)
                },
            )
        };
        let (fleet, mut turnout): (Fleet, _) =
            (clusters.iter().map(member).collect(), Turnout::new(LOST_AFTER));
        fleet.values().for_each(|member| _ = turnout.follow(None, Some(member), now));
        Self {
            id: AppId::new("team", "shop"),
            app: None,
            revisions: Vec::new(),
            tombstone: None,
            fleet,
            turnout,
            namespace_labels: Some([].into()),
            has_failover_turn: true,
            room: BTreeMap::new(),
            images: BTreeMap::new(),
            replicas: BTreeMap::new(),
            scaled_to: BTreeMap::new(),
            secrets: [].into(),
            copies: Copies::new(),
            committed: None,
            crd_is_going: false,
            now,
            slots: BTreeMap::new(),
            stuck: BTreeSet::new(),
            in_flight: Vec::new(),
            orphans: BTreeSet::new(),
            live_reads: 0,
            slices: 0,
            memo: Default::default(),
            draws: 0,
        }
    }

    pub fn running(clusters: &[&str], spec: Value) -> Self {
        let mut model = Self::new(clusters);
        model.apply(spec);
        model.settle();
        model
    }

    /// Makes or replaces the spec. It has the image `shop:1` on all clusters, unless `fields` says otherwise.
    pub fn apply(&mut self, fields: Value) {
        let mut spec = json!({"image": "shop:1", "placement": {"all": true}});
        spec.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
        let metadata = json!({"namespace": "team", "name": "shop", "uid": format!("uid-{}", self.draws), "generation": 1});
        let fresh: Stored<WebApp> =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        // A clone of the model may give the same generation another spec.
        self.memo = Default::default();
        match &mut self.app {
            Some(app) => {
                (app.spec, app.metadata.generation) = (fresh.spec, app.metadata.generation.map(|g| g + 1))
            }
            None => self.app = Some(fresh),
        }
    }

    pub fn delete(&mut self) {
        self.app.take_if(|app| app.metadata.finalizers.is_none());
        self.app.iter_mut().for_each(|app| app.metadata.deletion_timestamp = Some(Time(self.now)));
    }

    pub fn member(&mut self, cluster: &str) -> &mut Member {
        self.fleet.get_mut(cluster).unwrap()
    }

    /// Ends the cluster's stream, and with `Link::Live` opens a new one.
    pub fn set_link(&mut self, cluster: &str, link: Link) {
        let (before, now) = (self.member(cluster).clone(), self.now);
        let member = self.fleet.get_mut(cluster).unwrap();
        member.link = link;
        member.attendance.follow(before.link, link, now, LOST_AFTER);
        self.turnout.follow(Some(&before), Some(member), now);
        self.copies.remove(cluster);
        self.in_flight.retain(|(to, _)| to.as_str() != cluster);
        self.report(&name(cluster));
    }

    pub fn restart_hub(&mut self) {
        (self.committed, self.memo) = Default::default();
        for (cluster, member) in self.fleet.clone() {
            self.member(cluster.as_str()).attendance.since = self.now;
            self.set_link(cluster.as_str(), member.link);
        }
    }

    pub fn report(&mut self, cluster: &ClusterName) {
        let Some(&slot) =
            self.slots.get(cluster).filter(|_| self.fleet.get(cluster).is_some_and(|m| m.link == Link::Live))
        else {
            return;
        };
        let (wanted, ready_replicas) = (self.wanted_on(cluster), self.ready_on(cluster));
        let health = Health {
            ready_replicas,
            scaled_to: self.scaled_to.contains_key(cluster).then_some(wanted),
            ..Health::default()
        };
        let health = match () {
            () if slot.intent.runs() && self.stuck.contains(cluster) => {
                Health { cause: Some(Cause::new(Reason::ProbeFailing, "no answer")), ..health }
            }
            () if slot.intent.runs()
                && self.images.get(cluster).is_some_and(|image| image.ends_with(":bad")) =>
            {
                Health {
                    phase: Phase::Failed,
                    cause: Some(Cause::new(Reason::ImagePullBackOff, "no such image")),
                    ..health
                }
            }
            () if ready_replicas < wanted => {
                Health { cause: Some(Cause::new(Reason::Unschedulable, "no room")), ..health }
            }
            () => Health { phase: Phase::Done, ..health },
        };
        self.report_health(cluster, health);
    }

    pub fn report_health(&mut self, cluster: &ClusterName, health: Health) {
        let slot = self.slots[cluster];
        let report = Report { app: self.id.clone(), slot: Some(slot), health, refusal: None };
        self.copies.entry(cluster.clone()).or_default().take_report(report, self.now);
    }

    fn wanted_on(&self, cluster: &ClusterName) -> u32 {
        let runs = self.slots.get(cluster).is_some_and(|slot| slot.intent.runs());
        self.replicas.get(cluster).max(self.scaled_to.get(cluster)).copied().filter(|_| runs).unwrap_or(0)
    }

    /// What really serves there, whether the hub knows or not.
    pub fn ready_on(&self, cluster: &ClusterName) -> u32 {
        let room = if self.stuck.contains(cluster) { Some(&0) } else { self.room.get(cluster) };
        self.wanted_on(cluster).min(room.copied().unwrap_or(u32::MAX))
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn annotate(&mut self, request: Request, id: &str) {
        let annotations = self.app.as_mut().unwrap().metadata.annotations.get_or_insert_default();
        annotations.insert(request.annotation().into(), id.into());
    }

    /// Names the id that the hub waits for.
    pub fn grant(&mut self, request: Request) {
        let id = self.status().awaiting.clone().id(request).take().unwrap();
        self.annotate(request, &id);
    }

    pub fn plan(&mut self) -> Plan {
        self.draws += 1;
        self.now += SignedDuration::from_millis(1);
        let memo = self.memo.clone();
        let mut input = Input {
            id: &self.id,
            app: self.app.as_ref(),
            revisions: &self.revisions,
            tombstone: self.tombstone.as_ref(),
            secrets: &self.secrets,
            namespace_labels: self.namespace_labels.as_ref(),
            fleet: &self.fleet,
            turnout: &self.turnout,
            has_failover_turn: self.has_failover_turn,
            copies: &self.copies,
            committed: self.committed,
            memo: &memo,
            verified: None,
            random: self.draws.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            now: self.now,
        };
        loop {
            match plan_in_slices(&input) {
                Ok(Some(plan)) => return plan,
                Ok(None) => self.slices += 1,
                Err(NeedsLiveRead) => {
                    self.live_reads += 1;
                    assert_eq!(
                        input.verified.replace(Verified { deleted_with_crd: self.crd_is_going }),
                        None
                    );
                }
            }
        }
    }

    /// One whole pass. Says whether it did anything.
    pub fn pass(&mut self) -> bool {
        let plan = self.plan();
        invariants::check(self, &plan);
        let Plan { writes, sends, commits, orphans, .. } = plan;
        let acted = !writes.is_empty() || !sends.is_empty();
        writes.into_iter().for_each(|write| self.write(write));
        (self.committed, self.orphans) = (commits.or(self.committed), orphans);
        for (cluster, instruction) in sends {
            assert!(self.copies.entry(cluster.clone()).or_default().note_sent(&instruction));
            self.in_flight.push((cluster, instruction));
        }
        acted
    }

    pub fn write(&mut self, write: Write) {
        match (write, &mut self.app) {
            (Write::AddFinalizer, Some(app)) => app.metadata.finalizers = Some(vec![FINALIZER.into()]),
            (Write::DropFinalizer, app) => (*app, self.revisions) = (None, Vec::new()),
            (Write::SaveStatus(status), Some(app)) => {
                app.status = Ok(serde_json::from_value(json!(status)).unwrap());
            }
            (Write::SaveRevision { number, revision }, Some(app)) => {
                let owner = OwnerReference { uid: app.metadata.uid.clone().unwrap(), ..Default::default() };
                let (_, stored) =
                    StoredRevision::read(revision.to_object(&self.id, number, Some(owner))).unwrap();
                self.revisions.retain(|other| other.name != stored.name);
                self.revisions.push(stored);
            }
            (Write::DropRevision(name), _) => self.revisions.retain(|stored| stored.name != name),
            (Write::SaveTombstone(tombstone), _) => self.tombstone = Some(tombstone),
            (Write::DropTombstone, _) => self.tombstone = None,
            (write, _) => panic!("unexpected {write:?}"),
        }
    }

    pub fn deliver(&mut self, cluster: &ClusterName, instruction: &Instruction) {
        if let Some(slot) = instruction.applied_to(self.slots.get(cluster).copied()) {
            self.slots.insert(cluster.clone(), slot);
            if let Action::Run(children) = &instruction.action {
                let children = children.decode().unwrap();
                let spec = &children.iter().find(|child| child["kind"] == "Deployment").unwrap()["spec"];
                self.replicas.insert(cluster.clone(), spec["replicas"].as_u64().unwrap().try_into().unwrap());
                self.images.insert(
                    cluster.clone(),
                    spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap().into(),
                );
            }
        }
        self.report(cluster);
    }

    /// Plans and delivers until a pass finds nothing to do. Gives what was delivered, as `CLUSTER ACTION`.
    pub fn settle(&mut self) -> Vec<String> {
        let mut delivered = Vec::new();
        for _ in 0..40 {
            if !self.pass() && self.in_flight.is_empty() {
                return delivered;
            }
            for (cluster, instruction) in std::mem::take(&mut self.in_flight) {
                let action = format!("{:?}", instruction.action);
                delivered.push(format!("{cluster} {}", action.split('(').next().unwrap()));
                self.deliver(&cluster, &instruction);
            }
        }
        panic!("the planner does not come to rest: {:#?}", self.plan());
    }

    /// Settles, lets a fault last for as long as it takes to fail a revision, and settles again.
    pub fn settle_past_grace(&mut self) -> Vec<String> {
        let first = self.settle();
        self.wait(30);
        [first, self.settle()].concat()
    }

    pub fn status(&self) -> &WebAppStatus {
        self.app.as_ref().unwrap().status.as_ref().unwrap()
    }

    pub fn reason(&self) -> &str {
        &condition::find(&self.status().conditions, condition::Type::Ready).unwrap().reason
    }

    /// `CLUSTER STATE REASON` for each row.
    pub fn rows(&self) -> Vec<String> {
        let rows = self.status().clusters.iter();
        rows.map(|row| format!("{} {} {}", row.name, row.state, row.reason).trim_end().to_owned()).collect()
    }

    /// `CLUSTER=REPLICAS` for each cluster that runs the app.
    pub fn shares(&self) -> String {
        let running = self.holding(Intent::runs).into_iter();
        running.map(|cluster| format!("{cluster}={}", self.replicas[cluster])).collect::<Vec<_>>().join(" ")
    }

    /// The tag that each cluster runs, in the order of their names.
    pub fn tags(&self) -> String {
        let running = self.holding(Intent::runs).into_iter();
        running.map(|cluster| self.images[cluster].trim_start_matches("shop:")).collect::<Vec<_>>().join(" ")
    }

    pub fn rollout(&self) -> &RolloutStatus {
        self.status().rollout.as_ref().unwrap()
    }

    /// Why the app is not where its placement would have it.
    pub fn remark(&self) -> &str {
        condition::find(&self.status().conditions, condition::Type::Placed)
            .map_or("", |placed| &placed.reason)
    }

    pub fn holding(&self, is_it: fn(Intent) -> bool) -> Vec<&str> {
        self.slots
            .iter()
            .filter(|(_, slot)| is_it(slot.intent))
            .map(|(cluster, _)| cluster.as_str())
            .collect()
    }
}

pub const NOTHING: [&str; 0] = [];
