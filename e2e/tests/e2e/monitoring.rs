//! The programs export metrics and traces, and every metric in the alerts and the Grafana dashboard exists.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use flotilla_e2e::{RUNTIME, chart::render, port::ReservedPort, tools::Tool, wait, workspace};
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains, items, spec, wait_until_true};

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("flotilla_")).collect()
}

#[test]
fn metrics_count_what_happened_and_every_metric_in_the_alerts_and_the_dashboard_is_exported() -> Result<()> {
    let fleet = TestFleet::start()?;
    let (member, mut agents) = (fleet.join("a")?, fleet.join_simulated(2)?);

    // Cause one failover, one rollback and one held removal, and leave one cluster invited.
    fleet.deploy("moving", spec().on_clusters_labelled("env", "prod").count(1).failover_after("1s"))?;
    fleet.deploy("held", spec().on_clusters(&["a"]))?;
    fleet.deploy("shop", spec().on_clusters_labelled("env", "prod"))?;
    fleet.set_image("shop", "shop:bad")?;
    fleet.wait_for_reason("shop", "RolledBack")?;
    fleet.patch_app("held", spec().unset("placement.clusters").on_clusters_labelled("typo", "x"))?;
    let home = agents.indices_running("moving")[0];
    agents[home].disconnect();
    fleet.invite("later")?;

    let expected = [
        ("failovers_total", 1),
        ("rollbacks_total", 1),
        ("held_removals", 1),
        ("clusters{state=\"ready\"}", 2),
        ("clusters{state=\"unreachable\"}", 1),
        ("clusters{state=\"pending\"}", 1),
        ("apps{state=\"ready\"}", 1),
        ("apps{state=\"stalled\"}", 2),
        ("change_applied_seconds_count", 4),
        ("change_ready_seconds_count", 3),
        ("ca_expiry_timestamp_seconds", fleet.profile()?.ca_expires.as_second().try_into()?),
    ];
    for (series, value) in expected {
        fleet.wait_for_hub_metric(&format!("flotilla_hub_{series}"), value)?;
    }
    let lifetime =
        member.agent.metric("flotilla_agent_certificate_expiry")? as i64 - jiff::Timestamp::now().as_second();
    assert!((23 * 3600..=24 * 3600).contains(&lifetime), "{lifetime}");

    // The charts' monitors select the admin port.
    let all = "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.grafana=true,monitoring.labels.release=prom";
    let objects = render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &[all])?;
    let find = |key: &str, value: &str| {
        objects
            .iter()
            .find(|object| object.pointer(key).is_some_and(|found| found == value))
            .context(value.to_owned())
    };
    let (monitor, rules) = (find("/kind", "ServiceMonitor")?, find("/kind", "PrometheusRule")?);
    let service = find("/metadata/name", "flotilla-hub-metrics")?;
    assert!(flotilla_agent::children::contains(
        &service["metadata"]["labels"],
        &monitor["spec"]["selector"]["matchLabels"]
    ));
    assert_eq!(
        [&monitor["spec"]["endpoints"][0]["port"], &rules["metadata"]["labels"]["release"]],
        ["admin", "prom"]
    );
    let pods = render(&fleet.sandbox, Tool::Helm, "flotilla-agent", &["--set=monitoring.podMonitor=true"])?;
    assert!(pods.iter().any(|object| object["spec"]["podMetricsEndpoints"][0]["port"] == "admin"));

    // Every metric that an alert, the dashboard or an earlier release names is exported.
    let grafana = find("/metadata/labels/grafana_dashboard", "1")?["data"]["flotilla.json"].as_str().unwrap();
    let referenced = format!("{} {}", rules["spec"], serde_json::from_str::<Value>(grafana)?);
    let exported = fleet.hub.get_admin_page("/metrics")? + &member.agent.get_admin_page("/metrics")?;
    let samples = exported.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    assert!(metrics_in(&referenced).len() > 10);
    assert_eq!(&metrics_in(&referenced) - &metrics_in(&samples), BTreeSet::new());

    let released = crate::released::names().metrics.join(" ");
    assert_eq!(&metrics_in(&released) - &metrics_in(&samples), BTreeSet::new());

    // Every alert and every metric is documented.
    let docs = std::fs::read_to_string(workspace().join("docs/reference/monitoring.md"))?;
    items(&rules["spec"]["groups"][0]["rules"])
        .iter()
        .for_each(|rule| assert_contains(&docs, &format!("### {}", rule["alert"].as_str().unwrap())));
    for name in exported
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()?.splitn(3, '_').nth(2))
    {
        assert_contains(&docs, &format!("`{name}"));
    }

    fleet.cluster.kill_api_server();
    wait_until_true("an API error to be counted", || {
        Ok(fleet.hub.metric("flotilla_hub_api_errors_total{cause=\"unreachable\"}")? > 0)
    })
}

#[test]
fn a_change_is_one_trace_from_the_hub_to_the_agent() -> Result<()> {
    // This OTLP collector keeps each span with the name of the service that sent it.
    let (port, spans) = (ReservedPort::reserve()?, Arc::new(Mutex::new(Vec::new())));
    let collected = spans.clone();
    let collect = async move |body: String| {
        let batch = &serde_json::from_str::<Value>(&body).unwrap()["resourceSpans"][0];
        let source = &batch["resource"]["attributes"][0]["value"]["stringValue"];
        collected.lock().unwrap().extend(
            items(&batch["scopeSpans"][0]["spans"]).iter().map(|span| (source.clone(), span.clone())),
        );
    };
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(port.address()))?;
    RUNTIME.spawn(async {
        axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(collect))).await
    });

    let mut fleet = TestFleet::unstarted()?;
    fleet.hub.set_flag("--otlp-endpoint", format!("http://{port}"));
    fleet.hub.start()?;
    let mut member = fleet.unstarted_member("a")?;
    member.agent.set_flag("--otlp-endpoint", format!("http://{port}"));
    member.agent.start()?;
    fleet.wait_until_connected("a")?;
    fleet.deploy("shop", spec())?;

    wait::until_equal("the spans", 4, || Ok(spans.lock().unwrap().len()))?;
    let mut spans = spans.lock().unwrap().clone();
    spans.sort_by_key(|(_, span)| span["name"].to_string());
    let root = &spans[2].1;
    let shape = spans.iter().map(|(source, span)| {
        json!([
            source,
            span["name"],
            span["traceId"] == root["traceId"],
            span["parentSpanId"] == root["spanId"]
        ])
    });
    let expected = json!([
        ["flotilla-hub", "applied", true, true],
        ["flotilla-agent", "apply", true, true],
        ["flotilla-hub", "commit", true, false],
        ["flotilla-hub", "ready", true, true]
    ]);
    assert_eq!(shape.collect::<Value>(), expected);
    Ok(())
}
