//! Caches the DNSEndpoints that the hub has written, and the outcomes of its writes to them.

use std::{sync::Arc, time::Duration};

use flotilla_crds::DnsEndpoint;
use flotilla_daemon::{api::is_older_version, watch::WatchEvent};
use flotilla_proto::AppId;
use kube::ResourceExt;

use crate::state::{DnsWatch, FollowUp, LeaderState, dns_memory};

const RETRY_DELAY: Duration = Duration::from_secs(5);

fn id_of(endpoint: &DnsEndpoint) -> AppId {
    AppId::new(&endpoint.namespace().unwrap_or_default(), &endpoint.name_any())
}

impl LeaderState {
    /// Turns DNS on. It must be called before the first reconcile.
    pub fn set_dns_domains(&mut self, domains: Arc<[String]>) {
        self.dns.domains = domains;
    }

    pub fn observe_dns_endpoints(&mut self, event: WatchEvent<DnsEndpoint>) {
        let (endpoint, exists) = match event {
            WatchEvent::Broken => return self.set_dns_watch(DnsWatch::Loading),
            WatchEvent::Listed(endpoints) => {
                self.dns.forget_endpoints();
                for endpoint in endpoints {
                    self.dns.set_endpoint(&id_of(&endpoint), Some(endpoint));
                }
                self.dns.watch = DnsWatch::Synced;
                return self.reconcile_apps_with_dns();
            }
            WatchEvent::Applied(endpoint) => (endpoint, true),
            WatchEvent::Deleted(endpoint) => (endpoint, false),
        };
        self.dns.watched_version = endpoint.resource_version();
        self.cache_dns_endpoint(endpoint, exists);
    }

    /// Caches the answer to a write, unless the watch is past it. The object may have been deleted since.
    pub(crate) fn refresh_dns_endpoint(&mut self, written: DnsEndpoint) {
        if !is_older_version(
            written.metadata.resource_version.as_deref(),
            self.dns.watched_version.as_deref(),
        ) {
            self.cache_dns_endpoint(written, true);
        }
    }

    fn cache_dns_endpoint(&mut self, endpoint: DnsEndpoint, exists: bool) {
        let id = id_of(&endpoint);
        let cached_version =
            self.dns.endpoints.get(&id).and_then(|cached| cached.metadata.resource_version.as_deref());
        if is_older_version(endpoint.metadata.resource_version.as_deref(), cached_version) {
            return;
        }
        let claimants = self.dns.set_endpoint(&id, exists.then_some(endpoint));
        self.follow_ups.extend(claimants.into_iter().chain([id]).map(FollowUp::reconcile_app_now));
    }

    pub fn set_dns_watch(&mut self, watch: DnsWatch) {
        if self.dns.watch != watch {
            self.dns.watch = watch;
            self.reconcile_apps_with_dns();
        }
    }

    /// Records why an app's DNSEndpoint could not be written, for its status, and schedules another try.
    pub(crate) fn record_dns_write_error(&mut self, id: &AppId, error: Option<String>) {
        let is_new =
            error.is_some_and(|error| self.dns.write_errors.insert(id.clone(), error.clone()) != Some(error));
        self.follow_ups.push(FollowUp::ReconcileApp {
            id: id.clone(),
            delay: if is_new { Duration::ZERO } else { RETRY_DELAY },
        });
    }

    /// Forgets a write's error, once the app's DNSEndpoint needs no write.
    pub(crate) fn forget_dns_write_error(&mut self, id: &AppId) {
        self.follow_ups
            .extend(self.dns.write_errors.remove(id).map(|_| FollowUp::reconcile_app_now(id.clone())));
    }

    fn reconcile_apps_with_dns(&mut self) {
        let concerned = self.apps.iter().filter(|(id, entry)| {
            let has_dns = |app: &Arc<_>| {
                dns_memory(app).is_some() || app.spec.as_ref().is_ok_and(|spec| spec.dns.is_some())
            };
            self.dns.endpoints.contains_key(*id) || entry.app.as_ref().is_some_and(has_dns)
        });
        self.follow_ups.extend(concerned.map(|(id, _)| FollowUp::reconcile_app_now(id.clone())));
    }
}
