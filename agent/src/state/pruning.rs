//! Decides which obsolete children may be deleted. A child is obsolete once it is in neither the app's child set nor
//! its tasks.

use super::{app_state::AppState, config_checks::ReferrerVersions, kind_status::KindStatus};
use crate::{
    children::{ChildId, ObservedObject},
    kinds::{ChildKind, Pruning},
};

impl AppState {
    /// Returns the obsolete children that go before anything else is written.
    pub(crate) fn children_to_prune_first(&self) -> Vec<(ChildId, ObservedObject)> {
        self.obsolete_children_pruned(|pruning| pruning == Pruning::First)
    }

    /// Returns the obsolete children that may go now. Most wait until the rollout has ended, as an old pod may need them.
    pub(crate) fn prunable_children(&self) -> Vec<(ChildId, ObservedObject)> {
        if !self.is_fully_rolled_out() {
            let is_in_sync = self.out_of_sync_children().next().is_none();
            return self.obsolete_children_pruned(|pruning| is_in_sync && pruning == Pruning::WhenInSync);
        }
        self.obsolete_children_pruned(|pruning| {
            pruning != Pruning::WhenUnreferenced || !self.has_other_pods()
        })
    }

    pub(crate) fn is_fully_rolled_out(&self) -> bool {
        self.out_of_sync_children().next().is_none()
            && self.workloads().all(|(_, workload)| workload.is_rolled_out())
    }

    /// Returns the obsolete ConfigMaps and Secrets that may go if a check finds that nothing refers to them.
    pub(crate) fn config_to_check(&self) -> Vec<(ChildId, ObservedObject)> {
        let config = self.obsolete_children_pruned(|pruning| pruning == Pruning::WhenUnreferenced);
        // An app with one workload needs no check once that has rolled out.
        if config.is_empty() || (self.is_fully_rolled_out() && !self.has_other_pods()) {
            return Vec::new();
        }
        let mut workloads = self.observed.values().filter_map(|observed| observed.workload.as_ref());
        let is_blind =
            self.used_kinds().any(|(kind, _)| self.may_hide_objects(kind) && kind.row().refers_to_config)
                || self.out_of_sync_children().any(|child_id| !self.is_kind_synced(child_id.kind));
        if is_blind || workloads.any(|workload| workload.may_need_any_config()) { Vec::new() } else { config }
    }

    /// Returns whether the app may have pods besides those of its main Deployment. The end of a rollout does not show
    /// that those are done with old config: a Job may still run, and an object may name it outright.
    fn has_other_pods(&self) -> bool {
        let runs_pods = |kind: ChildKind| kind.is_workload() || kind == ChildKind::CRON_JOB;
        self.observed.iter().any(|(id, observed)| {
            observed.is_applied_by_agent && runs_pods(id.kind) && Some(id) != self.main_workload()
        }) || self.used_kinds().any(|(kind, _)| runs_pods(kind) && self.may_hide_objects(kind))
    }

    /// Returns whether the app may have objects of a kind that are not observed.
    fn may_hide_objects(&self, kind: ChildKind) -> bool {
        !matches!(self.kind_status(kind), KindStatus::Synced | KindStatus::Missing)
            && self.record.as_ref().is_some_and(|record| record.inventory.kinds.contains_key(&kind))
    }

    fn obsolete_children_pruned(&self, accepts: impl Fn(Pruning) -> bool) -> Vec<(ChildId, ObservedObject)> {
        let obsolete = self.obsolete_children().filter(|(child_id, _)| accepts(child_id.kind.row().pruning));
        if self.may_prune() { obsolete.collect() } else { Vec::new() }
    }

    /// Returns the observed children that may refer to a ConfigMap or a Secret.
    pub(crate) fn config_referrers(&self) -> ReferrerVersions {
        let referrers = self.observed.iter().filter(|(child_id, _)| child_id.kind.row().refers_to_config);
        referrers.map(|(child_id, observed)| (child_id.clone(), observed.resource_version.clone())).collect()
    }

    /// Returns the obsolete children that hold any of these node ports. They cannot wait for the end of the rollout,
    /// because a renamed Service cannot be created while the old one has its port.
    pub(crate) fn obsolete_children_holding(&self, node_ports: &[u64]) -> Vec<(ChildId, ObservedObject)> {
        let holds_a_port =
            |observed: &ObservedObject| observed.node_ports.iter().any(|port| node_ports.contains(port));
        self.obsolete_children().filter(|(_, observed)| holds_a_port(observed) && !observed.is_kept).collect()
    }

    /// Returns whether any child that the agent has applied is on the member, and is not being deleted.
    pub(crate) fn has_deletable_children(&self) -> bool {
        self.observed.values().any(|object| object.is_deletable())
    }

    fn may_prune(&self) -> bool {
        self.slot().is_some_and(|slot| slot.intent.is_run()) && !self.may_be_superseded()
    }

    pub(super) fn obsolete_children(&self) -> impl Iterator<Item = (ChildId, ObservedObject)> {
        let is_stub =
            |child_id: &ChildId| self.record.as_ref().is_some_and(|record| record.stubs.contains(child_id));
        // An empty child set says nothing about what the app needs. A running hook may use anything that was there
        // when it started, but for a CronJob, which another cluster may be waiting for.
        let is_hook_running = self.ledger().running().is_some();
        let may_be_needed = move |child_id: &ChildId| {
            self.is_placeholder()
                || (is_hook_running && child_id.kind.row().pruning != Pruning::First)
                || self.tasks().is_some_and(|tasks| tasks.named.contains(child_id))
        };
        self.observed
            .iter()
            .filter(move |(child_id, observed)| {
                observed.is_deletable()
                    && self.is_kind_synced(child_id.kind)
                    && !self.is_desired(child_id)
                    && !is_stub(child_id)
                    && !may_be_needed(child_id)
            })
            .map(|(child_id, observed)| {
                let is_kept = observed.is_kept || self.must_keep(child_id);
                (child_id.clone(), ObservedObject { is_kept, ..(**observed).clone() })
            })
    }
}
