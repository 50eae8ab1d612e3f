//! Checks each write of a DNSEndpoint, and that no copy goes while clients may still be sent to it.
//!
//! It finds the clusters from the addresses in the records, as a client would, and not from the hub's annotation.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use flotilla_crds::{DnsEndpoint, State, Stored, WebApp, WebAppStatus};
use flotilla_proto::{AppId, ClusterName, Intent, Slot};

use super::{
    checker::{CopyId, DnsFacts, InvariantChecker},
    hub_view::HubView,
    status_change::{leaving_in, shares_in},
};
use crate::simulation::{
    api_server::{HubApiServer, WatchPosition},
    constants::{APP_NAMES, CLUSTERS, DRAIN_DELAY, SHARED_HOST},
};

impl DnsFacts {
    pub fn withdraw_all(&mut self, app: &str, now: Duration) {
        self.withdraw_except(app, &BTreeSet::new(), now);
    }

    /// Exception: a deletion with Keep leaves the records, and the waits under way go with the app's status. A new app of
    /// the same name does not know of them.
    pub fn excuse_kept_app(&mut self, app: &str) {
        self.may_outlive_app.insert(app.to_owned());
        self.withdrawn.retain(|copy, _| copy.app != app);
    }

    /// Returns the copies that this takes out of the records.
    fn withdraw_except(
        &mut self,
        app: &str,
        kept: &BTreeSet<CopyId>,
        now: Duration,
    ) -> Vec<(CopyId, WatchPosition)> {
        let dropped: Vec<_> =
            self.published.extract_if(.., |copy, _| copy.app == app && !kept.contains(copy)).collect();
        self.withdrawn.extend(dropped.iter().map(|(copy, _)| (copy.clone(), now)));
        dropped
    }

    /// Returns the facts for a new cluster, to which the DNSEndpoints are applied without the apps' statuses.
    pub fn reapplied(&self) -> Self {
        let published = self.published.keys().map(|copy| (copy.clone(), Some(0))).collect();
        // Exception: an app that was being deleted is not applied again, and the waits that had begun are forgotten.
        let may_outlive_app = APP_NAMES.map(String::from).into();
        Self { published, withdrawn: BTreeMap::new(), may_outlive_app }
    }
}

/// One write of an app's DNSEndpoint by a hub.
pub struct DnsWrite<'a> {
    pub app: &'a str,
    /// `None` if it is deleted.
    pub endpoint: Option<&'a DnsEndpoint>,
    pub is_by_leader: bool,
    pub view: &'a HubView,
    pub now: Duration,
}

fn copies_in(app: &str, endpoint: &DnsEndpoint) -> BTreeSet<CopyId> {
    let records = &endpoint.spec.endpoints;
    assert!(
        !records.is_empty() && records.iter().all(|record| !record.targets.is_empty()),
        "the DNSEndpoint of {app} is written empty"
    );
    let to_copy = |address: &String| {
        let number = address.rsplit('.').next().and_then(|last| last.parse::<usize>().ok());
        CopyId::new(app, &ClusterName::new(CLUSTERS[number.expect("every address is IPv4") - 1]))
    };
    records.iter().flat_map(|record| &record.targets).map(to_copy).collect()
}

impl InvariantChecker {
    pub fn on_dns_written(&mut self, write: DnsWrite, api_server: &HubApiServer) {
        let DnsWrite { app, endpoint, is_by_leader, view, now } = write;
        let copies = endpoint.map(|endpoint| copies_in(app, endpoint)).unwrap_or_default();
        let dropped = self.timeline.dns.withdraw_except(app, &copies, now);
        // Exception: a deposed hub may write what an earlier decision published, until it stops. The leader undoes that.
        if !is_by_leader {
            self.timeline.dns.may_outlive_app.insert(app.to_owned());
            return;
        }
        for (copy, position) in dropped {
            let versions = api_server.apps.versions_since(position, app);
            let has_reason = versions.iter().any(|&version| {
                version.is_none_or(|app| asks_for_no_records(app) || gives_up(app, &copy, endpoint.is_none()))
            });
            // Exception: the pods may be back by now, because the report of that may be on its way.
            let is_down = endpoint.is_some() && self.copies_that_lost_all_pods.contains(&copy);
            assert!(has_reason || is_down, "{copy:?} is taken out of DNS for no reason");
        }
        for copy in copies {
            assert!(
                self.first_available.keys().any(|available| available.copy == copy),
                "{copy:?} is published, and has never been ready"
            );
            self.timeline.dns.published.insert(copy, view.apps.max(view.latest_own_writes.get(app).copied()));
        }
    }

    pub fn on_all_pods_lost(&mut self, app: &AppId, cluster: &ClusterName) {
        self.copies_that_lost_all_pods.insert(CopyId::new(&app.name, cluster));
    }

    /// Checks a slot that an agent is about to store in its record.
    pub fn check_is_out_of_dns(&self, app: &AppId, cluster: &ClusterName, slot: Slot, now: Duration) {
        let (copy, facts) = (CopyId::new(&app.name, cluster), &self.timeline.dns);
        let Some(running) = self.slots.get(&copy).filter(|recorded| recorded.slot.intent.is_run()) else {
            return;
        };
        // Exception: a restored hub cannot know of a removal that was sent after its backup.
        if slot.intent != Intent::Remove || !self.timeline.commit_numbers.contains_key(&slot.stamp) {
            return;
        }
        // Exception: nothing withdraws the records of an app that is gone, and its user may delete its orphans.
        if facts.may_outlive_app.contains(&copy.app)
            && self.orphans_to_delete.contains(&running.slot.stamp.to_string())
        {
            return;
        }
        assert!(!facts.published.contains_key(&copy), "{copy:?} is removed while it is in DNS");
        if let Some(waited) = facts.withdrawn.get(&copy).map(|&since| now - since) {
            assert!(waited >= DRAIN_DELAY, "{copy:?} is removed only {waited:?} after it has left DNS");
        }
    }
}

/// Returns whether this version of an app explains the deletion of its DNSEndpoint.
fn asks_for_no_records(app: &Stored<WebApp>) -> bool {
    let dns = app.spec.as_ref().ok().and_then(|spec| spec.dns.as_ref());
    let is_taken = |status: &WebAppStatus| status.conditions.iter().any(|found| found.reason == "HostTaken");
    let has_no_host =
        dns.is_none_or(|dns| dns.hosts == [SHARED_HOST] && app.status.as_ref().is_ok_and(is_taken));
    app.metadata.deletion_timestamp.is_some() || has_no_host
}

/// Returns whether this version of an app explains why a copy leaves the records, or why all do.
fn gives_up(app: &Stored<WebApp>, copy: &CopyId, is_emptied: bool) -> bool {
    let (Ok(spec), Ok(status)) = (&app.spec, &app.status) else { return false };
    let (shares, leaving, cluster) = (shares_in(status), leaving_in(status), ClusterName::new(&copy.cluster));
    if is_emptied {
        return !leaving.is_empty() && shares.keys().all(|cluster| leaving.contains(cluster));
    }
    // An app with no placement may have a policy's.
    let may_fail_over = spec.placement.as_ref().is_none_or(|placement| placement.failover.is_some());
    let is_unreachable =
        status.clusters.iter().any(|row| row.name == cluster && row.state == State::Unreachable);
    !shares.contains_key(&cluster) || leaving.contains(&cluster) || (may_fail_over && is_unreachable)
}
