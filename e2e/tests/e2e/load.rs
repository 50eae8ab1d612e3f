//! Healthy apps keep converging among many apps, failing apps, large apps and stalled agents.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use flotilla_proto::{Action, AppId, Born, ChildSet, Instruction, RunId, Stamp};
use serde_json::json;

use crate::harness::{
    FakeAgent, FakeHub, LONG_TIMEOUTS, TestFleet, TestMember, heavy_test_lock, route_through_api_proxy, spec,
    wait_until_true,
};

#[test]
fn failing_apps_and_a_throttling_api_server_cause_no_retry_storm_and_delay_no_healthy_app() -> Result<()> {
    let _lock = heavy_test_lock();
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let mut member = TestMember::new(
        &fleet,
        "member",
        fleet.start_dedicated_cluster("member")?,
        &fleet.invite("member")?,
    )?;
    let proxy = route_through_api_proxy(&mut member.agent)?;
    member.agent.start()?;

    // The API server rejects ten apps, ten never become ready, and the rest are healthy.
    for number in 0..200 {
        let app = match number {
            0..10 => spec().set("podSpec.dnsPolicy", "Nonsense"),
            10..20 => spec().image("stuck:never-ready"),
            _ => spec().replicas(0),
        };
        fleet.create_app(&format!("app-{number}"), app)?;
    }
    (20..200).try_for_each(|number| fleet.wait_until_ready(&format!("app-{number}")).map(drop))?;
    fleet.wait_for_cluster_states("app-0", &["member Failed Refused"])?;

    proxy.throttle_writes(3);
    wait::within(Duration::from_secs(15), "a healthy app's update", || {
        fleet.set_image("app-20", "next:2")?;
        fleet.wait_until_ready("app-20")
    })?;

    let (mut since, mut before) = (Instant::now(), proxy.request_count());
    wait::until("the agent's request rate to fall", || {
        ensure!(since.elapsed().as_secs() >= 12, "still counting");
        let rate = (proxy.request_count() - before) as f64 / since.elapsed().as_secs_f64();
        (since, before) = (Instant::now(), proxy.request_count());
        ensure!(rate < 5.0, "{rate} requests a second");
        Ok(())
    })
}

#[ignore = "it takes minutes; `cargo large-tests` runs it"]
#[test]
fn fifty_mebibytes_converge_past_a_stalled_agent_and_an_undecodable_app() -> Result<()> {
    let _lock = heavy_test_lock();
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let member = fleet.join_dedicated("member")?;
    let stalled = FakeAgent::enrol(&fleet.invite("stalled")?, "uid")?;
    let _never_read = stalled.connect_as("stalled", vec![])?;
    for name in ["member", "stalled"] {
        fleet.label_member(name, "x", "x".repeat(63))?;
        fleet.wait_until_connected(name)?;
    }

    // Each app renders to 738 KiB on a cluster.
    let large = spec().replicas(0).set("ports", json!([])).file("/big", "$(cluster.labels.x)".repeat(12_000));
    let apps: Vec<_> = (0..70).map(|number| format!("big-{number}")).collect();
    apps.iter().try_for_each(|app| fleet.create_app(app, large.clone()))?;
    // The transfer can take longer than one wait, so wait for each child in turn. Each app has two children.
    for child in 1..=2 * apps.len() as u64 {
        wait_until_true(&format!("child {child} to be written"), || {
            Ok(member.agent.metric("flotilla_agent_applies_total")? >= child)
        })?;
    }
    apps.iter().try_for_each(|app| {
        fleet.wait_for_cluster_states(app, &["stalled Progressing Sending", "member Ready"])
    })?;
    // The hub has encoded only a few instructions for the stalled stream. The rest share their app's child set.
    let sent = fleet.hub.metric("flotilla_hub_instructions_total")?;
    assert!((71..90).contains(&sent), "{sent}");

    // An instruction that cannot be decoded does not block the next one.
    let hub = FakeHub::start(&fleet)?;
    member.relay.redirect(hub.address);
    let fine =
        ChildSet::new(vec![json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "fine"}})]);
    for (name, children) in [("garbled", ChildSet::from_json("{".into())), ("fine", fine)] {
        let (app, stamp) = (AppId::new(&fleet.namespace, name), Stamp::first(RunId(1)));
        hub.send(Instruction {
            app,
            stamp,
            replaces: None,
            born: Born(0),
            action: Action::Run(children),
            held_until: None,
            tasks: None,
        })?;
    }
    member.wait_for_log("the child set is not a JSON array")?;
    member.wait_for_field("configmaps/fine", "/metadata/name", "fine")
}
