//! Which clusters run an app and which are leaving it. The status stores this in groups; here it is by cluster.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Assignment, Leaving, WaitingFor, WebAppStatus};
use flotilla_proto::ClusterName;

use super::{
    cluster_map::ClusterMap,
    fleet_view::FleetView,
    member::JoinState,
    removal::{RemovalEvent, RemovalState},
    share::Share,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Assignments {
    /// What each cluster is to run. A leaving cluster keeps its share until it reaches `RemovalState::Removing`.
    pub shares: ClusterMap<Share>,
    /// Clusters that were added to a running app, and have not been Ready yet.
    pub arriving: BTreeSet<ClusterName>,
    /// Only `step_removal` starts or advances a removal.
    leaving: BTreeMap<ClusterName, WaitingFor>,
}

impl Assignments {
    pub fn from_status(status: &WebAppStatus) -> Self {
        let shares = status.assignments.iter().flat_map(|group| {
            let share = Share {
                revision: group.revision,
                replicas: group.replicas,
                max_replicas: group.max_replicas,
            };
            group.clusters.iter().map(move |cluster| (cluster.clone(), share))
        });
        let mut assignments = Self { shares: shares.collect(), ..Self::default() };
        for Leaving { waiting_for, clusters } in &status.leaving {
            assignments.leaving.extend(clusters.iter().map(|cluster| (cluster.clone(), *waiting_for)));
        }
        assignments.arriving =
            status.decision.iter().flat_map(|decision| &decision.arriving).cloned().collect();
        assignments
    }

    /// Forgets the clusters that are no longer members, which leaves their copies running. Returns whether any of them
    /// had a share.
    pub fn forget_former_members(&mut self, fleet: &FleetView) -> bool {
        let is_member = |cluster: &ClusterName| {
            fleet.member(cluster).is_some_and(|member| member.join_state != JoinState::Invited)
        };
        let count = self.shares.len();
        self.shares.retain(|cluster, _| is_member(cluster));
        self.leaving.retain(|cluster, _| is_member(cluster));
        self.shares.len() < count
    }

    pub fn revision_of(&self, cluster: &ClusterName) -> Option<i64> {
        self.shares.get(cluster).map(|share| share.revision)
    }

    pub fn removal_state(&self, cluster: &ClusterName) -> RemovalState {
        match self.leaving.get(cluster) {
            None => RemovalState::Staying,
            Some(WaitingFor::Approval) => RemovalState::AwaitingApproval,
            Some(WaitingFor::Dns) => RemovalState::AwaitingDns,
            Some(WaitingFor::Removal) if !self.shares.contains_key(cluster) => RemovalState::Removing,
            // A status that both assigns a cluster and removes it was edited by hand, and must not cause a removal.
            Some(WaitingFor::Replacement | WaitingFor::Removal) => RemovalState::AwaitingReplacement,
        }
    }

    /// Advances the removal of one cluster's copy.
    pub fn step_removal(&mut self, cluster: &ClusterName, event: RemovalEvent) {
        let state = self.removal_state(cluster).step(event);
        if state == RemovalState::Removing {
            self.shares.remove(cluster);
            self.arriving.remove(cluster);
        }
        match state.waiting_for() {
            Some(waiting_for) => self.leaving.insert(cluster.clone(), waiting_for),
            None => self.leaving.remove(cluster),
        };
    }

    pub fn is_leaving(&self, cluster: &ClusterName) -> bool {
        self.leaving.contains_key(cluster)
    }

    /// Returns whether only DNS keeps the app on any cluster, which means that the user has approved taking it off all.
    pub fn is_ending(&self) -> bool {
        !self.shares.is_empty()
            && self.shares.keys().all(|cluster| self.removal_state(cluster) == RemovalState::AwaitingDns)
    }

    pub fn leaving(&self) -> impl Iterator<Item = &ClusterName> {
        self.leaving.keys()
    }

    pub fn awaiting_approval(&self) -> impl Iterator<Item = &ClusterName> {
        self.leaving().filter(|cluster| self.removal_state(cluster) == RemovalState::AwaitingApproval)
    }

    pub fn removing(&self) -> impl Iterator<Item = &ClusterName> {
        self.leaving().filter(|cluster| self.removal_state(cluster) == RemovalState::Removing)
    }

    /// Returns the clusters that have a share and are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = (&ClusterName, &Share)> {
        self.shares.iter().filter(|(cluster, _)| !self.is_leaving(cluster))
    }

    /// Returns every cluster that may hold a copy, once each.
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.shares.keys().chain(self.removing())
    }

    /// Returns the value of `status.assignments`.
    pub fn share_groups(&self) -> Vec<Assignment> {
        let to_group = |(share, clusters): (Share, _)| {
            let Share { revision, replicas, max_replicas } = share;
            Assignment { revision, replicas, max_replicas, clusters }
        };
        group_by_value(self.shares.iter()).map(to_group).collect()
    }

    /// Returns the value of `status.leaving`.
    pub fn leaving_groups(&self) -> Vec<Leaving> {
        group_by_value(&self.leaving)
            .map(|(waiting_for, clusters)| Leaving { waiting_for, clusters })
            .collect()
    }
}

/// Inverts a map by cluster into sorted lists of the clusters that have each value.
pub(crate) fn group_by_value<'a, T: Ord + Copy + 'a>(
    by_cluster: impl IntoIterator<Item = (&'a ClusterName, &'a T)>,
) -> impl Iterator<Item = (T, Vec<ClusterName>)> {
    let mut groups = BTreeMap::<T, Vec<ClusterName>>::new();
    for (cluster, &value) in by_cluster {
        groups.entry(value).or_default().push(cluster.clone());
    }
    groups.into_iter()
}
