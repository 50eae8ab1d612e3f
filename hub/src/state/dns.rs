//! What the leader knows about DNS: the apps' DNSEndpoints, and their claims to hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{DnsEndpoint, DnsMemory, Stored, WebApp};
use flotilla_planner::{DnsInput, HostClaim, ObservedEndpoint};
use flotilla_proto::AppId;
use jiff::Timestamp;

/// The state of the watch on DNSEndpoints. No app waits for it, except to change its records or to leave a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DnsWatch {
    #[default]
    Loading,
    Synced,
    CrdMissing,
    Failing(String),
}

#[derive(Default)]
pub(crate) struct DnsCache {
    /// DNS is off if there are none.
    pub domains: Arc<[String]>,
    pub watch: DnsWatch,
    pub endpoints: BTreeMap<AppId, Arc<DnsEndpoint>>,
    /// The latest resource version that the watch has delivered.
    pub watched_version: Option<String>,
    pub write_errors: BTreeMap<AppId, String>,
    /// For each host, the claims in the cached WebApps' decisions.
    claims: BTreeMap<String, BTreeSet<(Timestamp, AppId)>>,
    /// For each host, the apps whose DNSEndpoints have it.
    publishers: BTreeMap<String, BTreeSet<AppId>>,
}

pub(crate) fn dns_memory(app: &Stored<WebApp>) -> Option<&DnsMemory> {
    app.status.as_ref().ok()?.decision.as_ref()?.dns.as_deref()
}

impl DnsCache {
    pub fn input_for(&self, id: &AppId, app: Option<&Stored<WebApp>>) -> DnsInput {
        let endpoint = match (&self.watch, self.endpoints.get(id)) {
            (DnsWatch::Synced, Some(object)) => ObservedEndpoint::Present(object.clone()),
            (DnsWatch::Synced, None) => ObservedEndpoint::Absent,
            (DnsWatch::CrdMissing, _) => ObservedEndpoint::CrdMissing,
            (DnsWatch::Loading | DnsWatch::Failing(_), _) => ObservedEndpoint::Unknown,
        };
        let error =
            if let DnsWatch::Failing(error) = &self.watch { Some(error) } else { self.write_errors.get(id) };
        let in_spec =
            app.and_then(|app| app.spec.as_ref().ok()?.dns.as_ref()).into_iter().flat_map(|dns| &dns.hosts);
        let claimed = app.and_then(dns_memory).into_iter().flat_map(|memory| memory.claims.keys());
        let oldest_rival = |host: &String| {
            let (since, rival) = self.claims.get(host)?.iter().find(|(_, other)| other != id)?;
            Some(HostClaim { host: host.clone(), since: *since, app: rival.clone() })
        };
        let other_publisher = |host: &String| {
            Some((host.clone(), self.publishers.get(host)?.iter().find(|other| *other != id)?.clone()))
        };
        let hosts = in_spec.chain(claimed);
        DnsInput {
            domains: self.domains.clone(),
            endpoint,
            rivals: hosts.clone().filter_map(oldest_rival).collect(),
            published_by_others: hosts.filter_map(other_publisher).collect(),
            error: error.cloned(),
        }
    }

    /// Stores or forgets an app's DNSEndpoint. Returns the apps that claim a host which it no longer has.
    pub fn set_endpoint(&mut self, id: &AppId, endpoint: Option<DnsEndpoint>) -> Vec<AppId> {
        let hosts_of = |endpoint: Option<&DnsEndpoint>| -> BTreeSet<_> {
            let records = endpoint.into_iter().flat_map(|endpoint| &endpoint.spec.endpoints);
            records.map(|record| record.dns_name.clone()).collect()
        };
        let (previous, current) =
            (hosts_of(self.endpoints.remove(id).as_deref()), hosts_of(endpoint.as_ref()));
        self.endpoints.extend(endpoint.map(|endpoint| (id.clone(), Arc::new(endpoint))));
        for host in current.difference(&previous) {
            self.publishers.entry(host.clone()).or_default().insert(id.clone());
        }
        let mut claimants = Vec::new();
        for host in previous.difference(&current) {
            if self.publishers.get_mut(host).is_some_and(|apps| apps.remove(id) && apps.is_empty()) {
                self.publishers.remove(host);
            }
            claimants.extend(self.claims.get(host).into_iter().flatten().map(|(_, app)| app.clone()));
        }
        claimants
    }

    pub fn forget_endpoints(&mut self) {
        self.endpoints.clear();
        self.publishers.clear();
        self.watched_version = None;
    }

    /// Records that an app's WebApp has changed. Returns the other apps that claim a host which it has claimed or given up.
    pub fn update_claims(
        &mut self,
        id: &AppId,
        previous: Option<&Stored<WebApp>>,
        current: Option<&Stored<WebApp>>,
    ) -> Vec<AppId> {
        let [previous, current] =
            [previous, current].map(|app| app.and_then(dns_memory).map(|memory| &memory.claims));
        if previous == current {
            return Vec::new();
        }
        for (host, &since) in previous.into_iter().flatten() {
            if self
                .claims
                .get_mut(host)
                .is_some_and(|claims| claims.remove(&(since, id.clone())) && claims.is_empty())
            {
                self.claims.remove(host);
            }
        }
        for (host, &since) in current.into_iter().flatten() {
            self.claims.entry(host.clone()).or_default().insert((since, id.clone()));
        }
        let hosts = previous.into_iter().chain(current).flat_map(BTreeMap::keys);
        let claims = hosts.filter_map(|host| self.claims.get(host)).flatten();
        claims.map(|(_, app)| app).filter(|app| *app != id).cloned().collect()
    }

    pub fn forget_claims(&mut self) {
        self.claims.clear();
    }
}
