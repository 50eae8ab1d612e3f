//! What a gate can answer.

use flotilla_crds::{Gate, condition::Reason};
use flotilla_proto::{ClusterName, truncate_message};
use jiff::Timestamp;

use crate::model::{ActiveFreeze, Explanation};

/// A stage gate's answer.
pub(super) enum Answer {
    Open,
    Wait(StageWait),
    Fail(StageFailure),
}

impl Answer {
    pub fn wait(gate: Gate, until: Option<Timestamp>, message: String) -> Self {
        Self::Wait(StageWait { gate, until, message })
    }
}

pub(super) struct StageWait {
    /// The value for `status.rollout.waitingFor`.
    pub gate: Gate,
    pub until: Option<Timestamp>,
    /// Completes the sentence "Revision 3 ...".
    pub message: String,
}

pub(super) struct StageFailure {
    /// Sorted by name.
    pub clusters: Vec<ClusterName>,
    /// Completes the sentence "Revision 3 ...".
    pub message: String,
    /// False halts the rollout, whatever `onFailure` says.
    pub may_roll_back: bool,
    /// False if only a retry can mend it.
    pub may_recover: bool,
}

impl StageFailure {
    pub fn new(clusters: Vec<ClusterName>, message: String) -> Self {
        Self { clusters, message, may_roll_back: true, may_recover: true }
    }
}

/// Why one cluster has not been given the revision yet. The cluster's row in the status shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterWait {
    pub reason: Reason,
    pub message: String,
    /// When the wait will end, if that is known.
    pub until: Option<Timestamp>,
}

impl ClusterWait {
    pub(super) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: truncate_message(&message.into()), until: None }
    }

    pub(super) fn because(Explanation { reason, message }: Explanation) -> Self {
        Self::new(reason, message)
    }

    pub(crate) fn frozen(active: &ActiveFreeze) -> Self {
        let (name, policy, until) = (&active.freeze.name, active.policy, active.until);
        let reason = active.freeze.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let message =
            format!("frozen until {until:.0} by the freeze {name} of the FleetPolicy {policy}{reason}");
        Self { until: Some(until), ..Self::new(Reason::Frozen, message) }
    }

    /// Returns the gate that holds the cluster back, if that belongs to a policy or a dependency.
    pub(crate) fn gate(&self) -> Option<Gate> {
        match self.reason {
            Reason::Frozen => Some(Gate::Freeze),
            Reason::AwaitingDependency | Reason::DependencyMissing | Reason::DependencyCycle => {
                Some(Gate::Dependency)
            }
            Reason::OverQuota | Reason::AwaitingQuota | Reason::InvalidPolicy => Some(Gate::Policy),
            _ => None,
        }
    }
}
