//! One hub leads, and only with whole caches.

use anyhow::{Result, ensure};
use flotilla_e2e::{
    api_proxy::{ApiProxy, ListFault},
    port::Port,
    programs,
    relay::Relay,
    wait,
};
use serde_json::json;

use crate::rig::{Fleet, assert_says, print_log};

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

#[test]
fn a_standby_takes_over_after_a_clean_stop_and_after_a_crash() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let mut a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    let listen = Port::reserve()?;
    let mut second = Fleet::replica(&fleet.sandbox, "second", &fleet.cluster, &listen)?;
    second.start()?;
    assert_eq!([fleet.hub.metric("flotilla_hub_leader")?, second.metric("flotilla_hub_leader")?], [1, 0]);

    fleet.hub.stop()?;
    let to_second = Relay::to(listen.address())?;
    *a.agent.args.last_mut().unwrap() = to_second.address.to_string();
    a.agent.restart()?;
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    fleet.wait_for("shop", "Ready").inspect_err(|_| print_log(&second))?;

    fleet.hub.start()?;
    assert_eq!(fleet.hub.metric("flotilla_hub_leader")?, 0);
    second.kill();
    wait::until_equal("the takeover", 1, || fleet.hub.metric("flotilla_hub_leader"))?;
    assert_eq!(fleet.lease()?["leaseTransitions"], 2);

    fleet.hub.stop()?;
    let output = programs::cli(&fleet.sandbox, &fleet.cluster)?.args(["status", "-A"]).output()?;
    assert_says(String::from_utf8(output.stderr)?, "no hub holds the Lease");
    Ok(())
}
