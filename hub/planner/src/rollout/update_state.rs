//! How far the new revision has got on one cluster.

use flotilla_proto::ClusterName;
use jiff::Timestamp;

use crate::model::MemberState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum UpdateState {
    /// The cluster is unavailable, its agent is too old, or nothing may be sent to it. It catches up later.
    Skipped,
    /// The cluster has not been disconnected for long enough to be skipped.
    Reconnecting,
    /// A hold keeps the cluster from becoming Ready with the revision until this time.
    Held(Timestamp),
    /// The cluster has not been given the revision.
    Pending,
    Updating,
    Ready,
    /// With the cause, for the user.
    Failed(String),
}

/// The update that the cluster gates are asked about.
pub(super) struct ClusterUpdate<'a> {
    pub cluster: &'a ClusterName,
    pub member: &'a MemberState,
    pub max_concurrent: usize,
}
