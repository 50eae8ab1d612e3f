//! Many apps, failing apps, large apps, and peers that are slow.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flotilla_e2e::{api_proxy::ApiProxy, cluster::Cluster, wait};
use flotilla_proto::{Action, AppId, Born, ChildSet, Instruction, RunId, Stamp};
use serde_json::json;

use crate::rig::{FalseHub, Fleet, Impostor, Member, member_path, take_turn_as_heavy_test};

/// With a member of its own.
fn patient_fleet() -> Result<(Fleet, Arc<Cluster>)> {
    let fleet = Fleet::patient()?;
    let cluster = Arc::new(Cluster::start_member(&fleet.sandbox, "own")?);
    Ok((fleet, cluster))
}

#[test]
fn failing_apps_and_a_throttling_api_server_neither_storm_nor_hold_up_the_rest() -> Result<()> {
    let _turn = take_turn_as_heavy_test();
    let (fleet, cluster) = patient_fleet()?;
    let mut own = Member::new(&fleet, "own", cluster, &fleet.invite("own")?)?;
    let proxy = ApiProxy::new(own.agent.kubeconfig.clone())?;
    own.agent.kubeconfig = proxy.kubeconfig.clone();
    own.agent.start()?;
    for number in 0..200 {
        let spec = match number {
            0..10 => json!({"podSpec": {"dnsPolicy": "Nonsense"}}),
            10..20 => json!({"image": "stuck:never-ready"}),
            _ => json!({"replicas": 0}),
        };
        fleet.create(&format!("app-{number}"), spec)?;
    }
    (20..200).try_for_each(|number| fleet.wait_for(&format!("app-{number}"), "Ready").map(drop))?;
    fleet.wait_for_rows("app-0", &["own Failed Refused"])?;

    proxy.throttle_writes(3);
    wait::within(Duration::from_secs(15), "a healthy app's update", || {
        fleet.edit("app-20", json!({"image": "next:2"}))?;
        fleet.wait_for("app-20", "Ready")
    })?;

    let (mut since, mut before) = (Instant::now(), proxy.requests());
    wait::until("the agent to come to rest", || {
        ensure!(since.elapsed().as_secs() >= 12, "still counting");
        let rate = (proxy.requests() - before) as f64 / since.elapsed().as_secs_f64();
        (since, before) = (Instant::now(), proxy.requests());
        ensure!(rate < 5.0, "{rate} requests a second");
        Ok(())
    })
}

#[test]
fn fifty_mebibytes_converge_past_a_stalled_agent_and_an_undecodable_app() -> Result<()> {
    let _turn = take_turn_as_heavy_test();
    let (fleet, cluster) = patient_fleet()?;
    let own = fleet.join_cluster("own", cluster)?;
    let stalled = Impostor::enrol(&fleet.invite("stalled")?, "uid")?;
    let _never_read = stalled.link(Some(&stalled.certify("stalled")?), vec![])?;
    for name in ["own", "stalled"] {
        fleet.cluster.patch(&member_path(name), &json!({"metadata": {"labels": {"x": "x".repeat(63)}}}))?;
        fleet.wait_for_cluster(name, "Connected")?;
    }

    // Each comes to 738 KiB on a cluster.
    let spec = json!({"replicas": 0, "ports": [], "files": {"/big": "$(cluster.labels.x)".repeat(12_000)}});
    let apps: Vec<_> = (0..70).map(|number| format!("big-{number}")).collect();
    apps.iter().try_for_each(|app| fleet.create(app, spec.clone()))?;
    // Any app may finish last, and the whole transfer can outlast one wait. Each has a ConfigMap and a Deployment.
    for child in 1..=2 * apps.len() as u64 {
        wait::until(&format!("child {child} to be written"), || {
            ensure!(own.agent.metric("flotilla_agent_applies_total")? >= child, "fewer so far");
            Ok(())
        })?;
    }
    apps.iter()
        .try_for_each(|app| fleet.wait_for_rows(app, &["stalled Progressing Sending", "own Ready"]))?;
    // The rest wait as one shared child set an app, and have never been encoded for the stalled stream.
    let sent = fleet.hub.metric("flotilla_hub_instructions_total")?;
    assert!((71..90).contains(&sent), "{sent}");

    let mut hub = FalseHub::start(&fleet)?;
    own.relay.redirect(hub.address);
    let fine =
        ChildSet::new(vec![json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "fine"}})]);
    for (name, children) in [("garbled", ChildSet::from_json("{".into())), ("fine", fine)] {
        let (app, stamp) = (AppId::new(&fleet.namespace, name), Stamp::first(RunId(1)));
        hub.send(
            Instruction {
                app,
                stamp,
                replaces: None,
                born: Born(0),
                action: Action::Run(children),
                held_until: None,
            }
            .into(),
        )?;
    }
    own.agent.process()?.wait_for_log("the child set is not a JSON array")?;
    wait::until_equal("the next app", "fine", || Ok(own.get("configmaps/fine")?["metadata"]["name"].clone()))
}
