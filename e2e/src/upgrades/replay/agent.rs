//! The current agent logic, started on the records and children of one member in a snapshot.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use flotilla_agent::{
    apply::{self, AgentContext, record_store},
    children::{ChildId, DesiredChild, ObservedChild},
    kinds::{ChildKind, PodQuery},
    record::AppRecord,
    report::AgentUpdate,
    state::{AgentState, ObservedAutoscaler, PendingWrite, ScaleTarget},
};
use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{AppId, Cause, FleetId, Instruction, Report, label};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta};

use super::stored::deserialize;
use crate::{json::text, upgrades::snapshot::MemberSnapshot};

pub struct ReplayAgent {
    state: RefCell<AgentState>,
    fleet: FleetId,
    now: Timestamp,
    app_ids: BTreeSet<AppId>,
    /// The Secrets that hold records, by name.
    records: RefCell<BTreeMap<String, Secret>>,
    children: RefCell<BTreeMap<(AppId, ChildId), DynamicObject>>,
    /// A description of each write, deletion and release of a child.
    pub changes: RefCell<BTreeSet<String>>,
}

impl ReplayAgent {
    /// Starts as an agent does: loads the records, lists each kind, and opens a stream.
    pub fn start(snapshot: &MemberSnapshot, now: Timestamp) -> Self {
        let fleet = deserialize(&snapshot.records[0]["metadata"]["labels"][label::FLEET]);
        let records: Vec<Secret> = snapshot.records.iter().map(deserialize).collect();
        let app_id_of =
            |secret: &Secret| AppRecord::from_secret(secret.clone(), fleet).expect("a record parses").0;
        let agent = Self {
            state: RefCell::default(),
            fleet,
            now,
            app_ids: records.iter().map(app_id_of).collect(),
            records: RefCell::new(records.iter().map(|secret| (secret.name_any(), secret.clone())).collect()),
            children: RefCell::default(),
            changes: RefCell::default(),
        };
        records.into_iter().for_each(|secret| record_store::load_record(&agent, secret));
        ChildKind::base().for_each(|kind| agent.list_kind(snapshot, kind));
        agent.list_autoscalers(snapshot);
        agent.with_state(|state| {
            state.set_api_server_ready(true);
            state.start_stream();
        });
        agent
    }

    fn list_kind(&self, snapshot: &MemberSnapshot, kind: ChildKind) {
        let mut listed = Vec::new();
        for stored in snapshot.children.get(kind.name()).into_iter().flatten() {
            let object: DynamicObject = deserialize(stored);
            let child = self.with_state(|state| state.summarize(kind, &object, self.fleet));
            self.children.borrow_mut().insert((child.app_id.clone(), child.id.clone()), object);
            listed.push(child);
        }
        self.with_state(|state| state.observe_children(kind, WatchEvent::Listed(listed)));
    }

    fn list_autoscalers(&self, snapshot: &MemberSnapshot) {
        let autoscalers = snapshot.children["HorizontalPodAutoscaler"].iter().map(|autoscaler| {
            let namespace = text(&autoscaler["metadata"]["namespace"]);
            let target = &autoscaler["spec"]["scaleTargetRef"];
            ObservedAutoscaler {
                id: AppId::new(namespace, text(&autoscaler["metadata"]["name"])),
                target: Some(ScaleTarget {
                    id: AppId::new(namespace, text(&target["name"])),
                    kind: text(&target["kind"]).into(),
                }),
            }
        });
        self.with_state(|state| state.observe_autoscalers(WatchEvent::Listed(autoscalers.collect())));
    }

    pub fn receive(&self, instruction: Instruction) {
        self.with_state(|state| state.receive(instruction));
    }

    /// Reconciles every app once, and returns the reports that have changed.
    pub fn reconcile(&self) -> Vec<Report> {
        for app_id in &self.app_ids {
            apply::reconcile(self, app_id).now_or_never().expect("no call here waits");
        }
        let mut changed_reports = Vec::new();
        while let Some(update) = self.with_state(AgentState::next_update) {
            if let AgentUpdate::Reports(reports) = update {
                changed_reports.extend(reports);
            }
        }
        changed_reports
    }

    /// Takes a child out of the watch's view, and notes that as `VERB APP`.
    fn remove_child(&self, verb: &str, app_id: &AppId, child_id: &ChildId) -> kube::Result<()> {
        self.changes.borrow_mut().insert(format!("{verb} {app_id}"));
        let object =
            self.children.borrow_mut().remove(&(app_id.clone(), child_id.clone())).expect("the child exists");
        let event = WatchEvent::Deleted(ObservedChild::new(child_id.kind, &object));
        self.with_state(|state| state.observe_children(child_id.kind, event));
        Ok(())
    }
}

impl AgentContext for ReplayAgent {
    fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T {
        access(&mut self.state.borrow_mut())
    }

    fn fleet(&self) -> FleetId {
        self.fleet
    }

    fn supports(&self, _: ChildKind) -> bool {
        true
    }

    fn monotonic_now(&self) -> Instant {
        Instant::now()
    }

    fn wall_clock_now(&self) -> Timestamp {
        self.now
    }

    /// Does nothing, because every app is reconciled in every round.
    fn requeue_after(&self, _: &AppId, _: Duration) {}

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        Ok(self.records.borrow().get(name).cloned())
    }

    async fn save_record(&self, secret: &Secret) -> kube::Result<Option<String>> {
        self.records.borrow_mut().insert(secret.name_any(), secret.clone());
        Ok(secret.resource_version())
    }

    async fn delete_record(&self, name: &str, _: Option<String>) -> kube::Result<()> {
        panic!("{name} is deleted, though it is only minutes old")
    }

    async fn ensure_namespace(&self, _: &str) -> Result<(), Cause> {
        Ok(())
    }

    async fn write_child(&self, app_id: &AppId, child: DesiredChild, _: &PendingWrite) -> Result<(), Cause> {
        self.changes.borrow_mut().insert(format!("writes {} of {app_id}", child.id));
        Ok(())
    }

    async fn list_children(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
        let children = self.children.borrow();
        let listed =
            children.iter().filter(|((owner, child_id), _)| owner == app_id && child_id.kind == kind);
        Ok(listed.map(|(_, object)| object.metadata.clone()).collect())
    }

    async fn delete_child(&self, app_id: &AppId, child_id: &ChildId, _: Option<String>) -> kube::Result<()> {
        self.remove_child("deletes", app_id, child_id)
    }

    async fn release_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        _: ObjectMeta,
        _: Option<String>,
    ) -> kube::Result<()> {
        self.remove_child("releases", app_id, child_id)
    }

    async fn diagnose_pods(&self, _: &AppId, _: &PodQuery) -> kube::Result<Option<Cause>> {
        Ok(None)
    }
}
