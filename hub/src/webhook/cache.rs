//! The webhook's caches of MemberClusters, namespaces and policies. It cannot use the leader's, since a standby has none.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use flotilla_crds::{FleetPolicy, MemberCluster, QuotaRow, Stored, Usage, blocks::StringMap};
use flotilla_daemon::{
    lock,
    watch::{WatchEvent, WatchFilter, list_and_watch},
};
use flotilla_planner::{FleetState, MemberState, Policy, read_policy};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};

use crate::observe::{namespace_labels, watch_policies};

#[derive(Default)]
pub(super) struct WebhookCache {
    pub dns_domains: Arc<[String]>,
    fleet: Mutex<Option<Arc<FleetState>>>,
    namespace_labels: Mutex<BTreeMap<String, StringMap>>,
    policies: Mutex<Option<BTreeMap<String, CachedPolicy>>>,
}

struct CachedPolicy {
    policy: Arc<Policy>,
    quota_rows: Vec<QuotaRow>,
}

impl WebhookCache {
    pub fn new(dns_domains: Arc<[String]>) -> Self {
        Self { dns_domains, ..Self::default() }
    }

    /// Returns `None` while the watch on MemberClusters is not synced.
    pub fn fleet(&self) -> Option<Arc<FleetState>> {
        lock(&self.fleet).clone()
    }

    pub fn labels_of(&self, namespace: &str) -> Option<StringMap> {
        lock(&self.namespace_labels).get(namespace).cloned()
    }

    /// Returns every policy, sorted by name, and what their statuses say that a namespace uses. Returns `None` while the
    /// watch on them is not synced.
    pub fn policies_and_usage(&self, namespace: &str) -> Option<(Vec<Arc<Policy>>, Usage)> {
        let guard = lock(&self.policies);
        let cached = guard.as_ref()?.values();
        let row = cached.clone().flat_map(|cached| &cached.quota_rows).find(|row| row.namespace == namespace);
        Some((
            cached.map(|cached| cached.policy.clone()).collect(),
            row.map(QuotaRow::usage).unwrap_or_default(),
        ))
    }

    /// Keeps the caches current. Never returns.
    pub async fn keep_current(&self, client: &Client) {
        let (members, namespaces) = (Api::all(client.clone()), Api::all(client.clone()));
        let on_member = |event| self.observe_members(event);
        let on_namespace = |event| self.observe_namespaces(event);
        tokio::join!(
            list_and_watch(
                "MemberClusters for the webhook",
                members,
                WatchFilter::All,
                member_state,
                on_member
            ),
            list_and_watch(
                "namespaces for the webhook",
                namespaces,
                WatchFilter::All,
                namespace_labels,
                on_namespace
            ),
            watch_policies("FleetPolicies for the webhook", client, |event| self.observe_policies(event)),
        );
    }

    fn observe_policies(&self, event: WatchEvent<Stored<FleetPolicy>>) {
        let entry = |stored: Stored<FleetPolicy>| {
            let (name, policy) = (stored.name_any(), Arc::new(read_policy(&stored)));
            (name, CachedPolicy { policy, quota_rows: stored.status.unwrap_or_default().quota })
        };
        match (event, &mut *lock(&self.policies)) {
            (WatchEvent::Listed(stored), cached) => *cached = Some(stored.into_iter().map(entry).collect()),
            (WatchEvent::Applied(stored), Some(cached)) => cached.extend([entry(stored)]),
            (WatchEvent::Deleted(stored), Some(cached)) => _ = cached.remove(&stored.name_any()),
            (_, cached) => *cached = None,
        }
    }

    fn observe_members(&self, event: WatchEvent<(ClusterName, Arc<MemberState>)>) {
        match (event, &mut *lock(&self.fleet)) {
            (WatchEvent::Listed(members), fleet) => *fleet = Some(Arc::new(members.into_iter().collect())),
            (WatchEvent::Applied((cluster, member)), Some(fleet)) => {
                _ = Arc::make_mut(fleet).insert(cluster, member)
            }
            (WatchEvent::Deleted((cluster, _)), Some(fleet)) => _ = Arc::make_mut(fleet).remove(&cluster),
            (_, fleet) => *fleet = None,
        }
    }

    fn observe_namespaces(&self, event: WatchEvent<(String, StringMap)>) {
        let mut cached = lock(&self.namespace_labels);
        match event {
            WatchEvent::Listed(namespaces) => *cached = namespaces.into_iter().collect(),
            WatchEvent::Applied((name, labels)) => _ = cached.insert(name, labels),
            WatchEvent::Deleted((name, _)) => _ = cached.remove(&name),
            WatchEvent::Broken => cached.clear(),
        }
    }
}

fn member_state(member: Stored<MemberCluster>) -> (ClusterName, Arc<MemberState>) {
    (ClusterName::new(&member.name_any()), Arc::new(MemberState::from_status(&member, Timestamp::now())))
}
