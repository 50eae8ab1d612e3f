//! Checks ask each updated cluster's Prometheus, and decide whether a rollout goes on.

use anyhow::{Result, ensure};
use flotilla_e2e::{port::ReservedPort, prometheus::Prometheus, wait};
use serde_json::{Value, json};

use crate::harness::{
    Exporter, FakePrometheus, LONG_TIMEOUTS, TestFleet, TestMember, assert_contains, assert_contains_all,
    items, spec, stage, wait_until_true, web_app,
};

/// Waits until a check is in this state and its message has this phrase, and returns its row.
fn wait_for_check(fleet: &TestFleet, app: &str, check: &str, state: &str, phrase: &str) -> Result<Value> {
    wait::until(&format!("the check {check} of {app} to be {state}"), || {
        let rows = fleet.app_status(app)?["rollout"]["checks"].take();
        let row = items(&rows).iter().find(|row| row["name"] == check).cloned().unwrap_or_default();
        ensure!(
            row["state"] == state && row["message"].to_string().contains(phrase),
            "the checks are {rows}"
        );
        Ok(row)
    })
}

const SHOP_METRICS: &str = r#"requests_total{cluster="a",code="200"} SCRAPES
requests_total{cluster="a",code="500"} 0
requests_total{cluster="b",code="200"} SCRAPES
requests_total{cluster="b",code="500"} 0
latency_ms{zone="eu.1"} 100
latency_ms{zone="eux1"} 9000
"#;
const ERROR_RATE: &str = r#"sum(irate(requests_total{cluster="$(cluster.name)",code="500"}[1m])) / sum(irate(requests_total{cluster="$(cluster.name)"}[1m]))"#;
/// If the dot in the label's value were read as a pattern, this would match two series.
const LATENCY: &str = r#"latency_ms{zone=~"$(cluster.labels.zone)"}"#;

/// Joins `a` and `b`, whose agents ask a Prometheus on this port, which scrapes the shop's metrics.
fn join_measured_members(
    fleet: &TestFleet,
    port: &ReservedPort,
) -> Result<(Exporter, Prometheus, [TestMember; 2])> {
    let shop = Exporter::start(SHOP_METRICS)?;
    let prometheus = Prometheus::start(&fleet.sandbox, port, shop.address)?;
    let [a, b] = ["a", "b"].map(|name| fleet.join_with_prometheus(name, &prometheus.url));
    Ok((shop, prometheus, [a?, b?]))
}

#[test]
fn a_release_that_is_ready_but_slower_or_answers_500s_never_leaves_the_canary() -> Result<()> {
    let (fleet, port) = (TestFleet::start_with(LONG_TIMEOUTS)?, ReservedPort::reserve()?);
    let (shop, prometheus, [a, b]) = join_measured_members(&fleet, &port)?;
    let _c = fleet.join("c")?;
    fleet.kubectl(&["label", "fmc", "--all", "zone=eu.1"])?;
    let checked = spec().check("errors", ERROR_RATE, json!({"max": 0.01}));
    let checked = checked.check("latency", LATENCY, json!({"maxRise": "20%"}));
    let canary = || stage("canary").clusters(&["a"]);

    let everywhere = web_app("shop", checked.clone().image("shop:1").on_all_clusters());
    let plan = fleet.cli_output(&["plan", "-f", &fleet.write_file("shop.json", everywhere)?])?.text;
    assert_contains_all(plan, &["rollouts skip c, which cannot be measured", "Prometheus"]);

    fleet.deploy("shop", checked.on_clusters(&["a", "b"]).stage(canary()))?;
    let readings = fleet.cli(&["rollout", "check", "shop"])?;
    for cluster in ["a", "b"] {
        let has_words = |line: &str| {
            [cluster, "latency", "100"].iter().all(|word| line.split(' ').any(|cell| cell == *word))
        };
        assert!(readings.lines().any(has_words), "{readings}");
    }

    // During the soak, readings that stay the same cause no write.
    fleet.patch_app("shop", spec().image("shop:2").stage(canary().soak("1h")))?;
    fleet.wait_for_status("shop", "/rollout/waitingFor", "Soak")?;
    let wait_for_queries = |count| {
        let target = prometheus.query_count()? + count;
        wait_until_true("more readings", || Ok(prometheus.query_count()? >= target))
    };
    wait_for_queries(8)?;
    // The clusters' counts of apps are written with a delay.
    ["a", "b"].iter().try_for_each(|cluster| fleet.wait_for_member_status(cluster, "apps", 1))?;
    let (hub_writes, agent_writes) = (fleet.hub_writes()?, a.writes()?);
    wait_for_queries(10)?;
    assert_eq!((fleet.hub_writes()?, a.writes()?), (hub_writes, agent_writes));

    // The bound is a fifth above what the canary read before its update.
    shop.replace("} 100\n", "} 121\n");
    fleet.wait_for_reason("shop", "RolledBack")?;
    let row = wait_for_check(&fleet, "shop", "latency", "Failed", "")?;
    assert_eq!([&row["cluster"], &row["reading"]], ["a", "121"]);
    assert_contains(&row["bound"], "120");
    a.wait_for_image("shop", "shop:1")?;

    fleet.set_image("shop", "shop:3")?;
    a.wait_for_image("shop", "shop:3")?;
    shop.replace(r#""a",code="500"} 0"#, r#""a",code="500"} SCRAPES"#);
    fleet.wait_for_reason("shop", "RolledBack")?;
    let row = wait_for_check(&fleet, "shop", "errors", "Failed", "")?;
    let sent = ERROR_RATE.replace("$(cluster.name)", "a");
    assert_eq!([&row["cluster"], &row["query"], &row["bound"]], ["a", &sent, "at most 0.01"]);
    assert_contains_all(fleet.cli(&["status", "shop"])?, &[row["reading"].as_str().unwrap(), "at most 0.01"]);
    a.wait_for_image("shop", "shop:1")?;
    assert_eq!(b.get("deployments/shop")?["metadata"]["generation"], 1);

    fleet.patch_app("shop", spec().stage(canary()))?;
    fleet.cli(&["rollout", "skip", "shop", "--check", "errors"])?;
    fleet.wait_until_ready("shop")?;
    wait_for_check(&fleet, "shop", "errors", "Skipped", "")?;
    assert_eq!(b.image("shop")?, "shop:3");
    Ok(())
}

#[test]
fn no_data_and_errors_pass_no_stage_and_errors_never_roll_back() -> Result<()> {
    let (fleet, port) = (TestFleet::start_with(LONG_TIMEOUTS)?, ReservedPort::reserve()?);
    let (shop, prometheus, [a, b]) = join_measured_members(&fleet, &port)?;
    let no_traffic = r#"rate(requests_total{cluster="a",code="500"}[1m]) / rate(requests_total{cluster="a",code="500"}[1m])"#;
    let cases = [
        ("empty", "queue_length", "Wait", "NoData", ""),
        ("nan", no_traffic, "Wait", "NoData", ""),
        ("two", "latency_ms", "Pass", "Error", "2 series"),
        ("typo", "sum(latency_ms", "Fail", "Error", "parse error"),
        ("strict", "queue_length", "Fail", "Failed", ""),
        ("lenient", "queue_length", "Pass", "Passed", ""),
    ];
    cases
        .iter()
        .try_for_each(|(app, ..)| fleet.create_app(app, spec().stage(stage("canary").clusters(&["a"]))))?;
    fleet.wait_until_all_ready()?;
    for (app, query, on_no_data, ..) in cases {
        let check = json!({"max": 1, "failureLimit": 0, "onNoData": on_no_data});
        fleet.patch_app(app, spec().image(format!("{app}:2")).check("it", query, check))?;
    }
    for (app, query, _, state, phrase) in cases {
        assert_eq!(wait_for_check(&fleet, app, "it", state, phrase)?["query"], query);
    }
    fleet.wait_for_reason("strict", "RolledBack")?;
    fleet.wait_until_ready("lenient")?;

    // Errors that last for the whole deadline halt the rollout where it is.
    fleet.patch_app("two", spec().set("rollout.deadline", "3s"))?;
    fleet.wait_for_reason("two", "RolloutHalted")?;

    drop(prometheus);
    assert_eq!(
        wait_for_check(&fleet, "empty", "it", "Error", "cannot reach Prometheus")?["query"],
        "queue_length"
    );
    for app in ["empty", "nan", "two", "typo"] {
        assert_eq!([a.image(app)?, b.image(app)?], [format!("{app}:2"), format!("{app}:1")]);
    }

    // The rollout goes on by itself once there is a reading.
    shop.replace("latency_ms{zone=\"eux1\"} 9000", "queue_length 0");
    let _prometheus = Prometheus::start(&fleet.sandbox, &port, shop.address)?;
    fleet.wait_until_ready("empty")?;
    assert_eq!(b.image("empty")?, "empty:2");
    Ok(())
}

#[test]
fn the_agent_sends_its_credentials_and_outlasts_a_slow_or_huge_answer() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let server = FakePrometheus::start()?;
    let mut a = fleet.unstarted_member("a")?;
    a.agent.set_flag("--prometheus-url", format!("{}/prefix", server.url));
    a.agent.set_flag("--prometheus-token-file", fleet.write_file("token", "first-token\n")?);
    a.agent.set_flag("--prometheus-header", "X-Scope-OrgID=shop");
    let create = |query: &str| fleet.create_app(query, spec().check("it", query, json!({"min": 1})));

    // A server with another CA's certificate is sent nothing.
    a.agent.set_flag("--prometheus-ca-file", fleet.write_file("other.pem", &FakePrometheus::start()?.ca)?);
    a.agent.start()?;
    create("fine")?;
    wait_for_check(&fleet, "fine", "it", "Error", "certificate")?;
    assert_eq!(server.last_header("authorization")?, "");

    a.agent.set_flag("--prometheus-ca-file", fleet.write_file("ca.pem", &server.ca)?);
    a.agent.restart()?;
    fleet.wait_until_ready("fine")?;
    assert_eq!(server.last_path(), "/prefix/api/v1/query");
    assert_eq!(
        [server.last_header("authorization")?, server.last_header("x-scope-orgid")?],
        ["Bearer first-token", "shop"]
    );

    let peak_before = a.agent.peak_mib()?;
    fleet.write_file("token", "second-token")?;
    ["slow", "huge"].into_iter().try_for_each(create)?;
    assert_eq!(wait_for_check(&fleet, "huge", "it", "Error", "larger than 64 KiB")?["query"], "huge");
    assert_eq!(server.last_header("authorization")?, "Bearer second-token");
    fleet.roll_out("fine", spec().image("fine:2"))?;
    assert_eq!(wait_for_check(&fleet, "slow", "it", "Error", "did not answer within 10s")?["query"], "slow");

    let peak = a.agent.peak_mib()?;
    println!("the agent's peak memory went from {peak_before} to {peak} MiB");
    assert!(peak < peak_before + 20);
    let told = format!("{}{}", fleet.cluster.get(&fleet.apps_path())?, a.agent.full_log());
    assert!(!told.contains("first-token") && !told.contains("second-token"), "{told}");
    Ok(())
}
