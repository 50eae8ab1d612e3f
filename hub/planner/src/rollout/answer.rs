//! What a gate can answer.

use flotilla_crds::{Gate, condition::Reason};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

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
        Self { reason, message: message.into(), until: None }
    }
}
