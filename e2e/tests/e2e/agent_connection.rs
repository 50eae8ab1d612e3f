//! The agent's connection survives proxies, a hub that changes its address, and floods of unauthenticated clients.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use anyhow::Result;
use flotilla_e2e::{
    port::ReservedPort,
    relay::{NetworkCondition, Relay},
    wait,
};
use flotilla_proto::JoinToken;
use serde_json::{Value, json};

use crate::harness::{FakeAgent, TestFleet, assert_contains, spec, wait_until_true};

#[test]
fn heartbeats_keep_an_idle_stream_open_and_the_agent_reconnects_after_resets_and_partitions() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let reconnect_under = |condition, stream_count| {
        a.relay.set(condition);
        wait_until_true("another stream to open", || Ok(a.stream_count()? >= stream_count))
    };

    // Heartbeats are more frequent than this proxy's idle timeout, so the new stream stays open.
    reconnect_under(NetworkCondition::DropsIdle(Duration::from_secs(8)), 2)?;
    fleet.wait_for_lease_renewals(4)?;
    assert_eq!(a.stream_count()?, 2);

    // This timeout is shorter than the heartbeat interval, so the agent must reconnect again and again.
    reconnect_under(NetworkCondition::DropsIdle(Duration::from_secs(1)), 5)?;
    for (app, condition) in [("shop-1", NetworkCondition::Cut), ("shop-2", NetworkCondition::Silent)] {
        wait::within(Duration::from_secs(60), &format!("recovery from {condition:?}"), || {
            a.relay.set(condition);
            a.wait_for_stream_closed()?;
            fleet.create_app(app, spec())?;
            a.restore_network();
            fleet.wait_until_ready(app)
        })?;
    }
    Ok(())
}

#[test]
fn an_agent_joins_and_streams_through_a_connect_proxy_with_a_password() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    // This name does not resolve. The proxy sends every tunnel to the hub.
    fleet.hub.set_flag("--advertise", "hub.invalid:7443");
    fleet.hub.start()?;
    let mut a = fleet.unstarted_member("a")?;
    a.agent.unset_flag("--hub");
    a.relay.set(NetworkCondition::Connect("CONNECT hub.invalid:7443 HTTP/1.1\r\nHost: hub.invalid:7443\r\nProxy-Authorization: Basic bWU6czNjcmV0"));
    let proxy = |password| ("HTTPS_PROXY", format!("http://me:{password}@{}", a.relay.address));
    let (wrong, right) = (proxy("wr0ng"), proxy("s3cret"));
    a.agent.env.extend([("NO_PROXY", "127.0.0.1".into()), wrong]);
    a.agent.launch()?.wait_for_log("proxy authorization required")?;
    a.agent.stop()?;

    a.agent.env.push(right);
    a.agent.start()?;
    fleet.deploy("shop", spec())?;
    assert!(["wr0ng", "s3cret"].iter().all(|password| !a.agent.full_log().contains(password)));
    Ok(())
}

#[test]
fn agents_follow_the_hub_to_a_new_address_and_survive_a_wrong_one() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    let old = Relay::to(fleet.hub_port.address())?;
    let new = Relay::to(fleet.hub_port.address())?;
    let wrong = ReservedPort::reserve()?;
    fleet.hub.set_flag("--advertise", old.address);
    fleet.hub.start()?;
    let mut a = fleet.unstarted_member("a")?;
    a.agent.unset_flag("--hub");
    a.agent.start()?;

    for (number, address) in [wrong.address(), old.address, new.address].into_iter().enumerate() {
        fleet.hub.set_flag("--advertise", address);
        fleet.hub.restart()?;
        wait::until_equal("the agent to store the address", json!([address]), || {
            Ok(a.membership()?["hubs"].take())
        })?;
        fleet.deploy(&format!("app-{number}"), spec())?;
        let is_wrong = number == 0;
        wait::until_equal("the doctor's warning", is_wrong, || {
            Ok(fleet.doctor()?.text.contains("a: no advertised address answered"))
        })?;
    }
    // The agent no longer needs the old address, even after a restart.
    drop(old);
    a.agent.restart()?;
    fleet.deploy("moved", spec())?;
    assert_eq!(a.membership()?["fallback"], Value::Null);
    Ok(())
}

#[test]
fn idle_connections_and_bad_tokens_are_limited_and_lock_no_agent_out() -> Result<()> {
    let fleet = TestFleet::start()?;
    let connected = fleet.join("a")?;
    let mut restarting = fleet.join("b")?;
    let good_token = fleet.invite("c")?;

    // The hub keeps at most 256 unauthenticated connections, and a real agent still gets through.
    let mut idle = Vec::new();
    for _ in 0..8 {
        idle.extend(
            (0..75).map(|_| TcpStream::connect(fleet.hub_port.address())).collect::<Result<Vec<_>, _>>()?,
        );
        assert!(fleet.hub.metric("flotilla_hub_strangers")? <= 256);
    }
    assert!(
        fleet.hub.metric("flotilla_hub_strangers")? >= 250,
        "the connections above should reach the limit"
    );
    restarting.agent.restart()?;
    fleet.deploy("shop", spec())?;

    // After a burst of 20, the hub checks two bad tokens a second. A good token still works.
    let mut bad: JoinToken = good_token.parse()?;
    bad.secret.0.push('x');
    let started = Instant::now();
    let errors: Vec<_> =
        (0..300).map(|_| FakeAgent::enrol(&bad.reveal(), "uid").err().unwrap().to_string()).collect();
    assert_contains(&errors[0], "does not know this join token");
    let throttled = errors.iter().filter(|error| error.contains("too many bad join tokens")).count();
    assert!(
        300 - throttled as u64 <= 20 + 2 * (started.elapsed().as_secs() + 1),
        "only {throttled} were throttled"
    );
    assert_eq!(fleet.hub.metric("flotilla_hub_enrolments_total{outcome=\"throttled\"}")?, throttled as u64);
    FakeAgent::enrol(&good_token, "uid")?;

    wait::until_equal("the idle connections to be closed", 0, || fleet.hub.metric("flotilla_hub_strangers"))?;
    assert_eq!((connected.stream_count()?, idle.len()), (1, 600));
    Ok(())
}
