//! The current planner, started on the hub's objects in a snapshot, with every agent connected.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use flotilla_crds::{MemberCluster, Stored, WebApp, WebAppStatus, blocks::StringMap};
use flotilla_planner::{
    AppCopies, ConnectionHistory, ConnectionState, DeferrableWrite, DeliverableSecret, DeliverableSecrets,
    FleetAvailability, FleetState, FleetView, LiveRead, MemberState, ReconcileCache, ReconcileInput,
    RequiredWrite, StoredRevision, Tombstone,
};
use flotilla_proto::{Action, AppId, ClusterName, Instruction, Report, Stamp};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;

use super::stored::deserialize;
use crate::{json::text, upgrades::FleetSnapshot};

#[derive(Default)]
pub struct ReplayedApp {
    pub stored: Option<Stored<WebApp>>,
    pub tombstone: Option<Tombstone>,
    revisions: Vec<StoredRevision>,
    copies: AppCopies,
    last_committed: Option<Stamp>,
}

pub struct ReplayedHub {
    pub apps: BTreeMap<AppId, ReplayedApp>,
    /// Describes what the hub has done besides writing status, finishing deletions and restamping copies.
    pub changes: BTreeSet<String>,
    fleet: FleetState,
    availability: FleetAvailability,
    secrets_by_namespace: BTreeMap<String, DeliverableSecrets>,
    namespace_labels: BTreeMap<String, StringMap>,
    now: Timestamp,
    /// Stands in for the planner's random number.
    reconcile_count: u64,
}

/// Reads a Secret as the planner sees it. The hub's process computes its hash, so that is taken from a delivered copy.
fn deliverable_secret(secret: &Value, snapshot: &FleetSnapshot) -> DeliverableSecret {
    let mut copies = snapshot.members.values().flat_map(|member| &member.children["Secret"]);
    let copy = copies.find(|copy| copy["data"] == secret["data"]).expect("each Secret was delivered");
    let hash = deserialize(&copy["metadata"]["annotations"]["flotilla.dev/secret-hash"]);
    DeliverableSecret { kind: deserialize(&secret["type"]), data: deserialize(&secret["data"]), hash }
}

fn connected_member(stored: &Stored<MemberCluster>, now: Timestamp) -> MemberState {
    let mut member = MemberState::new(stored, ConnectionState::Connected, ConnectionHistory::new(now));
    member.history.has_connected = true;
    let status = stored.status.as_ref().expect("a MemberCluster's status can be read");
    member.capabilities = Arc::new(status.capabilities.iter().cloned().collect());
    member
}

impl ReplayedHub {
    pub fn start(snapshot: &FleetSnapshot, now: Timestamp) -> Self {
        let mut hub = Self {
            apps: BTreeMap::new(),
            changes: BTreeSet::new(),
            fleet: FleetState::new(),
            availability: FleetAvailability::new(Duration::from_secs(30)),
            secrets_by_namespace: BTreeMap::new(),
            namespace_labels: BTreeMap::new(),
            now,
            reconcile_count: 0,
        };
        for stored in snapshot.clusters.iter().map(deserialize::<Stored<MemberCluster>>) {
            let member = connected_member(&stored, now);
            hub.availability.record(None, Some(&member), now);
            hub.fleet.insert(ClusterName::new(&stored.name_any()), Arc::new(member));
        }
        for metadata in snapshot.namespaces.iter().map(|namespace| &namespace["metadata"]) {
            hub.namespace_labels.insert(deserialize(&metadata["name"]), deserialize(&metadata["labels"]));
        }
        for secret in &snapshot.secrets {
            let secrets =
                hub.secrets_by_namespace.entry(deserialize(&secret["metadata"]["namespace"])).or_default();
            secrets.insert(deserialize(&secret["metadata"]["name"]), deliverable_secret(secret, snapshot));
        }
        for app in &snapshot.apps {
            let id = AppId::new(text(&app["metadata"]["namespace"]), text(&app["metadata"]["name"]));
            hub.apps.entry(id).or_default().stored = Some(deserialize(app));
        }
        for object in &snapshot.revisions {
            let (id, revision) = StoredRevision::read(deserialize(object)).expect("a revision names its app");
            assert!(revision.revision().is_some(), "the revision {} cannot be read", revision.name);
            hub.apps.entry(id).or_default().revisions.push(revision);
        }
        for object in &snapshot.tombstones {
            let tombstone =
                Tombstone::from_config_map(&deserialize(object)).expect("a tombstone can be read");
            let app = hub.apps.entry(tombstone.app.clone()).or_default();
            app.tombstone = Some(tombstone);
        }
        hub
    }

    pub fn record_report(&mut self, cluster: &ClusterName, report: Report) {
        let app = self.apps.entry(report.app.clone()).or_default();
        app.copies.entry(cluster.clone()).or_default().record_report(report, self.now);
    }

    /// Plans every app once, makes the plans' writes in memory, and returns their instructions.
    pub fn reconcile(&mut self) -> Vec<(ClusterName, Instruction)> {
        let no_secrets = DeliverableSecrets::new();
        let mut instructions = Vec::new();
        for (id, app) in &mut self.apps {
            self.reconcile_count += 1;
            let input = ReconcileInput {
                id,
                app: app.stored.as_ref(),
                revisions: &app.revisions,
                tombstone: app.tombstone.as_ref(),
                secrets: self.secrets_by_namespace.get(&*id.namespace).unwrap_or(&no_secrets),
                kept_secrets: &[],
                policies: &[],
                usage_of_others: None,
                dependencies: None,
                dns: &Default::default(),
                namespace_labels: self.namespace_labels.get(&*id.namespace),
                fleet: &FleetView::new(&self.fleet, &app.copies),
                availability: &self.availability,
                has_failover_turn: true,
                last_committed: app.last_committed,
                live_read: Some(LiveRead { deleted_with_crd: false }),
                random: self.reconcile_count,
                now: self.now,
            };
            let plan = flotilla_planner::reconcile(&input, &mut ReconcileCache::default());
            let plan = plan.expect("the input includes a live read");
            for write in plan.required_writes {
                self.changes.extend(app.write_required(id, write));
            }
            for write in plan.deferrable_writes {
                match write {
                    DeferrableWrite::UpdateStatus(update) => app.set_status(*update.status),
                    other => _ = self.changes.insert(format!("writes {other:?} for {id}")),
                }
            }
            for (cluster, instruction) in plan.instructions {
                app.copies.entry(cluster.clone()).or_default().record_sent(&instruction);
                if matches!(instruction.action, Action::Run(_)) {
                    self.changes.insert(format!("sends {cluster} other children of {id}"));
                }
                instructions.push((cluster, instruction));
            }
        }
        instructions
    }
}

impl ReplayedApp {
    /// Makes the write if an upgrade may cause it. Otherwise returns a description of it.
    fn write_required(&mut self, id: &AppId, write: RequiredWrite) -> Option<String> {
        match write {
            RequiredWrite::CommitDecision { status, new_stamp } => {
                self.set_status(*status);
                self.last_committed = new_stamp.or(self.last_committed);
            }
            RequiredWrite::SaveTombstone(tombstone) => self.tombstone = Some(tombstone),
            RequiredWrite::DeleteTombstone => self.tombstone = None,
            RequiredWrite::RemoveFinalizer => self.stored = None,
            RequiredWrite::SaveRevision { .. } => return Some(format!("makes a revision of {id}")),
            RequiredWrite::KeepSecret(_) => return Some(format!("keeps a Secret for {id}")),
            RequiredWrite::AddFinalizer => return Some(format!("adds a finalizer to {id}")),
        }
        None
    }

    fn set_status(&mut self, status: WebAppStatus) {
        self.stored.as_mut().expect("only a WebApp that exists has a status").status = Ok(status);
    }
}
