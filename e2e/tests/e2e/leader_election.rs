//! Only one hub replica wait_until_leader at a time, and it acts only once its caches have synced.

use anyhow::Result;
use flotilla_e2e::{
    api_proxy::ListFault,
    port::ReservedPort,
    programs::{self, Daemon},
    relay::{NetworkCondition, Relay},
    wait,
};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{
    HUB_NAMESPACE, TestFleet, assert_contains, print_log, route_through_api_proxy, spec, wait_until_true,
};

#[test]
fn a_hub_whose_lists_hang_fail_or_break_is_unready_and_sends_nothing() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, _b) = (fleet.join("a")?, fleet.join("b")?);
    fleet.deploy_each(&["shop", "cart"])?;
    fleet.hub.stop()?;
    fleet.set_image("cart", "cart:2")?;
    let before = (a.writes()?, fleet.app("cart")?);

    let proxy = route_through_api_proxy(&mut fleet.hub)?;
    for fault in [
        ("webapps", ListFault::Hang),
        ("configmaps", ListFault::Fail),
        ("memberclusters", ListFault::BreakBetweenPages),
        ("controllerrevisions", ListFault::BreakBetweenPages),
        ("webapps", ListFault::BreakBetweenPages),
    ] {
        if fleet.hub.process().is_ok() {
            fleet.hub.stop()?;
        }
        proxy.set_list_fault(Some(fault));
        fleet.hub.launch()?;
        wait_until_true(&format!("a list to meet {fault:?}"), || Ok(proxy.faulted_request_count() > 0))?;
        fleet.wait_for_lease_renewals(1)?;
        assert_contains(fleet.hub.get_admin_page("/readyz").unwrap_err(), "503");
        assert_eq!(fleet.hub.get_admin_page("/healthz")?, "ok");
        assert_eq!(fleet.hub.metric("flotilla_hub_instructions_total")?, 0);
        assert_eq!((a.writes()?, fleet.app("cart")?), before);
    }

    proxy.set_list_fault(None);
    fleet.wait_until_ready("cart")?;
    assert_eq!(a.image("cart")?, "cart:2");
    a.assert_no_deletions()
}

/// Sets up two hub replicas, each with a Pod that can carry the leader label. Returns the second one and its port.
fn two_unstarted_replicas(lease_duration: &str) -> Result<(TestFleet, Daemon, ReservedPort)> {
    let mut fleet = TestFleet::unstarted()?;
    let second_port = ReservedPort::reserve()?;
    let mut second = fleet.new_hub_replica("second", &second_port)?;
    fleet.cluster.kubectl(&["create", "serviceaccount", "default", "-n", HUB_NAMESPACE])?;
    for replica in [&mut fleet.hub, &mut second] {
        fleet.cluster.kubectl(&["run", &replica.name, "--image=unused", "-n", HUB_NAMESPACE])?;
        replica.set_flag("--pod-name", replica.name.clone());
        replica.set_flag("--lease-duration", lease_duration);
    }
    Ok((fleet, second, second_port))
}

fn wait_for_leader_label_on(fleet: &TestFleet, pod: &str) -> Result<()> {
    let args = ["get", "pods", "-n", HUB_NAMESPACE, "-l", "flotilla.dev/leader=true", "-o", "name"];
    wait::until_equal("the leader label", format!("pod/{pod}\n"), || fleet.cluster.kubectl(&args))
}

#[test]
fn a_clean_stop_hands_over_without_waiting_for_the_lease_and_the_label_follows() -> Result<()> {
    let (mut fleet, mut second, second_port) = two_unstarted_replicas("1h")?;
    fleet.hub.start()?;
    second.start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    assert_eq!([fleet.hub.metric("flotilla_hub_leader")?, second.metric("flotilla_hub_leader")?], [1, 0]);
    wait_for_leader_label_on(&fleet, "hub")?;

    fleet.hub.stop()?;
    wait_for_leader_label_on(&fleet, "second")?;
    a.relay.redirect(second_port.address());
    fleet.set_image("shop", "shop:2")?;
    fleet.wait_until_ready("shop").inspect_err(|_| print_log(&second))?;

    // The leader corrects the labels if the old leader's writes arrive late.
    fleet.cluster.kubectl(&["label", "pod", "second", "-n", HUB_NAMESPACE, "flotilla.dev/leader-"])?;
    fleet.cluster.kubectl(&["label", "pod", "hub", "-n", HUB_NAMESPACE, "flotilla.dev/leader=true"])?;
    wait_for_leader_label_on(&fleet, "second")?;

    // With no leader, each command says so.
    second.stop()?;
    let output = programs::cli(&fleet.sandbox, &fleet.cluster)?.args(["status", "-A"]).output()?;
    assert_contains(String::from_utf8(output.stderr)?, "no hub holds the Lease");
    let doctor = fleet.doctor()?;
    assert!(!doctor.passed, "{}", doctor.text);
    assert_contains(doctor.text, "no hub is renewing the Lease");
    assert_contains(fleet.cli_output(&["cluster", "invite", "late"])?.text, "no hub holds the Lease");
    fleet.create_app("late", spec())?;
    let mut pause = fleet.cli_command(&["rollout", "pause", "late"])?;
    fleet.sandbox.spawn("pause", &mut pause)?.wait_for_log("no hub holds the Lease; waiting")?;
    Ok(())
}

#[test]
fn a_partitioned_paused_or_killed_leader_is_replaced_and_two_replicas_never_both_act() -> Result<()> {
    let (mut fleet, mut second, second_port) = two_unstarted_replicas("9s")?;
    let api_relay = Relay::to(fleet.cluster.site.api_address())?;
    fleet.hub.kubeconfig["clusters"][0]["cluster"]["server"] =
        json!(format!("https://{}", api_relay.address));
    fleet.hub.start()?;
    second.start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    let wait_until_leader = |replica: &Daemon| {
        wait::until_equal(&format!("{} to lead", replica.name), 1, || replica.metric("flotilla_hub_leader"))
    };
    let leader_and_agent_gauges = |replica: &Daemon| -> Result<[u64; 2]> {
        Ok([replica.metric("flotilla_hub_leader")?, replica.metric("flotilla_hub_agents")?])
    };

    // The leader loses its API server but not its agent, so only the Lease deadline can close the stream.
    api_relay.set(NetworkCondition::Silent);
    wait_until_leader(&second)?;
    assert_eq!(leader_and_agent_gauges(&fleet.hub)?, [0, 0]);
    a.relay.redirect(second_port.address());
    api_relay.set(NetworkCondition::Open);
    wait::until_equal("the agent to move", [1, 1], || leader_and_agent_gauges(&second))?;

    // The paused leader resumes with a pending edit and a connected agent, and must act on neither.
    second.process()?.signal(Signal::STOP)?;
    fleet.set_image("shop", "shop:2")?;
    wait_until_leader(&fleet.hub)?;
    second.process()?.signal(Signal::CONT)?;
    second.process()?.wait_for_log("no longer leading")?;
    assert_eq!(second.metric("flotilla_hub_instructions_total")?, 0);
    assert_eq!(a.image("shop")?, "shop:1");
    wait_for_leader_label_on(&fleet, "hub")?;

    fleet.hub.kill();
    wait_until_leader(&second)?;
    fleet.wait_until_ready("shop")?;
    assert_eq!(fleet.lease_spec()?["leaseTransitions"], 3);
    a.assert_no_deletions()
}
