//! Today's planner, started on the objects of the hub in a snapshot, with every agent connected.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use flotilla_crds::{MemberCluster, Stored, WebApp, blocks::StringMap};
use flotilla_planner::{
    Attendance, Copies, Deliverable, Deliverables, Fleet, Input, Link, Member, Memo, StoredRevision,
    Tombstone, Turnout, Verified, Write,
};
use flotilla_proto::{Action, AppId, ClusterName, Instruction, Report, Stamp};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;

use super::read;
use crate::upgrades::{Snapshot, fleet::text};

#[derive(Default)]
pub struct App {
    pub stored: Option<Stored<WebApp>>,
    pub tombstone: Option<Tombstone>,
    revisions: Vec<StoredRevision>,
    copies: Copies,
    committed: Option<Stamp>,
}

pub struct Hub {
    pub apps: BTreeMap<AppId, App>,
    /// What it has done beyond writing status, working off tombstones and restamping.
    pub changes: BTreeSet<String>,
    fleet: Fleet,
    turnout: Turnout,
    /// Both are by namespace.
    secrets: BTreeMap<String, Deliverables>,
    labels: BTreeMap<String, StringMap>,
    now: Timestamp,
    random: u64,
}

/// The hub's process hashes a Secret before the planner sees it, so the hash comes from a delivered copy.
fn deliverable(secret: &Value, snapshot: &Snapshot) -> Deliverable {
    let mut copies = snapshot.members.values().flat_map(|member| &member.children["Secret"]);
    let copy = copies.find(|copy| copy["data"] == secret["data"]).expect("each Secret was delivered");
    let hash = read(&copy["metadata"]["annotations"]["flotilla.dev/secret-hash"]);
    Deliverable { kind: read(&secret["type"]), data: read(&secret["data"]), hash }
}

impl Hub {
    pub fn start(snapshot: &Snapshot, now: Timestamp) -> Self {
        let (apps, changes, fleet, secrets, labels) = Default::default();
        let turnout = Turnout::new(Duration::from_secs(30));
        let mut hub = Self { apps, changes, fleet, turnout, secrets, labels, now, random: 0 };
        for stored in snapshot.clusters.iter().map(read::<Stored<MemberCluster>>) {
            let mut member = Member::new(&stored, Link::Live, Attendance::new(now));
            member.attendance.heard = true;
            let status = stored.status.as_ref().expect("a MemberCluster's status opens");
            member.capabilities = Arc::new(status.capabilities.iter().cloned().collect());
            hub.turnout.follow(None, Some(&member), now);
            hub.fleet.insert(ClusterName::new(&stored.name_any()), member);
        }
        for metadata in snapshot.namespaces.iter().map(|namespace| &namespace["metadata"]) {
            hub.labels.insert(read(&metadata["name"]), read(&metadata["labels"]));
        }
        for secret in &snapshot.secrets {
            let in_namespace = hub.secrets.entry(read(&secret["metadata"]["namespace"])).or_default();
            in_namespace.insert(read(&secret["metadata"]["name"]), deliverable(secret, snapshot));
        }
        for app in &snapshot.apps {
            let id = AppId::new(text(&app["metadata"]["namespace"]), text(&app["metadata"]["name"]));
            hub.apps.entry(id).or_default().stored = Some(read(app));
        }
        for object in &snapshot.revisions {
            let (id, revision) = StoredRevision::read(read(object)).expect("a revision names its app");
            assert!(revision.revision().is_some(), "the revision {} does not open", revision.name);
            hub.apps.entry(id).or_default().revisions.push(revision);
        }
        for object in &snapshot.tombstones {
            let tombstone = Tombstone::from_config_map(&read(object)).expect("a tombstone opens");
            let app = hub.apps.entry(tombstone.app.clone()).or_default();
            app.tombstone = Some(tombstone);
        }
        hub
    }

    pub fn take_report(&mut self, cluster: &ClusterName, report: Report) {
        let app = self.apps.entry(report.app.clone()).or_default();
        app.copies.entry(cluster.clone()).or_default().take_report(report, self.now);
    }

    /// Plans every app once, stores what the plans write, and gives their instructions.
    pub fn reconcile(&mut self) -> Vec<(ClusterName, Instruction)> {
        let mut sends = Vec::new();
        for (id, app) in &mut self.apps {
            self.random += 1;
            let plan = flotilla_planner::plan(&Input {
                id,
                app: app.stored.as_ref(),
                revisions: &app.revisions,
                tombstone: app.tombstone.as_ref(),
                secrets: self.secrets.get(&*id.namespace).unwrap_or(&Deliverables::new()),
                namespace_labels: self.labels.get(&*id.namespace),
                fleet: &self.fleet,
                turnout: &self.turnout,
                has_failover_turn: true,
                copies: &app.copies,
                committed: app.committed,
                memo: &Memo::default(),
                verified: Some(Verified { deleted_with_crd: false }),
                random: self.random,
                now: self.now,
            });
            let plan = plan.expect("the WebApp counts as read live");
            app.committed = plan.commits.or(app.committed);
            for write in plan.writes {
                match write {
                    Write::SaveStatus(status) => app.stored.as_mut().unwrap().status = Ok(*status),
                    Write::SaveTombstone(tombstone) => app.tombstone = Some(tombstone),
                    Write::DropTombstone => app.tombstone = None,
                    Write::DropFinalizer => app.stored = None,
                    Write::SaveRevision { .. } => {
                        _ = self.changes.insert(format!("makes a revision of {id}"))
                    }
                    other => _ = self.changes.insert(format!("writes {other:?} for {id}")),
                }
            }
            for (cluster, instruction) in plan.sends {
                app.copies.entry(cluster.clone()).or_default().note_sent(&instruction);
                if matches!(instruction.action, Action::Run(_)) {
                    self.changes.insert(format!("sends {cluster} other children of {id}"));
                }
                sends.push((cluster, instruction));
            }
        }
        sends
    }
}
