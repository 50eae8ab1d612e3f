//! A link that is slow but alive, and an API server that asks for a pause.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::{
    api_proxy::ApiProxy,
    relay::{Relay, Wire},
};
use flotilla_proto::{AppId, Born, Digest, Health, Intent, Report, RunId, Slot, Stamp, grpc::wire};
use serde_json::json;

use crate::rig::{Fleet, Impostor, Member};

const SLOW: Wire = Wire::Slow { bytes_per_second: 20_000 };

#[test]
fn a_message_that_takes_longer_than_lost_after_arrives_in_either_direction() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    let advertised = Relay::to(fleet.listen.address())?;
    advertised.set(SLOW);
    fleet.hub.set("--advertise", advertised.address);
    fleet.hub.set("--lost-after", "6s");
    fleet.hub.start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    a.relay.set(SLOW);
    a.agent.start()?;
    let on_a = json!({"clusters": ["a"]});
    fleet.create_ready("small", json!({"placement": on_a}))?;

    // One message of 300 kB goes to the hub, with no heartbeat before its end.
    let talker = Impostor::enrol(&fleet.invite("talker")?, "uid")?;
    let slot = Slot {
        stamp: Stamp::first(RunId(1)),
        born: Born(0),
        intent: Intent::Run(Digest::of("")),
        held_until: None,
    };
    let report = Report {
        app: AppId::new(&fleet.namespace, "left"),
        slot: Some(slot),
        health: Health::default(),
        refusal: None,
    };
    let mut report = wire::Report::from(report);
    report.health.get_or_insert_default().addresses = vec!["x".repeat(300_000)];
    let _stream = talker.link(Some(&talker.certify("talker")?), vec![report])?;

    let noise: String =
        (0..480 * 1024 / 64).map(|number| Digest::of(format!("{number}")).to_string()).collect();
    fleet.create("big", json!({"config": {"NOISE": noise}, "placement": on_a}))?;
    fleet.wait_for_rows("big", &["a Progressing Sending"])?;
    fleet.edit("small", json!({"image": "small:2"}))?;
    fleet.wait_for_orphans("talker", &["left"])?;
    a.wait_for_image("big", "big:1")?;
    a.wait_for_image("small", "small:2")
}

#[test]
fn both_programs_wait_as_long_as_a_429_asks_before_they_repeat_the_request() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    let hub_proxy = ApiProxy::new(fleet.hub.kubeconfig.clone())?;
    fleet.hub.kubeconfig = hub_proxy.kubeconfig.clone();
    fleet.hub.start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    let agent_proxy = ApiProxy::new(a.agent.kubeconfig.clone())?;
    a.agent.kubeconfig = agent_proxy.kubeconfig.clone();
    a.agent.start()?;

    let pause = Duration::from_secs(3);
    hub_proxy.ask_to_retry_after("webapps", pause);
    agent_proxy.ask_to_retry_after("deployments", pause);
    fleet.create_ready("shop", json!({}))?;
    for (proxy, program, name) in [(&hub_proxy, &fleet.hub, "hub"), (&agent_proxy, &a.agent, "agent")] {
        let waited = proxy.retried_after();
        assert!(waited >= Some(pause), "the {name} waited {waited:?}");
        assert_eq!(program.metric(&format!("flotilla_{name}_api_errors_total{{cause=\"throttled\"}}"))?, 1);
    }
    Ok(())
}
