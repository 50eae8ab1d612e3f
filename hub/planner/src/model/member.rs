//! The planner's view of the member clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{DELETE_ORPHANS, MemberCluster, MemberClusterSpec, Stored, condition::Reason};
use flotilla_proto::{ClusterName, Stamp};
use jiff::Timestamp;

use super::{
    connection::{ConnectionHistory, ConnectionState, UnreachableCause},
    explanation::Explanation,
    size::ClusterSize,
};

/// Each member is shared, so that a snapshot of a large fleet is cheap.
pub type FleetState = BTreeMap<ClusterName, Arc<MemberState>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberState {
    pub labels: BTreeMap<String, String>,
    /// The default spec if the MemberCluster cannot be read.
    pub spec: MemberClusterSpec,
    pub join_state: JoinState,
    pub connection: ConnectionState,
    pub history: ConnectionHistory,
    /// What the agent on the current stream can do.
    pub capabilities: Arc<BTreeSet<String>>,
    /// The stamps of the orphans that the user has asked to delete.
    pub orphans_to_delete: BTreeSet<Stamp>,
    /// `None` if the agent has never reported the cluster's nodes.
    pub size: Option<ClusterSize>,
}

impl MemberState {
    pub fn new(
        stored: &Stored<MemberCluster>,
        connection: ConnectionState,
        history: ConnectionHistory,
    ) -> Self {
        let annotation =
            stored.metadata.annotations.as_ref().and_then(|annotations| annotations.get(DELETE_ORPHANS));
        let orphan_ids = annotation.iter().flat_map(|ids| ids.split(','));
        Self {
            labels: stored.metadata.labels.clone().unwrap_or_default(),
            spec: stored.spec.clone().unwrap_or_default(),
            join_state: JoinState::of(stored),
            connection,
            history,
            capabilities: Arc::default(),
            size: stored.status.as_ref().ok().and_then(ClusterSize::settled),
            orphans_to_delete: orphan_ids.filter_map(|id| id.trim().parse().ok()).collect(),
        }
    }

    /// Builds the state from the MemberCluster's status, for the webhook and the CLI, which have no stream to the agent.
    pub fn from_status(stored: &Stored<MemberCluster>, now: Timestamp) -> Self {
        let connection = match &stored.spec {
            Ok(spec) if !spec.approved => ConnectionState::Unreachable(UnreachableCause::Approval),
            _ if stored.is_ready() => ConnectionState::Connected,
            _ => ConnectionState::Unreachable(UnreachableCause::Agent),
        };
        let capabilities = stored.status.iter().flat_map(|status| &status.capabilities).cloned().collect();
        Self {
            capabilities: Arc::new(capabilities),
            ..Self::new(stored, connection, ConnectionHistory::new(now))
        }
    }

    /// Returns whether the cluster is connected and not flapping, and so can be given something new.
    pub(crate) fn is_available(&self) -> bool {
        self.connection == ConnectionState::Connected && !self.history.is_flapping
    }

    /// Returns whether the status shows the cluster as Unreachable. A reconnecting cluster is neither this nor available.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.connection.is_unreachable() || self.history.is_flapping
    }

    /// Returns `Some` exactly when `is_unavailable` is true.
    pub(crate) fn why_unavailable(&self) -> Option<Explanation> {
        match self.connection {
            ConnectionState::Unreachable(cause @ UnreachableCause::Approval) => Some(cause.explain()),
            _ if self.history.is_flapping => Some(Explanation::new(
                Reason::Flapping,
                "the cluster's connection is flapping; it counts again once that is stable",
            )),
            ConnectionState::Unreachable(cause) => Some(cause.explain()),
            ConnectionState::Connected | ConnectionState::Reconnecting => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinState {
    /// No agent has enrolled yet.
    Invited,
    Joined {
        /// The UID of the member's `kube-system` namespace.
        cluster_uid: String,
    },
    /// The MemberCluster cannot be read, so the cluster neither gains nor loses an app.
    Unreadable,
}

impl JoinState {
    pub fn of(member: &Stored<MemberCluster>) -> Self {
        match member.spec.as_ref().map(|spec| &spec.identity) {
            Ok(Some(identity)) => Self::Joined { cluster_uid: identity.cluster_uid.clone() },
            Ok(None) => Self::Invited,
            Err(_) => Self::Unreadable,
        }
    }
}
