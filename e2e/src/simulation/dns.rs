//! The DNS side of a simulated fleet: the apps' hosts, the members' load balancers, and what disturbs them.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_agent::kinds::ChildKind;
use flotilla_crds::{
    Dns,
    condition::{self, Type},
};
use serde_json::{Value, json};

use super::{
    constants::{CLUSTERS, DNS_DOMAIN, DRAIN_DELAY, SHARED_HOST},
    environment::Environment,
    fleet::SimulatedFleet,
    member_cluster::SimulatedCluster,
    user::from_json,
};

const LOAD_BALANCER_NETWORK: &str = "192.0.2";
const PINNED_NETWORK: &str = "198.51.100";

/// The last part of an address is its cluster's place in `CLUSTERS`, counted from 1.
fn address_of(cluster: &str, network: &str) -> String {
    format!("{network}.{}", 1 + CLUSTERS.iter().position(|name| *name == cluster).expect("it is a member"))
}

pub fn dns_with(hosts: &[&str], routing: &str) -> Option<Dns> {
    let drain_delay = format!("{}s", DRAIN_DELAY.as_secs());
    from_json(json!({"hosts": hosts, "routing": routing, "drainDelay": drain_delay}))
}

pub fn random_dns(env: &Environment, app: &str) -> Option<Dns> {
    let (host, other_host) = (format!("{app}.{DNS_DOMAIN}"), format!("*.{app}.{DNS_DOMAIN}"));
    let routing = env.choose(&["Even", "Even", "Weighted"]);
    match env.random_below(10) {
        0 => None,
        1 | 2 => dns_with(&[&other_host], routing),
        3 | 4 => dns_with(&[SHARED_HOST], routing),
        5 | 6 => dns_with(&[&host, SHARED_HOST], routing),
        _ => dns_with(&[&host], routing),
    }
}

impl SimulatedCluster {
    /// Gives one LoadBalancer Service its address. Returns false if none lacks one.
    pub fn step_load_balancer_controller(&self) -> bool {
        let pending = self.children.borrow().iter().find_map(|(key, object)| {
            let is_pending = key.1.kind == ChildKind::SERVICE
                && object.data["spec"]["type"] == "LoadBalancer"
                && object.data["status"].is_null();
            is_pending.then(|| key.clone())
        });
        let Some(key) = pending.filter(|_| !self.blocks_load_balancers.get()) else { return false };
        let ip = address_of(self.name.as_str(), LOAD_BALANCER_NETWORK);
        self.set_status(&key, json!({"loadBalancer": {"ingress": [{"ip": ip}]}}));
        true
    }

    /// Stops or restarts the controller. When it stops, every Service loses its address.
    fn toggle_load_balancers(&self) {
        let is_blocked = !self.blocks_load_balancers.get();
        self.blocks_load_balancers.set(is_blocked);
        self.env.trace(|| format!("FAULT load balancers on {} are blocked: {is_blocked}", self.name));
        let keys: Vec<_> = self.children.borrow().keys().cloned().collect();
        let services = keys.iter().filter(|key| is_blocked && key.1.kind == ChildKind::SERVICE);
        services.for_each(|key| self.set_status(key, Value::Null));
    }
}

impl SimulatedFleet {
    pub fn take_random_dns_action(&mut self) {
        let env = self.env.clone();
        let (app, cluster) = (env.choose(self.user.app_names), env.choose(&CLUSTERS));
        match env.random_below(10) {
            0..4 => self.edit_spec(app, |spec| spec.dns = random_dns(&env, app)),
            4..6 => self.edit_member(cluster, "pins or unpins the address of", |member| {
                if let Ok(spec) = &mut member.spec {
                    let pin = spec.addresses.is_empty().then(|| address_of(cluster, PINNED_NETWORK));
                    spec.addresses = Vec::from_iter(pin);
                }
            }),
            6 => self.members[env.random_below(CLUSTERS.len())].cluster.toggle_load_balancers(),
            7 => self.delete_dns_endpoint_by_hand(app),
            // A move is what the wait is for, and the other actions seldom let one finish.
            _ => {
                self.tell_checker_what_user_wants();
                self.edit_spec(app, |spec| spec.placement = from_json(json!({"clusters": [cluster]})));
                self.tell_checker_what_user_wants();
                self.settle_and_check_wake_ups();
                self.wait_seconds(env.choose(&[5, 40]));
                self.settle_and_check_wake_ups();
            }
        }
    }

    pub fn delete_dns_endpoint_by_hand(&self, app: &str) {
        self.env.trace(|| format!("USER deletes the DNSEndpoint {app}"));
        if self.env.api_server.borrow_mut().dns_endpoints.remove(app).is_ok() {
            self.env.checker.borrow_mut().timeline.dns.withdraw_all(app, self.env.elapsed.get());
        }
    }

    /// Deletes the records that apps have left behind, as their user would. Only a deletion with Keep may leave any.
    pub fn delete_kept_dns_endpoints(&self) {
        let api_server = self.env.api_server.borrow();
        let names = api_server.dns_endpoints.objects.keys();
        let left: Vec<_> =
            names.filter(|name| !api_server.apps.objects.contains_key(*name)).cloned().collect();
        drop(api_server);
        for name in left {
            let may_be_left = self.env.checker.borrow().timeline.dns.may_outlive_app.contains(&name);
            assert!(may_be_left, "the DNSEndpoint of {name} has leaked");
            self.delete_dns_endpoint_by_hand(&name);
        }
    }

    /// Returns the addresses of each host in an app's DNSEndpoint.
    pub fn records_of(&self, app: &str) -> BTreeMap<String, BTreeSet<String>> {
        let mut records = BTreeMap::<_, BTreeSet<_>>::new();
        let endpoint = self.env.api_server.borrow().dns_endpoints.get(app);
        for record in endpoint.into_iter().flat_map(|endpoint| endpoint.spec.endpoints) {
            records.entry(record.dns_name).or_default().extend(record.targets);
        }
        records
    }

    /// Checks, once every app is Ready, that each host has one holder and leads to all of that app's clusters.
    pub fn check_records(&self) {
        let api_server = self.env.api_server.borrow();
        let mut holders = BTreeMap::<_, usize>::new();
        for (name, app) in &api_server.apps.objects {
            let (Ok(spec), Ok(status)) = (&app.spec, &app.status) else { panic!("{name} cannot be read") };
            let clusters = status.assignments.iter().flat_map(|group| &group.clusters);
            let expected: BTreeSet<_> =
                clusters.map(|cluster| address_of(cluster.as_str(), LOAD_BALANCER_NETWORK)).collect();
            let (mut records, mut holds_all) = (self.records_of(name), true);
            for host in spec.dns.iter().flat_map(|dns| &dns.hosts) {
                let addresses = records.remove(host);
                *holders.entry(host).or_default() += usize::from(addresses.is_some());
                holds_all &= addresses.is_some();
                assert!(
                    addresses.as_ref().is_none_or(|addresses| *addresses == expected),
                    "{host} leads to {addresses:?}, and {name} serves at {expected:?}"
                );
            }
            assert!(records.is_empty(), "{name} has records that it does not ask for: {records:?}");
            let fault = condition::find(&status.conditions, Type::DnsPublished);
            assert!(
                fault.is_none() == holds_all,
                "{name} holds all its hosts: {holds_all}, and says {fault:?}"
            );
            let withdrawing = status.dns.iter().flat_map(|dns| &dns.withdrawing);
            assert!(withdrawing.count() == 0, "{name} never ends a withdrawal: {:?}", status.dns);
        }
        assert!(holders.values().all(|&count| count == 1), "each host must have one holder: {holders:?}");
    }
}
