//! The hub and the agents are killed, paused and disconnected, and delete only what the user asked them to.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flotilla_e2e::{api_proxy::ApiProxy, relay::NetworkCondition, wait};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use rustix::process::Signal;

use crate::harness::{HUB_LEASE_PATH, TestFleet, TestMember, condition, route_through_api_proxy, spec};

/// What [`child_plurals`] returns for a running app with one replica.
const RUNNING_APP: [&str; 4] = ["configmaps", "deployments", "pods", "services"];

/// Returns the resource's plural name for each of an app's children and pods.
fn child_plurals(member: &TestMember, app: &str) -> Result<Vec<String>> {
    Ok(member.uids(app)?.keys().filter_map(|key| key.split('/').next()).map(str::to_owned).collect())
}

/// A fleet in which each write is stored but never answered, after which the test kills the process that made it.
struct CrashingFleet {
    members: Vec<CrashingMember>,
    hub_proxy: ApiProxy,
    fleet: TestFleet,
    hub_kills: usize,
    agent_kills: usize,
}

struct CrashingMember {
    name: &'static str,
    member: TestMember,
    proxy: ApiProxy,
}

impl CrashingFleet {
    fn start() -> Result<Self> {
        let mut fleet = TestFleet::unstarted()?;
        let hub_proxy = route_through_api_proxy(&mut fleet.hub)?;
        fleet.hub.start()?;
        let mut members = Vec::new();
        for name in ["a", "b"] {
            let mut member = fleet.unstarted_member(name)?;
            let proxy = route_through_api_proxy(&mut member.agent)?;
            member.agent.start()?;
            fleet.wait_until_connected(name)?;
            proxy.drop_write_responses(&["secrets", "configmaps", "services", "deployments"]);
            members.push(CrashingMember { name, member, proxy });
        }
        hub_proxy.drop_write_responses(&["webapps", "controllerrevisions", "configmaps"]);
        Ok(Self { members, hub_proxy, fleet, hub_kills: 0, agent_kills: 0 })
    }

    /// Restarts each process after each of its writes, until the app runs on exactly these members.
    fn crash_until_running_on(&mut self, expected_members: &[&str]) -> Result<()> {
        // Each restart begins a new wait, with a new deadline.
        loop {
            let has_converged = wait::until("a write, or convergence", || {
                if self.has_unanswered_write() {
                    return Ok(false);
                }
                self.check_converged(expected_members).map(|()| true)
            })?;
            if has_converged {
                return Ok(());
            }
            self.restart_writers()?;
        }
    }

    fn has_unanswered_write(&self) -> bool {
        self.hub_proxy.has_dropped_response()
            || self.members.iter().any(|member| member.proxy.has_dropped_response())
    }

    fn check_converged(&self, expected_members: &[&str]) -> Result<()> {
        for CrashingMember { name, member, .. } in &self.members {
            let expected: &[&str] = if expected_members.contains(name) { &RUNNING_APP } else { &[] };
            let found = child_plurals(member, "shop")?;
            ensure!(found == expected, "{name} has {found:?}");
        }
        let app = self.fleet.app("shop")?;
        let ready = condition(&app["status"], "Ready");
        let is_settled = ready["status"] == "True"
            && ready["observedGeneration"] == app["metadata"]["generation"]
            && app["status"]["leaving"].is_null();
        ensure!(
            is_settled || (app.is_null() && self.fleet.tombstone_count()? == 0),
            "the hub has not settled"
        );
        Ok(())
    }

    fn restart_writers(&mut self) -> Result<()> {
        if self.hub_proxy.has_dropped_response() {
            self.fleet.hub.kill();
            self.hub_proxy.allow_next_write();
            // This saves the next process from waiting for the Lease to expire.
            self.fleet.cluster.delete(HUB_LEASE_PATH)?;
            self.fleet.hub.launch()?;
            self.hub_kills += 1;
        }
        for CrashingMember { member, proxy, .. } in &mut self.members {
            if proxy.has_dropped_response() {
                member.agent.kill();
                proxy.allow_next_write();
                member.agent.launch()?;
                self.agent_kills += 1;
            }
        }
        Ok(())
    }

    /// Counts how often the agents of `a` and `b` have deleted a Deployment.
    fn deployment_deletions(&self) -> Result<Vec<usize>> {
        let count = |member: &TestMember| {
            Ok(member.deletions()?.iter().filter(|deletion| deletion.contains("deployments")).count())
        };
        self.members.iter().map(|crashing| count(&crashing.member)).collect()
    }
}

#[test]
fn an_app_is_created_updated_moved_and_deleted_despite_a_crash_after_every_write() -> Result<()> {
    let mut crashing = CrashingFleet::start()?;

    crashing.fleet.create_app("shop", spec().on_clusters(&["a"]))?;
    crashing.crash_until_running_on(&["a"])?;
    assert_eq!(crashing.deployment_deletions()?, [0, 0]);

    crashing.fleet.patch_app("shop", spec().image("shop:2").config("NEW", "1"))?;
    crashing.crash_until_running_on(&["a"])?;
    assert_eq!(crashing.deployment_deletions()?, [0, 0]);

    crashing.fleet.patch_app("shop", spec().on_clusters(&["b"]))?;
    crashing.crash_until_running_on(&["b"])?;
    assert_eq!(crashing.deployment_deletions()?, [1, 0]);

    crashing.fleet.cluster.delete(&crashing.fleet.app_path("shop"))?;
    crashing.crash_until_running_on(&[])?;
    assert_eq!(crashing.deployment_deletions()?, [1, 1]);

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
