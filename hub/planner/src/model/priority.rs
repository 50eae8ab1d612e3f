//! Orders the status updates that may wait, for when the API server is too busy to take them all.

use flotilla_crds::{
    MemberClusterStatus, WebAppStatus,
    condition::{self, Reason, Type},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

/// The most urgent comes first. A decision has no priority, because it is a `RequiredWrite` and never waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusPriority {
    /// The Ready condition is no longer true.
    LossOfReady,
    /// The object has become Ready, or its Stalled condition has changed.
    Outcome,
    Detail,
    /// Some clusters have answered an instruction, and the others are about to.
    PartialReports,
    /// Only a member's counts of apps, nodes and resources have changed.
    Counts,
}

impl StatusPriority {
    pub(crate) fn of_app(previous: &WebAppStatus, next: &WebAppStatus) -> Self {
        let is_sending = next.problems.iter().any(|problem| problem.reason == Reason::Sending.as_ref());
        let otherwise = if is_sending { Self::PartialReports } else { Self::Detail };
        Self::of_conditions(&previous.conditions, &next.conditions).unwrap_or(otherwise)
    }

    pub fn of_member(previous: &MemberClusterStatus, next: &MemberClusterStatus) -> Self {
        let without_counts = |status: &MemberClusterStatus| MemberClusterStatus {
            apps: None,
            nodes: None,
            allocatable: None,
            settled_allocatable: None,
            ..status.clone()
        };
        let otherwise =
            if without_counts(previous) == without_counts(next) { Self::Counts } else { Self::Detail };
        Self::of_conditions(&previous.conditions, &next.conditions).unwrap_or(otherwise)
    }

    fn of_conditions(previous: &[Condition], next: &[Condition]) -> Option<Self> {
        let has_changed = |kind| condition::is_true(previous, kind) != condition::is_true(next, kind);
        if has_changed(Type::Ready) && !condition::is_true(next, Type::Ready) {
            return Some(Self::LossOfReady);
        }
        (has_changed(Type::Ready) || has_changed(Type::Stalled)).then_some(Self::Outcome)
    }
}
