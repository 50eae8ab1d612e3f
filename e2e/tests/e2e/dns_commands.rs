//! What `flotilla` says about DNS, and that a backup carries it to a new hub.

use anyhow::Result;
use flotilla_e2e::{dns_endpoints, wait, workspace};
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, spec, wait_until_true, web_app,
};

#[test]
fn the_commands_follow_an_app_through_a_drain_and_a_restore_brings_its_records_back() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    fleet.hub.allow_dns_domains(&fleet.cluster, "example.com")?;
    fleet.set_hub_flags(LONG_TIMEOUTS);
    fleet.hub.start()?;
    let mut agents = fleet.join_simulated(2)?;
    fleet.patch_member("c00", json!({"addresses": ["192.0.2.10"]}))?;
    fleet.patch_member("c01", json!({"addresses": ["192.0.2.11"]}))?;
    fleet.create_policy("domains", json!({"dnsDomains": ["shop.example.com"]}))?;
    fleet.cli(&["cluster", "cordon", "c01"])?;
    let plan = |fleet: &TestFleet, object: Value| {
        anyhow::Ok(fleet.cli_output(&["plan", "-f", &fleet.write_file("plan.json", object)?])?.text)
    };
    let shop =
        |hosts: &[&str]| spec().image("shop:1").set("dns", json!({"hosts": hosts, "drainDelay": "1h"}));
    assert_contains_all(
        plan(&fleet, web_app("shop", shop(&["a.example.org", "b.example.com"]).on_clusters(&["c00"])))?,
        &["+ DNS records for a.example.org", "publishes c00", "hub's domains", "none of the dnsDomains"],
    );

    let example = workspace().join("examples/dns/storefront.yaml").display().to_string();
    assert_contains(fleet.cli_output(&["plan", "-f", &example])?.text, "+ DNS records for store.example.com");

    fleet.deploy("shop", shop(&["shop.example.com"]).on_all_clusters().count(1))?;
    assert_contains(fleet.doctor()?.text, "FAIL  DNS           the CRD dnsendpoints");
    dns_endpoints::install_crd(&fleet.cluster)?;
    let path = dns_endpoints::path(&fleet.namespace, "shop");
    let wait_for_target = |fleet: &TestFleet, address: &str| {
        wait::until_equal("the records", json!([address]), || {
            Ok(fleet.cluster.get(&path)?["spec"]["endpoints"][0]["targets"].clone())
        })
    };
    wait_for_target(&fleet, "192.0.2.10")?;
    wait_until_true("an unread DNSEndpoint", || Ok(fleet.doctor()?.text.contains("may yet be read")))?;
    fleet.cluster.patch(&format!("{path}/status"), &json!({"status": {"observedGeneration": 1}}))?;
    assert_contains(fleet.doctor()?.text, "no DNSEndpoint waits to be read");
    assert_contains(fleet.cli(&["cluster", "list"])?, "192.0.2.11");
    let mut member = fleet.member_cluster("c00")?;
    member["spec"]["addresses"] = json!(["192.0.2.20"]);
    assert_contains(plan(&fleet, member)?, "publishes c00 at 192.0.2.20");

    fleet.cli(&["cluster", "uncordon", "c01"])?;
    let drain = fleet.cli_output(&["cluster", "drain", "c00", "--wait", "--timeout=3s"])?.text;
    assert_contains_all(drain, &["past --timeout", "waiting for DNS until", "not drained yet"]);
    fleet.wait_for_status_text("shop", "keeps running until 2")?;
    for command in ["status", "explain"] {
        assert_contains_all(
            fleet.cli(&[command, "shop"])?,
            &["Published: c01 at 192.0.2.11", "Withdrawn: c00, which clients may reach until"],
        );
    }

    let stored = |fleet: &TestFleet| {
        let app = fleet.app("shop")?;
        let (pin, policy) =
            (fleet.member_cluster("c01")?, fleet.kubectl(&["get", "fleetpolicies", "-o=yaml"])?);
        assert_contains(policy, "shop.example.com");
        anyhow::Ok(json!([app["spec"], app["status"]["decision"]["dns"], pin["spec"]["addresses"]]))
    };
    let (before, backup) = (stored(&fleet)?, fleet.file_path("fleet.backup")?);
    assert!(before[1]["claims"]["shop.example.com"].is_string(), "{before}");
    fleet.cli(&["backup", "-f", &backup])?;
    fleet.lose_management_cluster("second")?;
    assert_contains(fleet.cli(&["restore", "-f", &backup])?, "dns.domains example.com");
    dns_endpoints::install_crd(&fleet.cluster)?;
    fleet.reinstall_hub()?;
    fleet.hub.allow_dns_domains(&fleet.cluster, "example.com")?;
    fleet.hub.start()?;
    wait_for_target(&fleet, "192.0.2.11")?;
    assert_eq!(stored(&fleet)?, before);
    agents.reconnect()?;
    fleet.wait_for_cluster_states("shop", &["c00 Leaving AwaitingDns", "c01 Ready"])?;

    let removed = fleet.cli_json(&["cluster", "remove", "c00"])?;
    assert_eq!(removed["inDns"], json!([format!("{}/shop", fleet.namespace)]));
    fleet.patch_app("shop", spec().set("deletionPolicy", "Keep"))?;
    fleet.delete_app("shop")?;
    assert_contains(fleet.doctor()?.text, "shop: the DNSEndpoint has no WebApp");
    Ok(())
}
