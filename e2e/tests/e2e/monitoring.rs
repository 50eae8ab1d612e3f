//! Metrics, the alerts and the Grafana dashboard that name them, and traces.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use flotilla_e2e::{RUNTIME, chart::render, port::Port, tools::Tool, wait, workspace};
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, Member, assert_says, items};

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("flotilla_")).collect()
}

#[test]
fn the_metrics_tell_what_happened_and_all_that_the_alerts_and_grafana_name_is_exported() -> Result<()> {
    let fleet = Fleet::start()?;
    let (member, mut crowd) = (fleet.join("a")?, Crowd::join(&fleet, 2)?);
    let prod = json!({"matchLabels": {"env": "prod"}});
    fleet.create_ready(
        "moving",
        json!({"placement": {"selector": prod, "count": 1, "failover": {"after": "1s"}}}),
    )?;
    fleet.create_ready("held", json!({"placement": {"clusters": ["a"]}}))?;
    fleet.create_ready("shop", json!({"placement": {"selector": prod}}))?;
    fleet.edit("shop", json!({"image": "shop:bad"}))?;
    fleet.wait_for("shop", "RolledBack")?;
    fleet
        .edit("held", json!({"placement": {"clusters": null, "selector": {"matchLabels": {"typo": "x"}}}}))?;
    let home = crowd.holders("moving")[0];
    crowd.0[home].disconnect();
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
        wait::until_equal(series, value, || fleet.hub.metric(&format!("flotilla_hub_{series}")))?;
    }
    let lifetime =
        member.agent.metric("flotilla_agent_certificate_expiry")? as i64 - jiff::Timestamp::now().as_second();
    assert!((23 * 3600..=24 * 3600).contains(&lifetime), "{lifetime}");

    let all = "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.grafana=true,monitoring.labels.release=prom";
    let objects = render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &[all])?;
    let find = |key: &str, value: &str| {
        objects
            .iter()
            .find(|object| object.pointer(key).is_some_and(|own| own == value))
            .context(value.to_owned())
    };
    let (monitor, rules) = (find("/kind", "ServiceMonitor")?, find("/kind", "PrometheusRule")?);
    let service = find("/metadata/name", "flotilla-hub-metrics")?;
    assert!(flotilla_agent::seen::contains(
        &service["metadata"]["labels"],
        &monitor["spec"]["selector"]["matchLabels"]
    ));
    assert_eq!(
        [&monitor["spec"]["endpoints"][0]["port"], &rules["metadata"]["labels"]["release"]],
        ["admin", "prom"]
    );
    let pods = render(&fleet.sandbox, Tool::Helm, "flotilla-agent", &["--set=monitoring.podMonitor=true"])?;
    assert!(pods.iter().any(|object| object["spec"]["podMetricsEndpoints"][0]["port"] == "admin"));

    let grafana = find("/metadata/labels/grafana_dashboard", "1")?["data"]["flotilla.json"].as_str().unwrap();
    let named = format!("{} {}", rules["spec"], serde_json::from_str::<Value>(grafana)?);
    let exported = fleet.hub.admin("/metrics")? + &member.agent.admin("/metrics")?;
    let samples = exported.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    assert!(metrics_in(&named).len() > 10);
    assert_eq!(&metrics_in(&named) - &metrics_in(&samples), BTreeSet::new());

    let released = crate::released::names().metrics.join(" ");
    assert_eq!(&metrics_in(&released) - &metrics_in(&samples), BTreeSet::new());

    let manual = std::fs::read_to_string(workspace().join("docs/monitoring.md"))?;
    items(&rules["spec"]["groups"][0]["rules"])
        .iter()
        .for_each(|rule| assert_says(&manual, &format!("### {}", rule["alert"].as_str().unwrap())));
    for name in exported
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()?.splitn(3, '_').nth(2))
    {
        assert_says(&manual, &format!("`{name}"));
    }

    fleet.cluster.kill_api_server();
    wait::until_equal("an API error", true, || {
        Ok(fleet.hub.metric("flotilla_hub_api_errors_total{cause=\"unreachable\"}")? > 0)
    })
}

#[test]
fn a_change_is_one_trace_from_the_hub_to_the_agent() -> Result<()> {
    let (port, spans) = (Port::reserve()?, Arc::new(Mutex::new(Vec::new())));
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

    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--otlp-endpoint", format!("http://{port}"));
    fleet.hub.start()?;
    let mut member = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    member.agent.set("--otlp-endpoint", format!("http://{port}"));
    member.agent.start()?;
    fleet.wait_for_cluster("a", "Connected")?;
    fleet.create_ready("shop", json!({}))?;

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
