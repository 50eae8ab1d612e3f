//! Proxies, a hub that moves, and strangers at the door.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flotilla_e2e::{
    port::Port,
    relay::{Relay, Wire},
    wait,
};
use flotilla_proto::JoinToken;
use serde_json::{Value, json};

use crate::rig::{Fleet, Impostor, Member, assert_says};

#[test]
fn heartbeats_outlast_a_proxy_that_drops_idle_streams_and_the_agent_returns_after_resets_and_silence()
-> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    let reconnects = |wire, streams| {
        a.relay.set(wire);
        wait::until("another stream", || {
            ensure!(a.streams()? >= streams, "none yet");
            Ok(())
        })
    };

    reconnects(Wire::DropsIdle(Duration::from_secs(8)), 2)?;
    fleet.let_renewals_pass(4)?;
    assert_eq!(a.streams()?, 2);

    // One that is quicker than the heartbeats.
    reconnects(Wire::DropsIdle(Duration::from_secs(1)), 5)?;
    for (version, wire) in [("shop-1", Wire::Cut), ("shop-2", Wire::Silent)] {
        wait::within(Duration::from_secs(60), &format!("the return from {wire:?}"), || {
            a.relay.set(wire);
            a.wait_for_stream(false)?;
            fleet.create(version, json!({}))?;
            a.relay.set(Wire::Open);
            fleet.wait_for(version, "Ready")
        })?;
    }
    Ok(())
}

#[test]
fn an_agent_joins_and_streams_through_a_connect_proxy_with_a_password() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    // Nothing resolves this name: the proxy takes every tunnel to the hub.
    fleet.hub.set("--advertise", "hub.invalid:7443");
    fleet.hub.start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    a.agent.unset("--hub");
    a.relay.set(Wire::Connect("CONNECT hub.invalid:7443 HTTP/1.1\r\nHost: hub.invalid:7443\r\nProxy-Authorization: Basic bWU6czNjcmV0"));
    let proxy = |password| ("HTTPS_PROXY", format!("http://me:{password}@{}", a.relay.address));
    let (wrong, right) = (proxy("wr0ng"), proxy("s3cret"));
    a.agent.env.extend([("NO_PROXY", "127.0.0.1".into()), wrong]);
    a.agent.launch()?.wait_for_log("proxy authorization required")?;
    a.agent.stop()?;

    a.agent.env.push(right);
    a.agent.start()?;
    fleet.create_ready("shop", json!({}))?;
    assert!(["wr0ng", "s3cret"].iter().all(|password| !a.agent.whole_log().contains(password)));
    Ok(())
}

#[test]
fn agents_follow_the_hub_to_a_new_address_and_survive_a_wrong_one() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    let (old, new, wrong) =
        (Relay::to(fleet.listen.address())?, Relay::to(fleet.listen.address())?, Port::reserve()?);
    fleet.hub.set("--advertise", old.address);
    fleet.hub.start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    a.agent.unset("--hub");
    a.agent.start()?;

    for (number, address) in [wrong.address(), old.address, new.address].into_iter().enumerate() {
        fleet.hub.set("--advertise", address);
        fleet.hub.restart()?;
        wait::until_equal(
            "the agent to hear of it",
            json!([address]),
            || Ok(a.membership()?["hubs"].take()),
        )?;
        fleet.create_ready(&format!("app-{number}"), json!({}))?;
        let is_wrong = number == 0;
        wait::until_equal("the doctor's warning", is_wrong, || {
            Ok(fleet.doctor()?.0.contains("a: no advertised address answered"))
        })?;
    }
    drop(old);
    a.agent.restart()?;
    fleet.create_ready("moved", json!({}))?;
    assert_eq!(a.membership()?["fallback"], Value::Null);
    Ok(())
}

#[test]
fn idle_handshakes_and_bad_tokens_are_bounded_and_keep_no_agent_out() -> Result<()> {
    let fleet = Fleet::start()?;
    let (steady, mut restarting, good) = (fleet.join("a")?, fleet.join("b")?, fleet.invite("c")?);

    let mut idle = Vec::new();
    for _ in 0..8 {
        idle.extend(
            (0..75).map(|_| TcpStream::connect(fleet.listen.address())).collect::<Result<Vec<_>, _>>()?,
        );
        assert!(fleet.hub.metric("flotilla_hub_strangers")? <= 256);
    }
    assert!(
        fleet.hub.metric("flotilla_hub_strangers")? >= 250,
        "the connections above should fill the lobby"
    );
    restarting.agent.restart()?;
    fleet.create_ready("shop", json!({}))?;

    let mut bad: JoinToken = good.parse()?;
    bad.secret.0.push('x');
    let started = Instant::now();
    let refusals: Vec<_> =
        (0..300).map(|_| Impostor::enrol(&bad.reveal(), "uid").err().unwrap().to_string()).collect();
    assert_says(&refusals[0], "does not know this join token");
    let throttled = refusals.iter().filter(|refusal| refusal.contains("too many bad join tokens")).count();
    assert!(
        300 - throttled as u64 <= 20 + 2 * (started.elapsed().as_secs() + 1),
        "only {throttled} were throttled"
    );
    assert_eq!(fleet.hub.metric("flotilla_hub_enrolments_total{outcome=\"throttled\"}")?, throttled as u64);
    Impostor::enrol(&good, "uid")?;

    wait::until_equal("the idle connections to be closed", 0, || fleet.hub.metric("flotilla_hub_strangers"))?;
    assert_eq!((steady.streams()?, idle.len()), (1, 600));
    Ok(())
}
