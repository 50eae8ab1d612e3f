//! One hub leads, and only with whole caches.

use anyhow::{Result, ensure};
use flotilla_e2e::{
    api_proxy::{ApiProxy, ListFault},
    port::Port,
    programs::{self, Daemon},
    relay::{Relay, Wire},
    wait,
};
use rustix::process::Signal;
use serde_json::json;

use crate::rig::{Fleet, HUB_NAMESPACE, assert_says, print_log};

#[test]
fn a_hub_whose_lists_hang_fail_or_break_is_unready_and_sends_nothing() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (a, _b) = (fleet.join("a")?, fleet.join("b")?);
    ["shop", "cart"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    fleet.hub.stop()?;
    fleet.edit("cart", json!({"image": "cart:2"}))?;
    let before = (a.writes()?, fleet.app("cart")?);

    let proxy = ApiProxy::new(fleet.hub.kubeconfig.clone())?;
    fleet.hub.kubeconfig = proxy.kubeconfig.clone();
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
        proxy.set(Some(fault));
        fleet.hub.launch()?;
        wait::until("the fault to be met", || {
            ensure!(proxy.spoiled() > 0, "{fault:?} has not been");
            Ok(())
        })?;
        fleet.let_renewals_pass(1)?;
        assert_says(fleet.hub.admin("/readyz").unwrap_err(), "503");
        assert_eq!(fleet.hub.admin("/healthz")?, "ok");
        assert_eq!(fleet.hub.metric("flotilla_hub_instructions_total")?, 0);
        assert_eq!((a.writes()?, fleet.app("cart")?), before);
    }

    proxy.set(None);
    fleet.wait_for("cart", "Ready")?;
    assert_eq!((a.container("cart")?["image"].clone(), a.deletions()?), (json!("cart:2"), vec![]));
    Ok(())
}

/// Two replicas, each with a pod for the leader's label.
fn replicas(lease_duration: &str) -> Result<(Fleet, Daemon, Port)> {
    let mut fleet = Fleet::unstarted()?;
    let listen = Port::reserve()?;
    let mut second = Fleet::replica(&fleet.sandbox, "second", &fleet.cluster, &listen)?;
    fleet.cluster.kubectl(&["create", "serviceaccount", "default", "-n", HUB_NAMESPACE])?;
    for replica in [&mut fleet.hub, &mut second] {
        fleet.cluster.kubectl(&["run", &replica.name, "--image=unused", "-n", HUB_NAMESPACE])?;
        replica.set("--pod-name", replica.name.clone());
        replica.set("--lease-duration", lease_duration);
    }
    Ok((fleet, second, listen))
}

fn wait_for_label_on(fleet: &Fleet, pod: &str) -> Result<()> {
    let labelled = || {
        fleet.cluster.kubectl(&[
            "get",
            "pods",
            "-n",
            HUB_NAMESPACE,
            "-l",
            "flotilla.dev/leader=true",
            "-o",
            "name",
        ])
    };
    wait::until_equal("the leader's label", format!("pod/{pod}\n"), labelled)
}

#[test]
fn a_clean_stop_hands_over_without_waiting_for_the_lease_and_the_label_follows() -> Result<()> {
    let (mut fleet, mut second, listen) = replicas("1h")?;
    fleet.hub.start()?;
    second.start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    assert_eq!([fleet.hub.metric("flotilla_hub_leader")?, second.metric("flotilla_hub_leader")?], [1, 0]);
    wait_for_label_on(&fleet, "hub")?;

    fleet.hub.stop()?;
    wait_for_label_on(&fleet, "second")?;
    a.relay.redirect(listen.address());
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    fleet.wait_for("shop", "Ready").inspect_err(|_| print_log(&second))?;

    // As if the old leader's writes had landed late.
    fleet.cluster.kubectl(&["label", "pod", "second", "-n", HUB_NAMESPACE, "flotilla.dev/leader-"])?;
    fleet.cluster.kubectl(&["label", "pod", "hub", "-n", HUB_NAMESPACE, "flotilla.dev/leader=true"])?;
    wait_for_label_on(&fleet, "second")?;

    second.stop()?;
    let output = programs::cli(&fleet.sandbox, &fleet.cluster)?.args(["status", "-A"]).output()?;
    assert_says(String::from_utf8(output.stderr)?, "no hub holds the Lease");
    let (findings, passed) = fleet.doctor()?;
    assert!(!passed && findings.contains("no hub is renewing the Lease"), "{findings}");
    assert_says(fleet.cli_outcome(&["cluster", "invite", "late"])?.0, "no hub holds the Lease");
    fleet.create("late", json!({}))?;
    let mut pause = fleet.command(&["rollout", "pause", "late"])?;
    fleet.sandbox.spawn("pause", &mut pause)?.wait_for_log("no hub holds the Lease; waiting")?;
    Ok(())
}

#[test]
fn a_leader_that_is_cut_off_paused_or_killed_is_replaced_and_two_never_both_act() -> Result<()> {
    let (mut fleet, mut second, listen) = replicas("9s")?;
    let to_api = Relay::to(fleet.cluster.site.api_address())?;
    fleet.hub.kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", to_api.address));
    fleet.hub.start()?;
    second.start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    let leads = |replica: &Daemon| {
        wait::until_equal(&format!("{} to lead", replica.name), 1, || replica.metric("flotilla_hub_leader"))
    };
    let counts = |replica: &Daemon| -> Result<[u64; 2]> {
        Ok([replica.metric("flotilla_hub_leader")?, replica.metric("flotilla_hub_agents")?])
    };

    // Its agent can still reach it, so only its own deadline can close the stream.
    to_api.set(Wire::Silent);
    leads(&second)?;
    assert_eq!(counts(&fleet.hub)?, [0, 0]);
    a.relay.redirect(listen.address());
    to_api.set(Wire::Open);
    wait::until_equal("the agent to move", [1, 1], || counts(&second))?;

    // It wakes with an edit in its watch and an agent on its stream, and must act on neither.
    second.process()?.signal(Signal::STOP)?;
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    leads(&fleet.hub)?;
    second.process()?.signal(Signal::CONT)?;
    second.process()?.wait_for_log("no longer leading")?;
    assert_eq!(
        (second.metric("flotilla_hub_instructions_total")?, &a.container("shop")?["image"]),
        (0, &json!("shop:1"))
    );
    wait_for_label_on(&fleet, "hub")?;

    fleet.hub.kill();
    leads(&second)?;
    fleet.wait_for("shop", "Ready")?;
    assert_eq!((&fleet.lease()?["leaseTransitions"], a.deletions()?), (&json!(3), vec![]));
    Ok(())
}
