//! Holds, which stop the agent from changing a copy until a given time.
//!
//! A hold comes either from `spec.holds`, and is sent with each instruction, or from an annotation on the member's
//! Deployment, and is reported by the agent.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, Hold};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

use super::input::ReconcileInput;

/// The holds in the spec. Expired ones are included, so that the end of a hold needs no new instruction.
pub(crate) struct Holds(BTreeMap<ClusterName, Hold>);

impl Holds {
    pub fn of(decision: &Decision) -> Self {
        Self(decision.holds.iter().map(|hold| (hold.cluster.clone(), hold.clone())).collect())
    }

    /// Returns the end of the cluster's hold in the spec, which is what its agent is told.
    pub fn in_spec(&self, cluster: &ClusterName) -> Option<Timestamp> {
        self.0.get(cluster).map(|hold| hold.until.0)
    }

    /// Returns when the cluster's hold ends, if a hold of either kind is active now.
    pub fn active_until(&self, input: &ReconcileInput, cluster: &ClusterName) -> Option<Timestamp> {
        // The agent decides by its own clock when an annotation's hold ends. It also reports back the hold in its slot,
        // which is ignored here because the spec may have lifted it.
        let annotated = input.live_copy(cluster).and_then(|copy| {
            copy.health()
                .held_until
                .filter(|&until| copy.slot().is_some_and(|slot| slot.held_until != Some(until)))
        });
        self.in_spec(cluster).filter(|&until| input.now < until).max(annotated)
    }

    pub fn describe(&self, cluster: &ClusterName, until: Timestamp) -> String {
        let source = match self.0.get(cluster).filter(|hold| hold.until.0 == until) {
            Some(hold) => hold.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default(),
            None => " by an annotation on its Deployment".into(),
        };
        format!("held until {until:.0}{source}")
    }
}
