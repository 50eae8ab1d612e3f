//! One app, its stored objects, and agents that do as they are told when the test lets them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{FINALIZER, Stored, WebApp, WebAppStatus, condition};
use flotilla_proto::{AppId, ClusterName, Health, Instruction, Intent, Phase, Report, Slot, Stamp};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde_json::{Value, json};

use crate::{
    Copies, Fleet, Input, Link, Member, NeedsLiveRead, Plan, Standing, StoredRevision, Tombstone, Verified,
    Write, plan,
};

#[derive(Clone)]
pub struct Model {
    pub id: AppId,
    pub app: Option<Stored<WebApp>>,
    pub revisions: Vec<StoredRevision>,
    pub tombstone: Option<Tombstone>,
    pub secrets: crate::Deliverables,
    pub fleet: Fleet,
    pub copies: Copies,
    pub committed: Option<Stamp>,
    pub crd_is_going: bool,
    pub now: Timestamp,
    /// What each agent has recorded.
    pub slots: BTreeMap<ClusterName, Slot>,
    /// Clusters on which nothing ever gets ready.
    pub stuck: BTreeSet<ClusterName>,
    /// Sent, and not yet delivered.
    pub in_flight: Vec<(ClusterName, Instruction)>,
    pub orphans: BTreeSet<ClusterName>,
    pub live_reads: usize,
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
        let capabilities =
            Arc::new(["v1/ConfigMap", "v1/Service", "apps/v1/Deployment"].map(String::from).into());
        let member = |cluster: &&str| {
            let standing = Standing::Joined { cluster_uid: format!("uid-{cluster}") };
            (
                name(cluster),
                Member {
                    labels: BTreeMap::new(),
                    standing,
                    link: Link::Live,
                    capabilities: Arc::clone(&capabilities),
                },
            )
        };
        Self {
            id: AppId::new("team", "shop"),
            app: None,
            revisions: Vec::new(),
            tombstone: None,
            fleet: clusters.iter().map(member).collect(),
            secrets: [].into(),
            copies: Copies::new(),
            committed: None,
            crd_is_going: false,
            now: "2027-01-05T12:00:00Z".parse().unwrap(),
            slots: BTreeMap::new(),
            stuck: BTreeSet::new(),
            in_flight: Vec::new(),
            orphans: BTreeSet::new(),
            live_reads: 0,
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
        self.member(cluster).link = link;
        self.copies.remove(cluster);
        self.in_flight.retain(|(to, _)| to.as_str() != cluster);
        self.report(&name(cluster));
    }

    pub fn restart_hub(&mut self) {
        self.committed = None;
        for (cluster, member) in self.fleet.clone() {
            self.set_link(cluster.as_str(), member.link);
        }
    }

    pub fn report(&mut self, cluster: &ClusterName) {
        let Some(&slot) =
            self.slots.get(cluster).filter(|_| self.fleet.get(cluster).is_some_and(|m| m.link == Link::Live))
        else {
            return;
        };
        let health = match self.stuck.contains(cluster) && slot.intent.runs() {
            true => Health::default(),
            false => Health { phase: Phase::Done, ready_replicas: u32::MAX, ..Health::default() },
        };
        let report = Report { app: self.id.clone(), slot: Some(slot), health, refusal: None };
        self.copies.entry(cluster.clone()).or_default().take_report(report);
    }

    pub fn plan(&mut self) -> Plan {
        self.draws += 1;
        self.now += SignedDuration::from_millis(1);
        let input = Input {
            id: &self.id,
            app: self.app.as_ref(),
            revisions: &self.revisions,
            tombstone: self.tombstone.as_ref(),
            secrets: &self.secrets,
            fleet: &self.fleet,
            copies: &self.copies,
            committed: self.committed,
            verified: None,
            random: self.draws.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            now: self.now,
        };
        plan(&input).unwrap_or_else(|NeedsLiveRead| {
            self.live_reads += 1;
            plan(&Input { verified: Some(Verified { deleted_with_crd: self.crd_is_going }), ..input })
                .unwrap()
        })
    }

    /// One whole pass. Says whether it did anything.
    pub fn pass(&mut self) -> bool {
        let Plan { writes, sends, commits, orphans, .. } = self.plan();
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
        let held = self.slots.get(cluster);
        if instruction.replaces == held.map(|slot| slot.stamp) {
            let intent = instruction.action.intent().or(held.map(|slot| slot.intent)).unwrap();
            self.slots
                .insert(cluster.clone(), Slot { stamp: instruction.stamp, born: instruction.born, intent });
        }
        self.report(cluster);
    }

    /// Plans and delivers until a pass finds nothing to do. Gives what was delivered, as `CLUSTER ACTION`.
    pub fn settle(&mut self) -> Vec<String> {
        let mut delivered = Vec::new();
        for _ in 0..12 {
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

    pub fn holding(&self, is_it: fn(Intent) -> bool) -> Vec<&str> {
        self.slots
            .iter()
            .filter(|(_, slot)| is_it(slot.intent))
            .map(|(cluster, _)| cluster.as_str())
            .collect()
    }
}

pub const NOTHING: [&str; 0] = [];
