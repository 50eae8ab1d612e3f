//! How an app's DNS records would change. A cluster's reported address is known only once the app runs there.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Dns, Stored, WebApp, duration::HumanDuration};
use flotilla_planner::{FleetState, format::short_list};
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::{
    app::WebAppExt,
    view::{
        dns::DnsSettings,
        text::{self, list_all},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsChange {
    hosts_added: BTreeSet<String>,
    hosts_removed: BTreeSet<String>,
    from: Option<DnsSettings>,
    to: Option<DnsSettings>,
    /// The clusters that would join the records once they serve, as far as their addresses fit.
    publishes: BTreeSet<ClusterName>,
    withdraws: BTreeSet<ClusterName>,
    /// The new `spec.addresses` of the app's clusters. An empty list means that the agent's report would count again.
    pins: BTreeMap<ClusterName, Vec<String>>,
    /// The lost clusters whose copies would stay for `drainDelay` after their withdrawal.
    delayed_removals: BTreeSet<ClusterName>,
    drain_delay: HumanDuration,
}

/// An app with its clusters, before or after the change.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub app: Option<&'a Stored<WebApp>>,
    pub clusters: &'a BTreeSet<ClusterName>,
    pub members: &'a FleetState,
}

impl DnsChange {
    /// Returns `None` if the change makes no difference to DNS.
    pub fn new(before: Side, after: Side) -> Option<Self> {
        let [from, to] = [before, after].map(|side| DnsSettings::of(side.app?));
        let DnsSettings(latest) = to.as_ref().or(from.as_ref())?;
        let [old_hosts, new_hosts] = [&from, &to].map(|settings| {
            BTreeSet::from_iter(settings.iter().flat_map(|DnsSettings(Dns { hosts, .. })| hosts.clone()))
        });
        let [old_clusters, new_clusters] = [(&from, before), (&to, after)]
            .map(|(settings, side)| settings.as_ref().map(|_| side.clusters.clone()).unwrap_or_default());
        let status = before.app.and_then(WebAppExt::dns_status);
        let published = status.iter().flat_map(|status| &status.published).map(|entry| entry.cluster.clone());
        let withdraws = &published.collect::<BTreeSet<_>>() - &new_clusters;
        let withdrawn =
            status.iter().flat_map(|status| &status.withdrawing).flat_map(|group| &group.clusters);
        let is_lost =
            |cluster: &&ClusterName| before.clusters.contains(*cluster) && !after.clusters.contains(*cluster);
        let new_pin = |cluster: &ClusterName| {
            let [old, new] = [before, after].map(|side| Some(&side.members.get(cluster)?.spec.addresses));
            (old != new).then_some((cluster.clone(), new?.clone()))
        };
        let change = Self {
            hosts_added: &new_hosts - &old_hosts,
            hosts_removed: &old_hosts - &new_hosts,
            publishes: &new_clusters - &old_clusters,
            pins: new_clusters.intersection(&old_clusters).filter_map(new_pin).collect(),
            delayed_removals: withdraws.iter().chain(withdrawn).filter(is_lost).cloned().collect(),
            drain_delay: latest.drain_delay(),
            withdraws,
            from,
            to,
        };
        (!change.to_text().is_empty()).then_some(change)
    }

    pub fn to_text(&self) -> String {
        let mut lines = Vec::new();
        if let Some(to) = self.to.as_ref().filter(|_| !self.hosts_added.is_empty()) {
            lines.push(format!("+ DNS records for {} ({})", list_all(&self.hosts_added), to.describe()));
        }
        if !self.hosts_removed.is_empty() {
            lines.push(format!("- DNS records for {}, at once", list_all(&self.hosts_removed)));
        }
        if let [Some(from), Some(to)] =
            [&self.from, &self.to].map(|settings| Some(settings.as_ref()?.describe()))
            && from != to
        {
            lines.push(format!("~ DNS settings: {from} -> {to}"));
        }
        if !self.publishes.is_empty() {
            lines.push(format!("+ publishes {} in DNS, once Ready there", short_list(&self.publishes)));
        }
        lines.extend(self.pins.iter().map(|(cluster, addresses)| match &addresses[..] {
            [] => format!("~ publishes {cluster} at the address that its agent reports"),
            pinned => format!("~ publishes {cluster} at {}", list_all(pinned)),
        }));
        if !self.withdraws.is_empty() {
            lines.push(format!("- withdraws {} from DNS", short_list(&self.withdraws)));
        }
        if !self.delayed_removals.is_empty() {
            let (clusters, delay) = (short_list(&self.delayed_removals), self.drain_delay);
            lines.push(format!(
                "the removal from {clusters} waits for DNS, until {delay} after the withdrawal"
            ));
        }
        text::indent(&text::lines(lines), 2)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        client::ObservedFleet,
        view::dns::tests::{app_with_dns, moving_app},
    };

    /// Describes a change to an app that is published on a and b. `pin` becomes the addresses of a.
    fn describe(dns: Value, clusters: &[&str], pin: &[&str]) -> Option<String> {
        let fleet_with = |addresses: &[&str]| {
            let (mut fleet, member) = (
                ObservedFleet::default(),
                json!({"metadata": {"name": "a"}, "spec": {"addresses": addresses}}),
            );
            fleet.insert_member(&serde_json::from_value(member).unwrap());
            fleet.members
        };
        let names = |names: &[&str]| names.iter().map(|name| ClusterName::new(name)).collect();
        let proposed = app_with_dns(dns, Value::Null, None);
        let change = DnsChange::new(
            Side { app: Some(&moving_app(None)), clusters: &names(&["a", "b"]), members: &fleet_with(&[]) },
            Side { app: Some(&proposed), clusters: &names(clusters), members: &fleet_with(pin) },
        );
        change.map(|change| change.to_text())
    }

    #[test]
    fn spelling_out_a_default_changes_nothing() {
        assert_eq!(describe(json!({"hosts": ["shop.example.com"], "ttl": "30s"}), &["a", "b"], &[]), None);
    }

    #[test]
    fn a_move_publishes_withdraws_and_waits() {
        let expected = "  + DNS records for new.example.com (Even routing, ttl 30s, drainDelay 5m)
  - DNS records for shop.example.com, at once
  ~ DNS settings: Even routing, ttl 30s, drainDelay 2m -> Even routing, ttl 30s, drainDelay 5m
  + publishes d in DNS, once Ready there
  ~ publishes a at 192.0.2.9
  - withdraws b from DNS
  the removal from b waits for DNS, until 5m after the withdrawal
";
        let dns = json!({"hosts": ["new.example.com"], "drainDelay": "5m"});
        assert_eq!(describe(dns, &["a", "d"], &["192.0.2.9"]).unwrap(), expected);
    }

    #[test]
    fn dropping_dns_withdraws_every_cluster_and_a_removal_in_the_same_edit_waits() {
        let expected = "  - DNS records for shop.example.com, at once
  - withdraws a, b from DNS
  the removal from b waits for DNS, until 2m after the withdrawal
";
        assert_eq!(describe(Value::Null, &["a"], &[]).unwrap(), expected);
    }
}
