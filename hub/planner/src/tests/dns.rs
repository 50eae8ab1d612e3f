//! DNS follows the app: Ready, publish, withdraw, wait, remove.

use std::collections::BTreeMap;

use flotilla_crds::{
    DnsRecord, Request, Scheduling,
    condition::{self, Type},
};
use flotilla_proto::{AppId, Intent};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};
use crate::{
    ConnectionState::{Connected, Reconnecting},
    HostClaim, JoinState, ObservedEndpoint,
};

/// The default delay, and the second to which its start is rounded up.
const DRAIN: i64 = 122;

fn spec(placement: Value) -> Value {
    json!({"placement": placement, "dns": {"hosts": ["shop.example.com"]}})
}

/// The first cluster has the address 192.0.2.1, and so on.
fn fleet(clusters: &[&str]) -> HubModel {
    let mut model = HubModel::new(clusters);
    for (cluster, index) in clusters.iter().zip(1..) {
        model
            .addresses
            .insert(cluster_name(cluster), vec![format!("192.0.{}.{}", 2 + index / 256, index % 256)]);
    }
    model
}

fn running(clusters: &[&str], spec: Value) -> HubModel {
    let mut model = fleet(clusters);
    model.apply(spec);
    model.settle();
    model
}

/// Returns `TYPE TARGETS` for each record, with any set identifier and properties.
fn records(model: &HubModel) -> Vec<String> {
    let describe = |record: &DnsRecord| {
        let properties =
            record.provider_specific.iter().map(|property| format!("{}={}", property.name, property.value));
        let parts = [record.record_type.clone(), record.targets.join(",")]
            .into_iter()
            .chain(record.set_identifier.clone());
        parts.chain(properties).collect::<Vec<_>>().join(" ")
    };
    model.dns.endpoint.object().iter().flat_map(|endpoint| &endpoint.spec.endpoints).map(describe).collect()
}

fn fault(model: &HubModel) -> &str {
    condition::find(&model.status().conditions, Type::DnsPublished).map_or("", |found| &found.reason)
}

fn set_addresses(model: &mut HubModel, cluster: &str, addresses: &[&str]) {
    model.addresses.insert(cluster_name(cluster), addresses.iter().map(|&address| address.into()).collect());
    model.report(&cluster_name(cluster));
}

fn set_broken(model: &mut HubModel, cluster: &str, is_broken: bool) {
    let cluster = cluster_name(cluster);
    model.never_ready.retain(|other| *other != cluster);
    model.never_ready.extend(is_broken.then(|| cluster.clone()));
    model.report(&cluster);
}

#[test]
fn a_move_publishes_then_withdraws_then_waits_across_a_restart_and_only_then_removes() {
    let mut model = running(&["a", "b"], spec(json!({"clusters": ["a"]})));
    let record = &model.dns.endpoint.object().unwrap().spec.endpoints[0];
    assert_eq!(
        json!(record),
        json!({"dnsName": "shop.example.com", "recordType": "A", "recordTTL": 30, "targets": ["192.0.2.1"]})
    );

    set_broken(&mut model, "b", true);
    model.apply(spec(json!({"clusters": ["b"]})));
    assert_eq!(model.settle(), ["b Run"]);
    assert_eq!(records(&model), ["A 192.0.2.1"]);
    set_broken(&mut model, "b", false);
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(records(&model), ["A 192.0.2.2"]);
    assert_eq!(
        model.status().clusters[0].message,
        "it is withdrawn from DNS, and keeps running until 2027-01-05T12:02:01Z"
    );

    model.wait(100);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.plan().requeue_after.unwrap().as_secs(), 20);
    model.wait(21);
    assert!(model.settle().contains(&"a Remove".into()));
    assert_eq!((model.reason(), model.status().dns.as_ref().unwrap().withdrawing.len()), ("Ready", 0));
}

#[test]
fn the_wait_starts_only_once_the_withdrawal_is_written() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    model.dns.error = Some("admission refused it".into());
    model.apply(spec(json!({"clusters": ["b"]})));
    for _ in 0..3 {
        model.reconcile();
        model.wait(DRAIN);
    }
    assert_eq!((model.in_flight.len(), fault(&model)), (0, "DnsUnavailable"));
    model.dns.error = None;
    assert_eq!(model.settle(), NOTHING);
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn an_old_copy_stays_published_while_its_replacement_has_no_address() {
    let mut model = running(&["a", "b"], spec(json!({"clusters": ["a"]})));
    model.addresses.remove("b");
    model.apply(spec(json!({"clusters": ["b"]})));
    model.settle();
    model.wait(DRAIN);
    assert_eq!((model.settle().len(), fault(&model)), (0, "NoAddress"));
    assert_eq!(records(&model), ["A 192.0.2.1"]);
    model.member("b").spec.addresses = vec!["2001:DB8::1".into(), "198.51.100.7".into()];
    model.settle();
    assert_eq!(records(&model), ["A 198.51.100.7", "AAAA 2001:db8::1"]);
}

#[test]
fn a_cluster_with_no_ready_pod_goes_while_another_serves_and_the_record_never_empties() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    model.apply(json!({"image": "shop:bad", "dns": {"hosts": ["shop.example.com"]}}));
    model.settle_past_grace();
    assert_eq!(records(&model), ["A 192.0.2.1,192.0.2.2"]);
    assert_eq!(model.events.iter().filter(|reason| *reason == "DnsChanged").count(), 1);

    set_broken(&mut model, "a", true);
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.2"]);
    set_broken(&mut model, "b", true);
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.2"]);
    set_broken(&mut model, "a", false);
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.1"]);
}

#[test]
fn silence_withdraws_nothing_until_failover_gives_the_cluster_up() {
    let all = ["A 192.0.2.1,192.0.2.2,192.0.2.3"];
    let mut model = running(&["a", "b", "c"], spec(json!({"all": true})));
    set_addresses(&mut model, "c", &[]);
    model.set_connection("a", UNREACHABLE);
    model.wait(3600);
    model.settle();
    assert_eq!(records(&model), all);

    // Over half of the fleet is away.
    model.set_connection("b", UNREACHABLE);
    model.apply(spec(json!({"all": true, "count": 3, "failover": {"after": "1m"}})));
    model.settle();
    assert_eq!(records(&model), all);
    model.set_connection("b", Connected);
    model.settle();
    assert_eq!(records(&model), all);
    model.wait(61);
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.2,192.0.2.3"]);
    model.set_connection("a", Connected);
    model.settle();
    assert_eq!(records(&model), all);
}

#[test]
fn a_hub_with_no_decision_starts_from_the_records_that_it_finds() {
    let mut model = running(&["a", "b", "c"], spec(json!({"all": true})));
    let before = records(&model);
    (model.app, model.revisions) = (None, Vec::new());
    model.restart_hub();
    model.set_connection("a", Reconnecting);
    model.member("a").history.has_connected = false;
    model.apply(spec(json!({"all": true})));
    while model.reconcile() {
        assert_eq!(records(&model), before);
    }
}

#[test]
fn deletion_withdraws_first_and_keep_leaves_the_records() {
    let mut model = running(&["a"], spec(json!({"all": true})));
    let mut kept = model.clone();
    model.delete();
    assert_eq!((model.settle().len(), records(&model).len(), model.orphans.len()), (0, 0, 0));
    assert_eq!(
        model.message(),
        "it is withdrawn from DNS, and its copies keep running until 2027-01-05T12:02:01Z"
    );
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);
    assert!(model.app.is_none());

    kept.apply(json!({"deletionPolicy": "Keep", "dns": {"hosts": ["shop.example.com"]}}));
    kept.settle();
    kept.delete();
    assert_eq!(kept.settle(), ["a Release"]);
    assert_eq!(records(&kept), ["A 192.0.2.1"]);
}

#[test]
fn dropping_dns_deletes_the_records_and_a_removal_in_the_same_edit_still_waits() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    model.apply(json!({"placement": {"clusters": ["b"]}}));
    assert_eq!((model.settle().len(), records(&model).len()), (0, 0));
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);
    assert_eq!((&model.status().dns, &model.status().decision.as_ref().unwrap().dns), (&None, &None));
}

#[test]
fn host_names_never_mix_with_addresses_and_a_cname_has_one_target() {
    let mut model = running(&["a", "b", "c"], spec(json!({"all": true})));
    set_addresses(&mut model, "a", &["LB-A.example.net."]);
    set_addresses(
        &mut model,
        "c",
        &["0.0.0.0", "shop.example.com", "a b.example.net", "192.0.2.999", "x\n.y"],
    );
    model.settle();
    assert_eq!(
        (records(&model), fault(&model)),
        (vec!["A 192.0.2.2,192.0.2.3".to_owned()], "AddressConflict")
    );

    set_addresses(&mut model, "b", &["lb-b.example.net"]);
    set_addresses(&mut model, "c", &["lb-c.example.net"]);
    model.settle();
    assert_eq!((records(&model).len(), model.published().len(), fault(&model)), (1, 1, "AddressConflict"));

    let overrides = json!([{"clusters": ["b"], "replicas": 1000}, {"clusters": ["c"], "replicas": 500}]);
    let dns = json!({"hosts": ["shop.example.com"], "routing": "Weighted", "providerSpecific": [{"name": "alias", "value": "false"}]});
    model.apply(json!({"overrides": overrides, "dns": dns}));
    model.settle();
    assert_eq!(
        records(&model),
        [
            "CNAME lb-a.example.net a alias=false aws/weight=1",
            "CNAME lb-b.example.net b alias=false aws/weight=255",
            "CNAME lb-c.example.net c alias=false aws/weight=127",
        ]
    );
    assert_eq!(fault(&model), "");
}

#[test]
fn a_host_needs_an_allowed_domain_and_the_oldest_claim() {
    let with_host = |host: &str| json!({"dns": {"hosts": [host]}});
    let mut model = running(&["a"], with_host("notexample.com"));
    assert_eq!((records(&model).len(), fault(&model)), (0, "HostNotAllowed"));

    model.apply_policy("team", json!({"dnsDomains": ["shop.example.com"]}));
    model.apply(with_host("bank.example.com"));
    let refusal = "spec.dns.hosts: bank.example.com is in none of the dnsDomains that FleetPolicies allow this namespace (shop.example.com)";
    assert_eq!(model.review().unwrap_err(), refusal);

    let rival =
        |since| HostClaim { host: "*.shop.example.com".into(), since, app: AppId::new("other", "app") };
    model.dns.rivals = vec![rival(model.now)];
    model.apply(with_host("*.shop.example.com"));
    model.settle();
    assert_eq!((records(&model).len(), fault(&model)), (0, "HostTaken"));
    model.dns.rivals = vec![rival(Timestamp::MAX)];
    model.settle();
    assert_eq!((records(&model).len(), fault(&model)), (1, ""));

    model.apply_policy("team", json!({"dnsDomains": []}));
    model.settle();
    assert_eq!((records(&model).len(), fault(&model)), (1, "HostNotAllowed"));
}

#[test]
fn nothing_reads_as_published_until_the_crd_is_installed() {
    let mut model = HubModel::new(&["a"]);
    model.member("a").spec.addresses = vec!["192.0.2.1".into()];
    model.dns.endpoint = ObservedEndpoint::CrdMissing;
    model.apply(spec(json!({"all": true})));
    model.settle();
    assert_eq!((model.status().dns.as_ref().unwrap().published.len(), fault(&model)), (0, "DnsUnavailable"));
    model.dns.endpoint = ObservedEndpoint::Absent;
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.1"]);
}

#[test]
fn a_missing_crd_is_named_and_holds_no_removal_for_longer_than_the_delay() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    model.dns.endpoint = ObservedEndpoint::CrdMissing;
    model.apply(spec(json!({"clusters": ["b"]})));
    model.settle();
    model.wait(DRAIN);
    assert_eq!((model.settle(), fault(&model)), (vec!["a Remove".to_owned()], "DnsUnavailable"));
}

#[test]
fn an_approved_removal_from_every_cluster_stays_approved_through_the_wait() {
    let mut model = running(&["a", "b"], spec(json!({"clusters": ["a"]})));
    let mut replaced = model.clone();
    model.apply(spec(json!({"selector": {"matchLabels": {"no": "match"}}})));
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.1"]);
    model.grant(Request::ApproveRemovals);
    assert_eq!((model.settle().len(), records(&model).len()), (0, 0));
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);

    // Losing the replacement during the wait approves nothing.
    replaced.apply(spec(json!({"clusters": ["b"]})));
    replaced.settle();
    replaced.fleet.remove("b");
    replaced.settle();
    replaced.wait(DRAIN);
    assert_eq!((replaced.settle().len(), records(&replaced)), (0, vec!["A 192.0.2.1".to_owned()]));
}

#[test]
fn a_withdrawal_stands_when_the_old_cluster_is_first_to_reach_a_new_leader() {
    let mut model = running(&["a", "b", "c"], spec(json!({"clusters": ["a"]})));
    model.apply(spec(json!({"clusters": ["b"]})));
    model.settle();
    model.wait(100);
    model.set_connection("b", Reconnecting);
    model.member("b").history.has_connected = false;
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.2"]);
    model.set_connection("b", Connected);
    model.wait(21);
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn a_cluster_that_is_wanted_again_is_not_published_while_its_removal_is_on_the_way() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    model.apply(spec(json!({"clusters": ["b"]})));
    model.settle();
    model.wait(DRAIN);
    while model.reconcile() {}
    model.apply(spec(json!({"all": true})));
    while model.reconcile() {
        assert_eq!(records(&model), ["A 192.0.2.2"]);
    }
    model.settle();
    assert_eq!(records(&model), ["A 192.0.2.1,192.0.2.2"]);
}

#[test]
fn a_new_host_takes_over_the_clusters_of_the_old_one() {
    let mut model = running(&["a", "b", "c"], spec(json!({"all": true})));
    model.set_connection("a", UNREACHABLE);
    model.apply(json!({"dns": {"hosts": ["store.example.com"]}}));
    while model.reconcile() {
        assert_eq!(records(&model), ["A 192.0.2.1,192.0.2.2,192.0.2.3"]);
    }
    assert_eq!(model.dns.endpoint.object().unwrap().spec.endpoints[0].dns_name, "store.example.com");
}

#[test]
fn a_new_list_of_dns_endpoints_changes_no_status() {
    let mut model = fleet(&["a", "b"]);
    model.addresses.remove("b");
    model.apply(spec(json!({"all": true})));
    model.settle();
    let before = model.status().clone();
    model.dns.endpoint = ObservedEndpoint::Unknown;
    model.settle();
    assert_eq!((model.status(), fault(&model)), (&before, "NoAddress"));
}

#[test]
fn a_restored_app_removes_nothing_until_it_has_seen_its_records() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    let endpoint = std::mem::take(&mut model.dns.endpoint);
    model.app.as_mut().unwrap().status.as_mut().unwrap().decision.as_mut().unwrap().dns = None;
    let mut deleted = model.clone();
    model.apply(spec(json!({"clusters": ["b"]})));
    deleted.delete();
    assert_eq!((model.settle().len(), deleted.settle().len()), (0, 0));
    model.dns.endpoint = endpoint;
    model.settle();
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn an_orphan_is_not_deleted_within_its_delay() {
    let mut model = running(&["a", "b"], spec(json!({"all": true})));
    let member = model.fleet.remove_entry("a");
    model.apply(spec(json!({"clusters": ["b"]})));
    model.settle();
    model.fleet.extend(member);
    model.member("a").orphans_to_delete = model.copies["a"].stamp().into_iter().collect();
    assert_eq!(model.settle(), NOTHING);
    model.wait(DRAIN);
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn a_member_cluster_that_cannot_be_read_keeps_its_pin() {
    let mut model = running(&["a"], spec(json!({"all": true})));
    model.member("a").spec.addresses = vec!["198.51.100.7".into()];
    model.settle();
    let member = model.member("a");
    (member.spec, member.join_state) = (Default::default(), JoinState::Unreadable);
    model.settle();
    assert_eq!(records(&model), ["A 198.51.100.7"]);
}

#[test]
fn five_thousand_clusters_publish_one_answer_and_keep_the_status_small() {
    let names: Vec<_> = (0..5000).map(|index| format!("cluster-{index}")).collect();
    let model = running(&Vec::from_iter(names.iter().map(String::as_str)), spec(json!({"all": true})));
    let (status, decision) =
        (model.status().dns.as_ref().unwrap(), model.status().decision.as_ref().unwrap());
    assert_eq!((status.published.len(), status.left_out[0].clusters, fault(&model)), (32, 4968, ""));
    assert!(json!([status, decision.dns]).to_string().len() < 5000);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn no_copy_goes_while_it_is_published_or_within_its_delay(
        is_split: bool,
        steps in prop::collection::vec((0..9_u8, prop::sample::select(&["a", "b", "c", "d"][..])), 1..24),
    ) {
        let mut placement = json!({"all": true, "count": 2, "failover": {"after": "1m", "failback": "Automatic"}});
        placement["split"] = if is_split { json!({"totalReplicas": 4}) } else { Value::Null };
        let mut model = running(&["a", "b", "c", "d"], spec(placement));
        let mut last_published = BTreeMap::new();
        for (step, cluster) in steps {
            match step {
                0 => model.member(cluster).spec.scheduling = Scheduling::Draining,
                1 => model.member(cluster).spec.scheduling = Scheduling::Open,
                2 => model.set_connection(cluster, UNREACHABLE),
                3 => model.set_connection(cluster, Connected),
                4 | 5 => set_broken(&mut model, cluster, step == 4),
                6 => model.crash_after_writes(1),
                _ => model.wait(70),
            }
            last_published.extend(model.published().into_iter().map(|cluster| (cluster, model.now)));
            for removed in model.settle().iter().filter_map(|sent| sent.strip_suffix(" Remove")) {
                let withdrawn_for = last_published.get(removed).map(|&time| model.now.duration_since(time).as_secs());
                prop_assert!(withdrawn_for.is_none_or(|seconds| seconds >= 120), "{removed}: {withdrawn_for:?}");
            }
            prop_assert!(!model.published().is_empty());
        }
        for cluster in ["a", "b", "c", "d"] {
            model.member(cluster).spec.scheduling = Scheduling::Open;
            model.member(cluster).history.is_flapping = false;
            set_broken(&mut model, cluster, false);
            model.set_connection(cluster, Connected);
            model.member(cluster).history.is_flapping = false;
        }
        for _ in 0..3 {
            model.wait(3600);
            model.settle();
        }
        let published = model.published();
        prop_assert_eq!(Vec::from_iter(published.iter().map(|cluster| cluster.as_str())), model.clusters_where(Intent::is_run));
        prop_assert_eq!(model.reason(), "Ready");
    }
}
