//! The state of the whole agent: its apps, its watches, and the work that is due.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_proto::{AppId, Instruction, MemberFacts, Refusal};

use super::{
    app_state::{AppState, ScaleTarget},
    kind_status::KindStatus,
    readings::CheckId,
};
use crate::kinds::ChildKind;

#[derive(Default)]
pub struct AgentState {
    pub(crate) apps: BTreeMap<AppId, AppState>,
    /// The kinds that have been listed, and whose watch has not broken since.
    pub(super) synced_kinds: BTreeSet<ChildKind>,
    /// The status of each kind beyond the base ones that some app uses.
    pub(super) kind_statuses: Arc<BTreeMap<ChildKind, KindStatus>>,
    pub(crate) have_used_kinds_changed: bool,
    /// The workload that each autoscaler on the member targets. `None` while that watch is broken.
    pub(super) autoscaler_targets: Option<BTreeMap<AppId, ScaleTarget>>,
    /// The values of `autoscaler_targets`.
    pub(super) scale_targets: Arc<BTreeSet<ScaleTarget>>,
    /// The addresses of each Gateway that has any, by its namespace and name.
    pub(super) gateway_addresses: Arc<BTreeMap<AppId, Vec<String>>>,
    /// A list of the Gateways has succeeded or failed.
    pub(super) has_tried_gateways: bool,
    pub(crate) have_used_gateways_changed: bool,
    pub(crate) is_api_server_ready: bool,
    pub(crate) member_facts: Option<MemberFacts>,
    /// Another agent writes the apps, so the records in memory may be out of date.
    is_standing_by: bool,
    /// A description of each other agent on this member.
    pub(crate) other_agents: Vec<String>,
    pub(super) apps_to_reconcile: Vec<AppId>,
    pub(super) checks_to_measure: BTreeSet<CheckId>,
    /// The apps whose report may have changed.
    pub(crate) apps_to_report: BTreeSet<AppId>,
    pub(crate) is_heartbeat_due: bool,
}

impl AgentState {
    /// Returns the state of an app, and creates it if the app is new.
    pub fn app(&mut self, app_id: &AppId) -> &mut AppState {
        let app = self.apps.entry(app_id.clone()).or_default();
        app.kind_statuses = self.kind_statuses.clone();
        app.scale_targets = self.scale_targets.clone();
        app.gateway_addresses = self.gateway_addresses.clone();
        app.namespace.get_or_insert_with(|| app_id.namespace.clone());
        app
    }

    /// Returns the apps that have come to need a reconcile since the last call.
    pub fn take_apps_to_reconcile(&mut self) -> Vec<AppId> {
        std::mem::take(&mut self.apps_to_reconcile)
    }

    /// Returns whether the watch on every base kind is synced. Until then a child may exist without being observed, so nothing is
    /// written.
    pub fn is_synced(&self) -> bool {
        ChildKind::base().all(|kind| self.synced_kinds.contains(&kind)) && self.autoscaler_targets.is_some()
    }

    /// Returns whether the watches are synced and the API server passed its last probe.
    pub fn is_watching(&self) -> bool {
        self.is_synced() && self.is_api_server_ready
    }

    pub(crate) fn is_standing_by(&self) -> bool {
        self.is_standing_by
    }

    /// Stops all writes, because another agent is making them.
    pub(crate) fn stand_by(&mut self) {
        self.is_standing_by = true;
        self.is_heartbeat_due = true;
    }

    /// Allows writes again. The caller must have reloaded the records first.
    pub(crate) fn resume(&mut self) {
        self.is_standing_by = false;
        self.requeue_all_if_synced();
    }

    pub(super) fn requeue_all_if_synced(&mut self) {
        if self.is_synced() {
            self.apps_to_reconcile.extend(self.apps.keys().cloned());
            self.queue_all_reports();
        }
    }

    pub(crate) fn set_other_agents(&mut self, other_agents: Vec<String>) {
        self.is_heartbeat_due |= self.other_agents != other_agents;
        self.other_agents = other_agents;
    }

    /// Stores the result of a probe, which makes a heartbeat due.
    pub fn set_api_server_ready(&mut self, is_ready: bool) {
        self.is_api_server_ready = is_ready;
        self.is_heartbeat_due = true;
    }

    pub fn set_member_facts(&mut self, facts: MemberFacts) {
        self.is_heartbeat_due |= self.member_facts.as_ref() != Some(&facts);
        self.member_facts = Some(facts);
    }

    /// Forgets what was said on the previous stream. A new one starts with a report for every slot, and the hub then
    /// sends again whatever it still wants.
    pub fn start_stream(&mut self) {
        for app in self.apps.values_mut() {
            app.pending_instruction = None;
            app.refusal = None;
            app.last_report = None;
        }
        self.queue_all_reports();
    }

    /// Queues an instruction for the app's next reconcile, in place of any that is not yet recorded.
    pub fn receive(&mut self, instruction: Instruction) {
        let app_id = instruction.app.clone();
        let app = self.app(&app_id);
        // An instruction that does not match the slot is dropped without an answer. If it replaced one that does
        // match, the hub would wait for ever for that one.
        let matches_slot = |instruction: &Instruction| instruction.applied_to(app.slot()).is_some();
        if !matches_slot(&instruction) && app.pending_instruction.as_ref().is_some_and(matches_slot) {
            return;
        }
        app.pending_instruction = Some(instruction);
        app.refusal = None;
        self.apps_to_reconcile.push(app_id);
    }

    /// Refuses an instruction that could not be decoded.
    pub fn refuse(&mut self, app_id: &AppId, refusal: Refusal) {
        let app = self.app(app_id);
        app.pending_instruction = None;
        app.refusal = Some(refusal);
        self.queue_report(app_id);
    }

    /// Marks an app's report as due. A reconcile does this at its end, so that the hub is not told of each step.
    pub fn queue_report(&mut self, app_id: &AppId) {
        self.apps_to_report.insert(app_id.clone());
    }

    fn queue_all_reports(&mut self) {
        self.apps_to_report.extend(self.apps.keys().cloned());
        self.is_heartbeat_due = true;
    }
}
