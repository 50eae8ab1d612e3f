//! The state as a whole, and whether its caches are synced.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use flotilla_crds::{FleetPolicy, Identity, MemberClusterSpec, Stored, WebApp, blocks::StringMap};
use flotilla_planner::{DeliverableSecrets, FleetAvailability, FleetState, Policy};
use flotilla_proto::{AppId, ClusterName, Digest, Stamp};
use tokio::sync::Notify;

use super::{
    app::AppEntry, budget::Budget, connections::Connections, dependency_index::DependencyIndex,
    dns::DnsCache, failover_turns::FailoverTurns, follow_up::FollowUp, member::MemberEntry,
};

/// The kinds of object that the leader watches and caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WatchedKind {
    Apps,
    Revisions,
    Tombstones,
    Members,
    Secrets,
    KeptSecrets,
    Namespaces,
    Policies,
}

impl WatchedKind {
    const ALL: [Self; 8] = [
        Self::Apps,
        Self::Revisions,
        Self::Tombstones,
        Self::Members,
        Self::Secrets,
        Self::KeptSecrets,
        Self::Namespaces,
        Self::Policies,
    ];
}

/// All that the leader knows.
///
/// Whatever the planner reads is behind an `Arc`, so a snapshot copies nothing. A change goes through `Arc::make_mut`,
/// which copies only while a snapshot shares the value.
///
/// The connections share a lock with the rest, because a stream's reports must be forgotten at the moment it ends.
pub struct LeaderState {
    pub(crate) apps: BTreeMap<AppId, AppEntry>,
    pub(crate) members: BTreeMap<ClusterName, MemberEntry>,
    /// The resource version of the last watch event on any MemberCluster.
    pub(crate) last_member_event_version: Option<String>,
    /// By namespace.
    pub(crate) secrets: BTreeMap<String, Arc<DeliverableSecrets>>,
    /// By namespace.
    pub(crate) namespace_labels: BTreeMap<String, Arc<StringMap>>,
    /// Sorted by name.
    pub(crate) policies: Arc<Vec<Arc<Policy>>>,
    /// The same policies as the API server has them, by name.
    pub(crate) stored_policies: BTreeMap<String, Arc<Stored<FleetPolicy>>>,
    /// Why the last notification to a target failed, by the name of its Secret.
    pub(crate) failing_targets: BTreeMap<String, String>,
    pub(crate) dependency_index: DependencyIndex,
    /// The apps whose growth a quota holds back.
    pub(crate) held_by_quota: BTreeSet<AppId>,
    pub(crate) dns: DnsCache,
    /// The caches that may be missing objects or changes.
    unsynced: BTreeSet<WatchedKind>,

    pub(crate) connections: Connections,
    /// The `outbox_changed` of each stream that waits for its turn in a paced delivery.
    pub(crate) streams_to_wake: VecDeque<Arc<Notify>>,
    /// The planner's view of the clusters, derived from `members` and `connections`.
    pub(crate) fleet: Arc<FleetState>,
    pub(crate) availability: FleetAvailability,

    pub(crate) budget: Budget,
    pub(crate) failover_turns: FailoverTurns,
    pub(crate) follow_ups: Vec<FollowUp>,
}

impl LeaderState {
    pub fn new(lost_after: Duration, failovers_per_minute: u32) -> Self {
        Self {
            apps: BTreeMap::new(),
            members: BTreeMap::new(),
            last_member_event_version: None,
            secrets: BTreeMap::new(),
            namespace_labels: BTreeMap::new(),
            policies: Arc::default(),
            stored_policies: BTreeMap::new(),
            failing_targets: BTreeMap::new(),
            dependency_index: DependencyIndex::default(),
            held_by_quota: BTreeSet::new(),
            dns: DnsCache::default(),
            unsynced: WatchedKind::ALL.into(),
            connections: Connections::new(lost_after),
            streams_to_wake: VecDeque::new(),
            fleet: Arc::default(),
            availability: FleetAvailability::new(lost_after),
            budget: Budget::FULL,
            failover_turns: FailoverTurns::new(failovers_per_minute),
            follow_ups: Vec::new(),
        }
    }

    pub fn take_follow_ups(&mut self) -> Vec<FollowUp> {
        std::mem::take(&mut self.follow_ups)
    }

    /// Returns whether every cache is synced. Until then an object that is not cached may exist, so nothing is decided.
    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    pub(crate) fn mark_unsynced(&mut self, kind: WatchedKind) {
        self.unsynced.insert(kind);
    }

    /// Marks a cache as synced. If it was the last, everything is reconciled, since reconciles were skipped until now.
    pub(crate) fn mark_synced(&mut self, kind: WatchedKind) {
        self.unsynced.remove(&kind);
        if self.is_synced() {
            self.follow_ups.extend(self.apps.keys().cloned().map(FollowUp::reconcile_app_now));
            self.follow_ups.extend(self.members.keys().cloned().map(FollowUp::reconcile_member_now));
            self.schedule_policy_statuses();
        }
    }

    pub(crate) fn schedule_policy_statuses(&mut self) {
        if !self.policies.is_empty() {
            self.follow_ups.push(FollowUp::WritePolicyStatuses);
        }
    }

    pub(crate) fn cached_app(&self, id: &AppId) -> Option<Arc<Stored<WebApp>>> {
        self.apps.get(id)?.app.clone()
    }

    pub(crate) fn apps_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a AppId, &'a AppEntry)> {
        // Ids sort by namespace first.
        self.apps.range(AppId::new(namespace, "")..).take_while(move |(id, _)| *id.namespace == *namespace)
    }

    /// Returns the stamp of the last decision that this leader committed for the app.
    pub fn committed_stamp(&self, id: &AppId) -> Option<Stamp> {
        self.apps.get(id)?.committed_stamp
    }

    pub(crate) fn set_committed_stamp(&mut self, id: &AppId, stamp: Stamp) {
        self.apps.entry(id.clone()).or_default().committed_stamp = Some(stamp);
    }

    /// Returns whether this is the fingerprint of the cluster's approved identity.
    pub(crate) fn is_approved_as(&self, cluster: &ClusterName, fingerprint: Digest) -> bool {
        let identity = self.members.get(cluster).and_then(MemberEntry::approved_identity);
        identity.is_some_and(|identity| identity.fingerprint() == fingerprint)
    }

    pub fn member_spec(&self, cluster: &ClusterName) -> Option<&MemberClusterSpec> {
        self.members.get(cluster)?.member.spec.as_ref().ok()
    }

    /// Returns a name, other than `except`, under which this identity's key or its cluster has joined.
    pub fn other_name_of(&self, identity: &Identity, except: &ClusterName) -> Option<ClusterName> {
        let overlaps =
            |other: &Identity| other.key == identity.key || other.cluster_uid == identity.cluster_uid;
        let mut others = self.members.iter().filter(|(cluster, _)| *cluster != except);
        let (cluster, _) = others.find(|(_, entry)| entry.member.identity().is_some_and(overlaps))?;
        Some(cluster.clone())
    }
}
