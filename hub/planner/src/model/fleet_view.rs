//! The members, each beside one app's copy on it.

use std::ops::Deref;

use flotilla_proto::ClusterName;

use super::{
    cluster_map::ClusterMap,
    connection::ConnectionState,
    copy::{AppCopies, AppCopy},
    member::{FleetState, MemberState},
};

/// Make one for each reconcile. It dereferences to the [`FleetState`], which all reconciles share.
pub struct FleetView<'a> {
    members: &'a FleetState,
    pub(crate) copies: &'a AppCopies,
    /// Each member with its copy, which is `None` while the member is not connected.
    by_cluster: ClusterMap<(&'a MemberState, Option<&'a AppCopy>)>,
}

impl<'a> FleetView<'a> {
    pub fn new(members: &'a FleetState, copies: &'a AppCopies) -> Self {
        let mut remaining = copies.iter().peekable();
        let by_cluster = members.iter().map(|(cluster, member)| {
            while remaining.next_if(|(other, _)| *other < cluster).is_some() {}
            let copy =
                remaining.next_if(|(other, _)| *other == cluster).map_or(AppCopy::EMPTY, |(_, copy)| copy);
            (cluster.clone(), (&**member, (member.connection == ConnectionState::Connected).then_some(copy)))
        });
        Self { members, copies, by_cluster: by_cluster.collect() }
    }

    pub(super) fn member(&self, cluster: &ClusterName) -> Option<&'a MemberState> {
        Some(self.by_cluster.get(cluster)?.0)
    }

    pub(super) fn live_copy(&self, cluster: &ClusterName) -> Option<&'a AppCopy> {
        self.by_cluster.get(cluster)?.1
    }
}

impl Deref for FleetView<'_> {
    type Target = FleetState;

    fn deref(&self) -> &FleetState {
        self.members
    }
}
