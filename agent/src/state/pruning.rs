//! Decides which obsolete children may be deleted. A child is obsolete once it has left the app's child set.

use super::{app_state::AppState, config_checks::ReferrerVersions};
use crate::{
    children::{ChildId, ObservedObject},
    kinds::{Pruning, WorkloadStatus},
};

impl AppState {
    /// Returns all obsolete children once the rollout has ended, and none while an old pod may still need them.
    pub(crate) fn prunable_children(&self) -> Vec<(ChildId, ObservedObject)> {
        let can_prune_all = self.may_prune()
            && self.out_of_sync_children().next().is_none()
            && self.workloads().all(WorkloadStatus::is_rolled_out);
        if can_prune_all { self.obsolete_children().collect() } else { Vec::new() }
    }

    /// Returns the obsolete ConfigMaps and Secrets. They may go during a rollout, if nothing refers to them.
    pub(crate) fn obsolete_config(&self) -> Vec<(ChildId, ObservedObject)> {
        if !self.may_prune() {
            return Vec::new();
        }
        self.obsolete_children()
            .filter(|(child_id, _)| child_id.kind.row().pruning == Pruning::WhenUnreferenced)
            .collect()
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
        self.obsolete_children().filter(|(_, observed)| holds_a_port(observed)).collect()
    }

    /// Returns whether any child that the agent has applied is on the member, and is not being deleted.
    pub(crate) fn has_deletable_children(&self) -> bool {
        self.observed.values().any(ObservedObject::is_deletable)
    }

    fn may_prune(&self) -> bool {
        self.slot().is_some_and(|slot| slot.intent.is_run()) && !self.may_be_superseded()
    }

    fn obsolete_children(&self) -> impl Iterator<Item = (ChildId, ObservedObject)> {
        let is_stub =
            |child_id: &ChildId| self.record.as_ref().is_some_and(|record| record.stubs.contains(child_id));
        self.observed
            .iter()
            .filter(move |(child_id, observed)| {
                observed.is_deletable() && !self.is_desired(child_id) && !is_stub(child_id)
            })
            .map(|(child_id, observed)| (child_id.clone(), observed.clone()))
    }
}
