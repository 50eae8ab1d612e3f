//! How far the new revision has got on one cluster.

use flotilla_crds::{CheckState, Gate, condition::Reason};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

use crate::model::{Explanation, MemberState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum UpdateState {
    /// The cluster is unavailable, its agent lacks a capability, or nothing may be sent to it. It catches up later.
    Skipped,
    /// The cluster has not been disconnected for long enough to be skipped.
    Reconnecting,
    /// A hold keeps the cluster from becoming Ready with the revision until this time.
    Held(Timestamp),
    /// The cluster has not been given the revision.
    Pending,
    Updating,
    /// Its pods are Ready, and an `after` hook or a check has yet to pass.
    Verifying(Verification),
    Ready,
    /// With the cause, for the user.
    Failed(String),
}

/// The hook or check that an updated cluster waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verification {
    /// Reads like "the check errors".
    pub subject: String,
    /// Empty, or starts with a colon.
    pub detail: String,
    /// `None` for a hook.
    pub check_state: Option<CheckState>,
    /// The check has had only errors for as long as the rollout's deadline.
    pub is_overdue: bool,
}

impl Verification {
    pub fn gate(&self) -> Gate {
        if self.check_state.is_some() { Gate::Check } else { Gate::Hook }
    }

    /// A soak needs readings throughout, but goes on through the bad ones that `failureLimit` allows.
    pub fn restarts_soak(&self) -> bool {
        self.check_state != Some(CheckState::OutOfBounds)
    }

    pub fn explain(&self) -> Explanation {
        let reason = if self.check_state.is_some() { Reason::AwaitingCheck } else { Reason::AwaitingHook };
        Explanation::new(reason, format!("waits for {}{}", self.subject, self.detail))
    }
}

/// The update that the cluster gates are asked about.
pub(super) struct ClusterUpdate<'a> {
    pub cluster: &'a ClusterName,
    pub member: &'a MemberState,
    pub revision: i64,
    pub max_concurrent: usize,
}
