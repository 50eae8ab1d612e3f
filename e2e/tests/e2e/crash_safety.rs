//! The hub and the agents are killed, paused and disconnected, and delete only what the user asked them to.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flotilla_e2e::{relay::NetworkCondition, wait};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustix::process::Signal;

use crate::harness::{CrashingFleet, CrashingMember, TestFleet, TestMember, condition, spec};

/// What [`child_plurals`] returns for a running app with one replica.
const RUNNING_APP: [&str; 4] = ["configmaps", "deployments", "pods", "services"];

/// Returns the resource's plural name for each of an app's children and pods.
fn child_plurals(member: &TestMember, app: &str) -> Result<Vec<String>> {
    Ok(member.uids(app)?.keys().filter_map(|key| key.split('/').next()).map(str::to_owned).collect())
}

/// Restarts each process after each of its writes, until the app runs on exactly these members.
fn crash_until_running_on(crashing: &mut CrashingFleet, expected_members: &[&str]) -> Result<()> {
    crashing.crash_until("convergence", |CrashingFleet { fleet, members, .. }| {
        for CrashingMember { name, member, .. } in members {
            let expected: &[&str] = if expected_members.contains(name) { &RUNNING_APP } else { &[] };
            let found = child_plurals(member, "shop")?;
            ensure!(found == expected, "{name} has {found:?}");
        }
        let app = fleet.app("shop")?;
        let ready = condition(&app["status"], "Ready");
        let is_settled = ready["status"] == "True"
            && ready["observedGeneration"] == app["metadata"]["generation"]
            && app["status"]["leaving"].is_null();
        ensure!(is_settled || (app.is_null() && fleet.tombstone_count()? == 0), "the hub has not settled");
        Ok(())
    })
}

/// Counts how often the agents of `a` and `b` have deleted a Deployment.
fn deployment_deletions(crashing: &CrashingFleet) -> Result<Vec<usize>> {
    let count = |member: &TestMember| {
        Ok(member.deletions()?.iter().filter(|deletion| deletion.contains("deployments")).count())
    };
    crashing.members.iter().map(|crashing| count(&crashing.member)).collect()
}

#[test]
fn an_app_is_created_updated_moved_and_deleted_despite_a_crash_after_every_write() -> Result<()> {
    let mut crashing = CrashingFleet::start()?;
    crashing.start_crashing();

    crashing.fleet.create_app("shop", spec().on_clusters(&["a"]))?;
    crash_until_running_on(&mut crashing, &["a"])?;
    assert_eq!(deployment_deletions(&crashing)?, [0, 0]);

    crashing.fleet.patch_app("shop", spec().image("shop:2").config("NEW", "1"))?;
    crash_until_running_on(&mut crashing, &["a"])?;
    assert_eq!(deployment_deletions(&crashing)?, [0, 0]);

    crashing.fleet.patch_app("shop", spec().on_clusters(&["b"]))?;
    crash_until_running_on(&mut crashing, &["b"])?;
    assert_eq!(deployment_deletions(&crashing)?, [1, 0]);

    crashing.fleet.cluster.delete(&crashing.fleet.app_path("shop"))?;
    crash_until_running_on(&mut crashing, &[])?;
    assert_eq!(deployment_deletions(&crashing)?, [1, 1]);

    println!("killed the hub {} times and the agents {} times", crashing.hub_kills, crashing.agent_kills);
    assert!(crashing.hub_kills >= 12 && crashing.agent_kills >= 12);
    Ok(())
}

#[derive(Clone, Copy)]
enum ChaosFault {
    KillAgent,
    PauseAgent,
    Network(NetworkCondition),
    PauseHub,
    KillMemberApiServer,
    KillHub,
    RestartHubApiServer,
}

/// Returns one fault of each kind.
fn chaos_faults(network: NetworkCondition) -> [ChaosFault; 7] {
    use ChaosFault::*;
    [KillAgent, PauseAgent, Network(network), PauseHub, KillMemberApiServer, KillHub, RestartHubApiServer]
}

#[test]
fn faults_during_continuous_edits_delete_only_what_the_user_deleted() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let dedicated_cluster = fleet.start_dedicated_cluster("own")?;
    let mut members = [fleet.join("a")?, fleet.join_cluster("own", dedicated_cluster.clone())?];
    fleet.deploy("steady", spec())?;
    fleet.deploy("picked", spec().on_all_clusters().count(1))?;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    let mut deleted_apps = BTreeSet::new();

    let faults = [NetworkCondition::Cut, NetworkCondition::Silent].into_iter().flat_map(chaos_faults);
    for (round, fault) in faults.enumerate() {
        let member = &mut members[rng.random_range(..2usize)];
        let edit = |fleet: &TestFleet, app| {
            let patch = spec().image(format!("{app}:{round}")).config("ROUND", round.to_string());
            wait::until("the API server", || fleet.patch_app(app, patch.clone()))
        };

        edit(&fleet, "steady")?;
        match fault {
            ChaosFault::KillAgent => member.agent.kill(),
            ChaosFault::PauseAgent => member.agent.process()?.signal(Signal::STOP)?,
            ChaosFault::Network(condition) => member.relay.set(condition),
            ChaosFault::PauseHub => fleet.hub.process()?.signal(Signal::STOP)?,
            ChaosFault::KillMemberApiServer => dedicated_cluster.kill_api_server(),
            ChaosFault::KillHub => fleet.hub.kill(),
            ChaosFault::RestartHubApiServer => {
                fleet.cluster.kill_api_server();
                fleet.cluster.start_api_server()?;
            }
        }

        edit(&fleet, "picked")?;
        fleet.create_app(&format!("passing-{round}"), spec())?;
        if round >= 2 && rng.random_bool(0.7) {
            let app = format!("passing-{}", round - 2);
            fleet.cluster.delete(&fleet.app_path(&app))?;
            deleted_apps.insert(app);
        }

        match fault {
            ChaosFault::KillAgent => member.agent.start()?,
            ChaosFault::PauseAgent => member.agent.process()?.signal(Signal::CONT)?,
            ChaosFault::Network(_) => member.restore_network(),
            ChaosFault::PauseHub => fleet.hub.process()?.signal(Signal::CONT)?,
            ChaosFault::KillMemberApiServer => dedicated_cluster.start_api_server()?,
            ChaosFault::KillHub => fleet.hub.start()?,
            ChaosFault::RestartHubApiServer => {}
        }
        // Every second fault hits a fleet that is still recovering from the previous one.
        if round % 2 == 1 {
            fleet.wait_until_ready("steady")?;
        }
    }

    fleet.wait_until_all_ready()?;
    fleet.wait_for_no_tombstones()?;
    let is_expected = |deletion: &String| {
        let name = deletion.rsplit('/').next().unwrap();
        let is_of_deleted_app =
            deleted_apps.iter().any(|app| name == app || name.starts_with(&format!("{app}-env-")));
        // Each edit replaces the ConfigMap that is named for the previous content.
        let is_replaced_config = name.starts_with("steady-env-") || name.starts_with("picked-env-");
        is_of_deleted_app || is_replaced_config
    };
    for member in &members {
        assert_eq!(member.image("steady")?, "steady:13");
        wait::until_equal("the old children to be pruned", RUNNING_APP, || child_plurals(member, "steady"))?;
        deleted_apps.iter().try_for_each(|app| member.wait_until_removed(app))?;
        assert_eq!(member.deletions()?.into_iter().find(|deletion| !is_expected(deletion)), None);
    }
    Ok(())
}
