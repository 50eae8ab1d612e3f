//! The real programs are killed, paused and cut off, and delete nothing that nobody asked them to.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use flotilla_e2e::{api_proxy::ApiProxy, cluster::Cluster, programs::Daemon, relay::Wire, wait};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Fleet, HUB_NAMESPACE, Member, condition};

fn behind_a_proxy(daemon: &mut Daemon) -> Result<ApiProxy> {
    let proxy = ApiProxy::new(daemon.kubeconfig.clone())?;
    daemon.kubeconfig = proxy.kubeconfig.clone();
    Ok(proxy)
}

fn is_settled(fleet: &Fleet, app: &str) -> Result<bool> {
    let app = fleet.app(app)?;
    let ready = condition(&app["status"], "Ready");
    Ok(ready["status"] == "True"
        && ready["observedGeneration"] == app["metadata"]["generation"]
        && app["status"]["leaving"].is_null())
}

/// The plurals of an app's children and pods, one for each.
fn children(member: &Member, app: &str) -> Result<Vec<String>> {
    Ok(member.uids(app)?.keys().filter_map(|key| key.split('/').next()).map(str::to_owned).collect())
}

const WHOLE: [&str; 4] = ["configmaps", "deployments", "pods", "services"];

/// Each write lands and its answer never comes, so each in turn is the last that its process makes.
#[test]
fn an_app_is_made_updated_moved_and_deleted_though_each_write_kills_the_writer() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    let hub_proxy = behind_a_proxy(&mut fleet.hub)?;
    fleet.hub.start()?;
    let mut members = Vec::new();
    for name in ["a", "b"] {
        let mut member = Member::new(&fleet, name, Fleet::shared(name), &fleet.invite(name)?)?;
        let proxy = behind_a_proxy(&mut member.agent)?;
        member.agent.start()?;
        fleet.wait_for_cluster(name, "Connected")?;
        proxy.swallow_answers(&["secrets", "configmaps", "services", "deployments"]);
        members.push((member, proxy));
    }
    hub_proxy.swallow_answers(&["webapps", "controllerrevisions", "configmaps"]);

    let on = |cluster: &str| json!({"placement": {"clusters": [cluster]}});
    let steps = [
        (on("a"), [true, false]),
        (json!({"image": "shop:2", "config": {"NEW": "1"}}), [true, false]),
        (on("b"), [false, true]),
        (Value::Null, [false; 2]),
    ];
    let mut kills = [0; 2];
    for (number, (spec, runs)) in steps.into_iter().enumerate() {
        match spec {
            Value::Null => fleet.cluster.delete(&fleet.app_path("shop"))?,
            spec if number == 0 => fleet.create("shop", spec)?,
            spec => fleet.edit("shop", spec)?,
        }
        // Each kill starts the wait afresh.
        loop {
            let is_done = wait::until("a write, or the end", || {
                if hub_proxy.has_swallowed() || members.iter().any(|(_, proxy)| proxy.has_swallowed()) {
                    return Ok(false);
                }
                for ((member, _), runs) in members.iter().zip(runs) {
                    let found = children(member, "shop")?;
                    ensure!(found == WHOLE[..if runs { 4 } else { 0 }], "a member has {found:?}");
                }
                ensure!(
                    is_settled(&fleet, "shop")? || (fleet.app("shop")?.is_null() && fleet.tombstones()? == 0),
                    "it is not settled"
                );
                Ok(true)
            })?;
            if is_done {
                break;
            }
            if hub_proxy.has_swallowed() {
                fleet.hub.kill();
                hub_proxy.forget_swallowed();
                // That spares the next process the wait for the Lease.
                fleet.cluster.delete(&format!(
                    "/apis/coordination.k8s.io/v1/namespaces/{HUB_NAMESPACE}/leases/flotilla-hub"
                ))?;
                kills[0] += fleet.hub.launch().map(|_| 1)?;
            }
            for (member, proxy) in members.iter_mut().filter(|(_, proxy)| proxy.has_swallowed()) {
                member.agent.kill();
                proxy.forget_swallowed();
                kills[1] += member.agent.launch().map(|_| 1)?;
            }
        }
        for ((member, _), times) in members.iter().zip([usize::from(number >= 2), usize::from(number >= 3)]) {
            assert_eq!(
                member.deletions()?.iter().filter(|deletion| deletion.contains("deployments")).count(),
                times
            );
        }
    }
    println!("killed the hub and the agents {kills:?} times");
    assert!(kills.iter().all(|&kills| kills >= 12), "{kills:?}");
    Ok(())
}

#[test]
fn chaos_during_a_stream_of_edits_deletes_only_what_was_asked_for() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let own = Arc::new(Cluster::start_member(&fleet.sandbox, "own")?);
    let mut members = [fleet.join("a")?, fleet.join_cluster("own", own.clone())?];
    fleet.create_ready("steady", json!({}))?;
    fleet.create_ready("picked", json!({"placement": {"all": true, "count": 1}}))?;
    let (mut chance, mut deleted) = (Xoshiro256PlusPlus::seed_from_u64(7), BTreeSet::new());

    for round in 0..14 {
        let member = &mut members[chance.random_range(..2usize)];
        let edit = |fleet: &Fleet, app| {
            wait::until("the API server", || {
                fleet.edit(
                    app,
                    json!({"image": format!("{app}:{round}"), "config": {"ROUND": round.to_string()}}),
                )
            })
        };
        edit(&fleet, "steady")?;
        match round % 7 {
            0 => member.agent.kill(),
            1 => member.agent.process()?.signal(Signal::STOP)?,
            2 => member.relay.set([Wire::Cut, Wire::Silent][round / 7]),
            3 => fleet.hub.process()?.signal(Signal::STOP)?,
            4 => own.kill_api_server(),
            5 => fleet.hub.kill(),
            _ => fleet.cluster.kill_api_server(),
        }
        if round % 7 == 6 {
            fleet.cluster.start_api_server()?;
        }
        edit(&fleet, "picked")?;
        fleet.create(&format!("passing-{round}"), json!({}))?;
        if let Some(app) = round
            .checked_sub(2)
            .filter(|_| chance.random_bool(0.7))
            .map(|earlier| format!("passing-{earlier}"))
        {
            fleet.cluster.delete(&fleet.app_path(&app))?;
            deleted.insert(app);
        }
        match round % 7 {
            0 => member.agent.start()?,
            1 => member.agent.process()?.signal(Signal::CONT)?,
            2 => member.relay.set(Wire::Open),
            3 => fleet.hub.process()?.signal(Signal::CONT)?,
            4 => own.start_api_server()?,
            5 => fleet.hub.start()?,
            _ => {}
        }
        // Every other fault meets a fleet that is still at work on the last.
        if round % 2 == 1 {
            fleet.wait_for("steady", "Ready")?;
        }
    }

    fleet.wait_for_all("Ready")?;
    wait::until_equal("the tombstones to go", 0, || fleet.tombstones())?;
    for member in &members {
        assert_eq!(member.container("steady")?["image"], "steady:13");
        wait::until_equal("the old children to go", WHOLE, || children(member, "steady"))?;
        deleted.iter().try_for_each(|app| member.wait_until_gone(app))?;
        let is_asked_for = |deletion: &String| {
            let name = deletion.rsplit('/').next().unwrap();
            // An edit retires the ConfigMap that is named for the old content.
            deleted.iter().any(|app| name == app || name.starts_with(&format!("{app}-env-")))
                || ["steady-env-", "picked-env-"].iter().any(|stem| name.starts_with(stem))
        };
        assert_eq!(member.deletions()?.into_iter().find(|deletion| !is_asked_for(deletion)), None);
    }
    Ok(())
}
