//! The hub keeps an app's DNSEndpoint pointed at the clusters that serve it, and removes no copy that clients may reach.

use anyhow::{Context, Result};
use flotilla_e2e::{
    dns_endpoints,
    simulated_agents::{SimulatedAgent, SimulatedAgents},
    wait,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, SpecBuilder, TestFleet, assert_contains, condition, items, spec, wait_until_true,
};

const HOST: &str = "shop.example.com";

fn start_fleet(hub_flags: &[(&str, &str)]) -> Result<TestFleet> {
    let mut fleet = TestFleet::unstarted()?;
    fleet.hub.allow_dns_domains(&fleet.cluster, "example.com")?;
    fleet.set_hub_flags(hub_flags);
    fleet.hub.start()?;
    Ok(fleet)
}

/// Joins `c00` with the address 192.0.2.0, `c01` with 192.0.2.1, and so on.
fn join_with_addresses(fleet: &TestFleet, count: usize) -> Result<SimulatedAgents> {
    let agents = fleet.join_simulated(count)?;
    for (index, agent) in agents.iter().enumerate() {
        agent.set_addresses(&[&format!("192.0.2.{index}")]);
    }
    Ok(agents)
}

fn with_host(host: &str) -> SpecBuilder {
    spec().set("dns", json!({"hosts": [host], "ttl": "1s", "drainDelay": "1s"}))
}

fn endpoint(fleet: &TestFleet, app: &str) -> Result<Value> {
    fleet.cluster.get(&dns_endpoints::path(&fleet.namespace, app))
}

/// Waits until the app's records are as given, each as `TYPE TARGET,TARGET`.
fn wait_for_records(fleet: &TestFleet, app: &str, expected: &[&str]) -> Result<()> {
    let describe = |record: &Value| {
        let targets: Vec<_> = items(&record["targets"]).iter().filter_map(Value::as_str).collect();
        format!("{} {}", record["recordType"].as_str().unwrap(), targets.join(","))
    };
    wait::until_equal(&format!("the records of {app}"), expected, || {
        Ok(items(&endpoint(fleet, app)?["spec"]["endpoints"]).iter().map(describe).collect::<Vec<_>>())
    })
}

/// Waits until `DnsPublished` is false for this reason, and returns its message.
fn wait_for_fault(fleet: &TestFleet, app: &str, reason: &str) -> Result<Value> {
    wait::until(&format!("{app} to report {reason}"), || {
        let fault = condition(&fleet.app_status(app)?, "DnsPublished").clone();
        anyhow::ensure!(fault["reason"] == reason, "it reports {fault}");
        Ok(fault["message"].clone())
    })
}

/// Waits for the end of the withdrawal to be stored, and returns it.
fn wait_for_withdrawal(fleet: &TestFleet) -> Result<Timestamp> {
    wait::until("a withdrawal", || {
        let dns = fleet.app_status("shop")?["dns"].take();
        Ok(dns["withdrawing"][0]["until"]
            .as_str()
            .with_context(|| format!("status.dns is {dns}"))?
            .parse()?)
    })
}

/// Waits until the app is off a cluster, and checks that it went no earlier than `until`.
fn wait_for_removal(agent: &SimulatedAgent, until: Timestamp) -> Result<()> {
    wait_until_true("the copy to be removed", || Ok(!agent.running_apps().contains_key("shop")))?;
    assert!(Timestamp::now() >= until, "the copy went before {until}");
    Ok(())
}

#[test]
fn a_copy_is_published_when_ready_and_removed_only_after_its_withdrawal_and_the_delay() -> Result<()> {
    let mut fleet = start_fleet(LONG_TIMEOUTS)?;
    let mut agents = join_with_addresses(&fleet, 2)?;
    let delay = SignedDuration::from_secs(8);

    // The app runs without the CRD, and is published when that arrives.
    fleet.deploy("shop", with_host(HOST).set("dns.drainDelay", "8s").on_clusters(&["c00"]))?;
    assert_contains(wait_for_fault(&fleet, "shop", "DnsUnavailable")?, "is not installed");
    fleet.wait_for_hub_metric("flotilla_hub_dns_apps{state=\"failing\"}", 1)?;
    dns_endpoints::install_crd(&fleet.cluster)?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.0"])?;
    fleet.wait_for_hub_metric("flotilla_hub_dns_apps{state=\"published\"}", 1)?;

    // A deleted DNSEndpoint is put back.
    fleet.cluster.delete(&dns_endpoints::path(&fleet.namespace, "shop"))?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.0"])?;
    let first = endpoint(&fleet, "shop")?;
    let record = json!({"dnsName": HOST, "recordType": "A", "recordTTL": 1, "targets": ["192.0.2.0"]});
    assert_eq!(first["spec"], json!({"endpoints": [record]}));

    // The records do not change until the new cluster is Ready.
    agents[1].set_capacity(Some(0));
    fleet.patch_app("shop", spec().on_clusters(&["c01"]))?;
    fleet.wait_for_status_text("shop", "no room")?;
    assert_eq!(endpoint(&fleet, "shop")?, first);
    let before_ready = Timestamp::now();
    agents[1].set_capacity(None);
    agents[1].report_again();
    wait_for_records(&fleet, "shop", &["A 192.0.2.1"])?;

    // A new hub neither cuts the wait short nor starts it again, though it hears from the old cluster first.
    let until = wait_for_withdrawal(&fleet)?;
    assert!(until >= before_ready + delay, "{until}");
    let withdrawn = endpoint(&fleet, "shop")?;
    agents.iter_mut().for_each(SimulatedAgent::disconnect);
    fleet.hub.restart()?;
    agents.reconnect()?;
    let after_restart = fleet.app_status("shop")?["dns"]["withdrawing"].take();
    let unchanged = json!([{"clusters": ["c00"], "until": until}]);
    assert!(after_restart == unchanged || Timestamp::now() >= until, "{after_restart}");
    wait_for_removal(&agents[0], until)?;
    fleet.wait_for_cluster_states("shop", &["c01 Ready"])?;
    assert_eq!(endpoint(&fleet, "shop")?, withdrawn);

    // Deletion takes the same steps.
    let before_deletion = Timestamp::now();
    fleet.cluster.delete(&fleet.app_path("shop"))?;
    wait::until_equal("the DNSEndpoint to go", Value::Null, || endpoint(&fleet, "shop"))?;
    fleet.wait_for_hub_metric("flotilla_hub_dns_withdrawals", 1)?;
    wait_for_removal(&agents[1], before_deletion + delay)?;
    wait::until_equal("the app to go", Value::Null, || fleet.app("shop"))
}

#[test]
fn no_outage_shrinks_the_records_and_no_claim_or_report_makes_them_invalid() -> Result<()> {
    let mut fleet = start_fleet(&[])?;
    dns_endpoints::install_crd(&fleet.cluster)?;
    let mut agents = join_with_addresses(&fleet, 3)?;
    fleet.deploy("shop", with_host(HOST).on_all_clusters().count(3).failover_after("5s"))?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.0,192.0.2.1,192.0.2.2"])?;
    // Any write would change the resource version.
    let published = endpoint(&fleet, "shop")?;

    fleet.hub.restart()?;
    agents.reconnect()?;

    // Neither another app's host nor one outside the domains is published.
    fleet.deploy("rival", with_host(HOST))?;
    assert_contains(wait_for_fault(&fleet, "rival", "HostTaken")?, "shop, which asked for it first");
    fleet.create_app("outsider", with_host("shop.notexample.com"))?;
    assert_contains(wait_for_fault(&fleet, "outsider", "HostNotAllowed")?, "none of the hub's domains");
    assert_eq!(items(&fleet.cluster.get(dns_endpoints::ALL_PATH)?["items"]).len(), 1);

    // Every agent is cut off for longer than `failover.after`, and a new hub then hears from none of them.
    agents.iter_mut().for_each(SimulatedAgent::disconnect);
    fleet.wait_for_condition("shop", "Placed", "FailoverPaused")?;
    fleet.wait_for_lease_renewals(4)?;
    fleet.hub.restart()?;
    fleet.wait_for_lease_renewals(2)?;
    agents.reconnect()?;
    fleet.wait_for_cluster_states("shop", &["c00 Ready", "c01 Ready", "c02 Ready"])?;
    assert_eq!(endpoint(&fleet, "shop")?, published);

    // The app has no ready pod anywhere. The hub is away meanwhile, so that it learns of all three at once.
    fleet.hub.stop()?;
    agents.iter().for_each(|agent| agent.set_capacity(Some(0)));
    fleet.hub.start()?;
    agents.reconnect()?;
    fleet.wait_for_status("shop", "/columns/replicas", "0/3")?;
    fleet.wait_for_lease_renewals(1)?;
    assert_eq!(endpoint(&fleet, "shop")?, published);

    // One cluster recovers, and takes all the traffic.
    agents[0].set_capacity(None);
    agents[0].report_again();
    wait_for_records(&fleet, "shop", &["A 192.0.2.0"])?;

    // A host name cannot join IP addresses, and what is no address is dropped.
    agents.iter().for_each(|agent| agent.set_capacity(None));
    agents[1].set_addresses(&["lb.example.net"]);
    agents[2].set_addresses(&["2001:db8::2", "0.0.0.0", "not an address"]);
    assert_contains(wait_for_fault(&fleet, "shop", "AddressConflict")?, "leave out c01");
    wait_for_records(&fleet, "shop", &["A 192.0.2.0", "AAAA 2001:db8::2"])?;

    // A pinned address overrides whatever the member reports.
    fleet.patch_member("c01", json!({"addresses": ["198.51.100.1"]}))?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.0,198.51.100.1", "AAAA 2001:db8::2"])?;
    fleet.wait_for_condition("shop", "DnsPublished", Value::Null)?;

    // The next claim takes over when the oldest is given up.
    fleet.patch_app("shop", spec().unset("dns"))?;
    wait_for_records(&fleet, "rival", &["A 192.0.2.0,198.51.100.1", "AAAA 2001:db8::2"])?;
    wait_for_records(&fleet, "shop", &[])
}

#[test]
fn the_records_follow_the_gateway_and_a_member_that_hides_its_gateways_holds_nothing_up() -> Result<()> {
    let fleet = start_fleet(LONG_TIMEOUTS)?;
    dns_endpoints::install_crd(&fleet.cluster)?;
    let mut b = fleet.join("b")?;
    ["HTTPRoute", "Gateway"].into_iter().try_for_each(|kind| b.install_gateway_api_crd(kind))?;

    fleet.deploy("shop", with_host(HOST).set("service.type", "LoadBalancer"))?;
    wait_for_fault(&fleet, "shop", "NoAddress")?;
    let load_balancer = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
    b.cluster.patch(&b.path("services/shop/status"), &load_balancer)?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.1"])?;

    // No Gateway is read until an app has a route.
    let is_for_gateways = |entry: &Value| {
        entry["objectRef"]["resource"] == "gateways" && entry.to_string().contains(&b.agent_namespace)
    };
    assert!(!b.cluster.audited_requests()?.iter().any(is_for_gateways));

    let gateways = b.path("gateway.networking.k8s.io/v1:gateways");
    let gateway = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "edge"}});
    b.cluster.create(&gateways, &gateway)?;
    let set_address = |address: Value| {
        b.cluster.patch(&format!("{gateways}/edge/status"), &json!({"status": {"addresses": [address]}}))
    };
    set_address(json!({"type": "IPAddress", "value": "192.0.2.2"}))?;
    let with_route =
        |spec: SpecBuilder| spec.set("httpRoute", json!({"enabled": true, "parentRefs": [{"name": "edge"}]}));
    fleet.roll_out("shop", with_route(spec()))?;
    wait_for_records(&fleet, "shop", &["A 192.0.2.2"])?;
    set_address(json!({"type": "Hostname", "value": "edge.example.net"}))?;
    wait_for_records(&fleet, "shop", &["CNAME edge.example.net"])?;
    assert!(b.cluster.audited_requests()?.iter().any(is_for_gateways));

    // The agent loses the right to read Gateways. It still runs apps, and the last address stays.
    let role_path =
        format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/flotilla-agent-{}", b.agent_namespace);
    let role = b.cluster.get(&role_path)?;
    let rules: Vec<_> =
        items(&role["rules"]).iter().filter(|rule| rule["resources"][0] != "gateways").collect();
    b.cluster.patch(&role_path, &json!({"rules": rules}))?;
    b.agent.restart()?;
    b.wait_for_log("cannot watch Gateways")?;
    fleet.roll_out("shop", spec().image("shop:2"))?;
    wait_for_records(&fleet, "shop", &["CNAME edge.example.net"])
}
