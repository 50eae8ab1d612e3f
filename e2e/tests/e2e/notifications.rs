//! The hub announces what happens to apps, to an HTTP server on loopback.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use axum::{Router, extract::Path, routing::post};
use flotilla_e2e::{RUNTIME, port::ReservedPort, wait};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, items, spec, stage,
};

const URL_SECRET: &str = "hunter2";
const HOSTILE_IMAGE: &str = "<!channel>&[a](b)*c*{{DATE(2020-01-01T00:00:00Z)}}\"\\:bad";

/// The content type and the body of each request, by target.
type Received = Arc<Mutex<BTreeMap<String, Vec<(String, Value)>>>>;

/// The target `hang` never answers, `gone` answers 404, and `flaky` answers its first request with 503.
fn serve(port: &ReservedPort) -> Result<Received> {
    let received = Received::default();
    let shared = received.clone();
    let receive = async move |Path(target): Path<String>, headers: HeaderMap, body: String| {
        let request =
            (headers["content-type"].to_str().unwrap().into(), serde_json::from_str(&body).unwrap());
        shared.lock().unwrap().entry(target.clone()).or_default().push(request);
        let count = shared.lock().unwrap()[&target].len();
        match (target.as_str(), count) {
            ("hang", _) => std::future::pending().await,
            ("gone", _) => StatusCode::NOT_FOUND,
            ("flaky", 1) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        }
    };
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(port.address()))?;
    RUNTIME.spawn(async { axum::serve(listener, Router::new().route("/{target}", post(receive))).await });
    Ok(received)
}

#[test]
fn each_event_is_one_message_in_each_format_whatever_the_other_targets_do() -> Result<()> {
    let port = ReservedPort::reserve()?;
    let received = serve(&port)?;
    let mut fleet = TestFleet::start_with(&[LONG_TIMEOUTS, &[("--log-level", "debug")]].concat())?;
    let mut agents = fleet.join_simulated(3)?;
    for name in ["slack", "teams", "events", "hang", "gone", "flaky"] {
        let secret = json!({"metadata": {"name": name}, "stringData": {"url": format!("http://{port}/{name}?sig={URL_SECRET}")}});
        fleet.cluster.create(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets"), &secret)?;
    }
    let target = |name, format| json!({"secretName": name, "format": format});
    let events = |name| target(name, "CloudEvents");
    let flaky = json!({"secretName": "flaky", "format": "CloudEvents", "events": ["Stalled"]});
    fleet.create_policy(
        "chat",
        json!({"notify": [target("slack", "Slack"), target("teams", "Teams"), events("events"), flaky]}),
    )?;
    fleet
        .create_policy("faulty", json!({"notify": [events("events"), events("gone"), events("missing")]}))?;
    fleet.create_policy("slow", json!({"notify": [events("hang")]}))?;
    fleet.wait_for_policy_condition("slow", "Ready")?;
    let wait_for = |target: &str, count: usize| {
        wait::until(&format!("{count} messages to {target}"), || {
            received.lock().unwrap().get(target).filter(|all| all.len() >= count).cloned().context("too few")
        })
    };

    fleet.deploy("shop", spec())?;
    fleet.patch_app(
        "shop",
        spec()
            .image("shop:2")
            .stage(stage("canary").clusters(&["c00"]))
            .stage(stage("main").needs_approval()),
    )?;
    let command = wait_for("events", 2)?[1].1["data"]["command"].clone();
    assert_eq!(command, format!("flotilla rollout promote shop -n {} --revision 2", fleet.namespace));
    fleet.cli(&["rollout", "promote", "shop"])?;
    fleet.wait_until_ready("shop")?;
    // Only an override's image may hold such characters.
    fleet.patch_app("shop", spec().image("shop:2").override_on("c00", spec().image(HOSTILE_IMAGE)))?;

    let (content_type, slack) = &wait_for("slack", 4)?[3];
    assert_eq!(content_type, "application/json");
    assert_eq!(slack["text"], format!("{}/shop was rolled back", fleet.namespace));
    assert!(items(&slack["blocks"]).iter().all(|block| block["text"]["type"] == "plain_text"), "{slack}");
    assert_contains_all(
        slack,
        &["&lt;!channel&gt;&amp;[a](b)*c*", "c00", "Next: flotilla rollout history shop"],
    );
    assert!(!slack.to_string().contains('<'), "{slack}");

    let attachment = &wait_for("teams", 4)?[3].1["attachments"][0];
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    let blocks = items(&attachment["content"]["body"]);
    assert!(blocks.iter().all(|block| block["type"] == "RichTextBlock"), "{attachment}");
    assert_contains(&blocks[1]["inlines"][0]["text"], "<!channel>&[a](b)*c*{{ DATE(");

    // A retry has the same id, and a rollback is also a stall.
    let retried = wait_for("flaky", 2)?;
    assert_eq!(retried, [0; 2].map(|_| wait_for("events", 4).unwrap().remove(3)));
    let (content_type, event) = &retried[0];
    assert_eq!(content_type, "application/cloudevents+json; charset=utf-8");
    assert_eq!([&event["specversion"], &event["subject"]], ["1.0", "shop"]);
    assert_contains(event["data"]["message"].as_str().unwrap(), HOSTILE_IMAGE);

    assert_contains(fleet.wait_for_policy_condition("slow", "Notifying")?, "did not answer within 10s");
    let failures = fleet.wait_for_policy_condition("faulty", "Notifying")?;
    assert_contains_all(
        &failures,
        &["gone was not sent: the endpoint answered HTTP 404", "missing was not sent: it does not exist"],
    );
    fleet.wait_for_hub_metric("flotilla_hub_notifications_total{outcome=\"sent\"}", 13)?;

    // A new leader repeats nothing.
    fleet.hub.restart()?;
    agents.reconnect()?;
    fleet.create_app("lost", spec().on_clusters_labelled("typo", "x"))?;
    let summary = |(_, event): &(String, Value)| {
        json!([event["type"], event["data"]["revision"], event["data"]["clusters"]])
    };
    let all = wait_for("events", 5)?;
    assert_eq!(
        all.iter().map(|event| summary(event)[0].clone()).collect::<Vec<_>>(),
        ["Completed", "ApprovalNeeded", "Completed", "RolledBack", "Stalled"]
            .map(|event| format!("dev.flotilla.webapp.{event}"))
    );
    assert_eq!(summary(&all[2]), json!(["dev.flotilla.webapp.Completed", 2, "c00, c01, c02"]));
    assert_contains(&all[2].1["data"]["message"], "shop:2");
    let visible = [fleet.hub.full_log(), fleet.hub.get_admin_page("/metrics")?, failures].concat();
    assert!(!visible.contains(URL_SECRET) && !visible.contains(&port.to_string()), "{visible}");
    Ok(())
}
