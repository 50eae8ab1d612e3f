//! The programs tolerate a slow network, and an API server that asks them to wait.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::relay::{NetworkCondition, Relay};
use flotilla_proto::{AppId, Born, Digest, Health, Intent, Report, RunId, Slot, Stamp, grpc::wire};

use crate::harness::{FakeAgent, TestFleet, route_through_api_proxy, spec};

const SLOW_NETWORK: NetworkCondition = NetworkCondition::Slow { bytes_per_second: 20_000 };

#[test]
fn a_message_that_takes_longer_than_lost_after_arrives_in_either_direction() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    let advertised = Relay::to(fleet.hub_port.address())?;
    advertised.set(SLOW_NETWORK);
    fleet.hub.set_flag("--advertise", advertised.address);
    fleet.hub.set_flag("--lost-after", "6s");
    fleet.hub.start()?;
    let mut a = fleet.unstarted_member("a")?;
    a.relay.set(SLOW_NETWORK);
    a.agent.start()?;
    fleet.deploy("small", spec().on_clusters(&["a"]))?;

    // A fake agent sends one message of 300 kB to the hub. No heartbeat can arrive until it ends.
    let sender = FakeAgent::enrol(&fleet.invite("sender")?, "uid")?;
    let slot = Slot {
        stamp: Stamp::first(RunId(1)),
        born: Born(0),
        intent: Intent::Run(Digest::of("")),
        held_until: None,
        tasks: None,
    };
    let report = Report {
        app: AppId::new(&fleet.namespace, "orphan"),
        slot: Some(slot),
        health: Health::default(),
        refusal: None,
    };
    let mut report = wire::Report::from(report);
    report.health.get_or_insert_default().addresses = vec!["x".repeat(300_000)];
    let _stream = sender.connect_as("sender", vec![report])?;

    // The hub sends the real agent 480 KiB of config that compresses poorly.
    let noise: String =
        (0..480 * 1024 / 64).map(|number| Digest::of(format!("{number}")).to_string()).collect();
    fleet.create_app("big", spec().config("NOISE", noise).on_clusters(&["a"]))?;
    fleet.wait_for_cluster_states("big", &["a Progressing Sending"])?;
    fleet.set_image("small", "small:2")?;
    fleet.wait_for_orphans("sender", &["orphan"])?;
    a.wait_for_image("big", "big:1")?;
    a.wait_for_image("small", "small:2")
}

#[test]
fn both_programs_wait_as_long_as_a_429_asks_before_they_repeat_the_request() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    let hub_proxy = route_through_api_proxy(&mut fleet.hub)?;
    fleet.hub.start()?;
    let mut a = fleet.unstarted_member("a")?;
    let agent_proxy = route_through_api_proxy(&mut a.agent)?;
    a.agent.start()?;

    let pause = Duration::from_secs(3);
    hub_proxy.ask_to_retry_after("webapps", pause);
    agent_proxy.ask_to_retry_after("deployments", pause);
    fleet.deploy("shop", spec())?;
    for (proxy, program, name) in [(&hub_proxy, &fleet.hub, "hub"), (&agent_proxy, &a.agent, "agent")] {
        let waited = proxy.retried_after();
        assert!(waited >= Some(pause), "the {name} waited {waited:?}");
        assert_eq!(program.metric(&format!("flotilla_{name}_api_errors_total{{cause=\"throttled\"}}"))?, 1);
    }
    Ok(())
}
