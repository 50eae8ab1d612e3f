//! An app fails over only if it asks to and has a spare cluster. It does not in a fleet-wide outage, or repeatedly.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flotilla_e2e::{simulated_agents::SimulatedAgent, wait};
use rustix::process::Signal;

use crate::harness::{HUB_NAMESPACE, SpecBuilder, TestFleet, heavy_test_lock, items, spec, wait_until_true};

/// Hub flags under which a cluster is unreachable after four seconds, and failovers are hardly rate limited.
const FAST_FAILOVER: &[(&str, &str)] = &[("--lost-after", "4s"), ("--failovers-per-minute", "6000")];

fn on_one_cluster() -> SpecBuilder {
    spec().on_all_clusters().count(1)
}

#[test]
fn only_an_app_with_failover_and_a_spare_cluster_leaves_an_unreachable_cluster() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let b = fleet.join("b")?;
    // The first two apps are placed on a, and the third on both clusters.
    fleet.cli(&["cluster", "cordon", "b"])?;
    fleet.wait_for_member_status("b", "observedGeneration", 3)?;
    fleet.deploy("off", on_one_cluster().unset("placement.failover"))?;
    fleet.deploy("on", on_one_cluster().failover_after("1s").failback("Automatic"))?;
    fleet.cli(&["cluster", "uncordon", "b"])?;
    fleet.deploy("both", spec().on_all_clusters().count(2).failover_after("1s"))?;
    let uids = [a.uids("off")?, a.uids("both")?];

    a.cut_network();
    fleet.wait_for_cluster_states("on", &["a Leaving AgentUnreachable", "b Ready"])?;
    fleet.wait_for_condition("both", "Placed", "CannotMove")?;
    fleet.wait_for_cluster_states("off", &["a Unreachable AgentUnreachable"])?;

    // The old copy is removed, and the app then fails back.
    a.restore_network();
    a.wait_until_removed("on")?;
    fleet.wait_for_cluster_states("on", &["a Ready"])?;
    b.wait_until_removed("on")?;
    assert_eq!([a.uids("off")?, a.uids("both")?], uids);
    Ok(())
}

#[test]
fn nothing_fails_over_while_most_of_the_fleet_is_unreachable_or_after_the_hub_was_paused() -> Result<()> {
    let fleet = TestFleet::start_with(FAST_FAILOVER)?;
    let mut agents = fleet.join_simulated(5)?;
    fleet.deploy("shop", on_one_cluster().failover_after("6s"))?;
    let home = agents.indices_running("shop")[0];
    let spares: Vec<_> = (0..5).filter(|&index| index != home).collect();

    // With two of five clusters back, failover stays paused.
    agents.iter_mut().for_each(SimulatedAgent::disconnect);
    fleet.wait_for_condition("shop", "Placed", "FailoverPaused")?;
    spares[..2].iter().try_for_each(|&index| agents[index].connect())?;
    fleet.wait_for_lease_renewals(7)?;
    assert_eq!(agents.change_count(), 1);
    assert_eq!(fleet.hub.metric("flotilla_hub_failover_paused")?, 1);

    // The home cluster has been unreachable for far longer than `failover.after`, but that timer starts again.
    let outage_ended = Instant::now();
    spares[2..].iter().try_for_each(|&index| agents[index].connect())?;
    fleet.wait_for_condition("shop", "Placed", "FailedOver")?;
    assert!(outage_ended.elapsed().as_secs() >= 6);
    let events = fleet.cluster.get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/events"))?;
    let reasons: Vec<_> = items(&events["items"]).iter().map(|event| &event["reason"]).collect();
    assert_eq!(reasons, ["FailoverPaused", "FailoverResumed"]);

    agents[home].connect()?;
    let new_home = wait::until("the old copy to be removed", || match agents.indices_running("shop")[..] {
        [only] => Ok(only),
        _ => bail!("it has not been"),
    })?;
    fleet.wait_for_cluster_states("shop", &[&format!("c{new_home:02} Ready")])?;

    let paused_at = Instant::now();
    fleet.hub.process()?.signal(Signal::STOP)?;
    wait_until_true("every timeout to pass", || Ok(paused_at.elapsed().as_secs() > 11))?;
    fleet.hub.process()?.signal(Signal::CONT)?;
    fleet.wait_for_lease_renewals(1)?;
    agents.reconnect()?;
    fleet.deploy("last", spec())?;
    // `shop` was created twice and removed once, and `last` runs on five clusters.
    assert_eq!(agents.change_count(), 3 + 5);
    Ok(())
}

/// Runs `change`, and waits until the hub has done as many reconciles as there are apps on the flapping cluster.
fn wait_for_reconciles_after(fleet: &TestFleet, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let reconcile_count = || fleet.hub.metric("flotilla_hub_passes_total");
    let target = reconcile_count()? + 900;
    change()?;
    wait_until_true("each app to be reconciled", || Ok(reconcile_count()? >= target))
}

/// The `--lost-after` of the flapping test. A thousand apps can delay heartbeats by seconds on a busy machine, and a
/// healthy cluster must not count as lost. The hub also forgets a cluster's outages after 20 times this duration, which
/// must be longer than any step of the test.
const LOST_AFTER_UNDER_LOAD: Duration = Duration::from_secs(12);

/// Disconnects an agent until the hub counts an outage. A flapping cluster's status does not show that moment.
fn disconnect_until_lost(fleet: &TestFleet, agent: &mut SimulatedAgent) -> Result<()> {
    let pending = "flotilla_hub_clusters{state=\"pending\"}";
    agent.disconnect();
    let disconnected_at = Instant::now();
    // The cluster is pending only until `--lost-after` has passed, and slow polling can miss that.
    wait_until_true("the hub to notice the disconnection", || {
        Ok(fleet.hub.metric(pending)? == 1 || disconnected_at.elapsed() > LOST_AFTER_UNDER_LOAD)
    })?;
    fleet.wait_for_hub_metric(pending, 0)
}

fn web_app_write_count(fleet: &TestFleet) -> Result<usize> {
    let writes = fleet.cluster.audited_writes()?;
    Ok(writes.iter().filter(|write| write["objectRef"]["resource"] == "webapps").count())
}

#[ignore = "it takes minutes; `cargo large-tests` runs it"]
#[test]
fn a_flapping_cluster_moves_each_of_a_thousand_apps_at_most_once_and_a_bad_image_moves_none() -> Result<()> {
    let _lock = heavy_test_lock();
    let lost_after = format!("{}s", LOST_AFTER_UNDER_LOAD.as_secs());
    let fleet = TestFleet::start_with(&[
        ("--lost-after", &lost_after),
        ("--lease-duration", "60s"),
        ("--failovers-per-minute", "6000"),
    ])?;

    // All apps start on c00, which will flap. A hundred of them have failover.
    let mut agents = fleet.join_simulated(1)?;
    let with_failover = |app: SpecBuilder| app.failover_after("1s").failback("Manual");
    for number in 0..1000 {
        let app = if number < 100 {
            with_failover(on_one_cluster())
        } else {
            on_one_cluster().unset("placement.failover")
        };
        fleet.create_app(&format!("app-{number}"), app)?;
    }
    fleet.wait_until_all_ready()?;
    agents.add(&fleet, 2)?;
    fleet
        .create_app("sick", with_failover(spec().image("sick:bad").on_clusters(&["c01", "c02"]).count(1)))?;

    for _ in 0..2 {
        agents[0].disconnect();
        fleet.wait_for_member_reason("c00", "AgentUnreachable")?;
        wait::until_equal("the failovers", 101, || {
            Ok(agents[1].running_apps().len() + agents[2].running_apps().len())
        })?;
        agents[0].connect()?;
        fleet.wait_until_connected("c00")?;
        wait::until_equal("the old copies to be removed", (900, String::new()), || {
            let app_count = agents[0].running_apps().len();
            Ok((app_count, fleet.kubectl(&["get", "webapps", "-o=jsonpath={.items[*].status.leaving}"])?))
        })?;
    }

    // Each loss doubles how long c00 must stay connected to count as stable. Three more leave a slow machine enough
    // time for the rest of the test.
    for _ in 0..3 {
        disconnect_until_lost(&fleet, &mut agents[0])?;
        wait_for_reconciles_after(&fleet, || agents[0].connect())?;
    }
    agents[0].disconnect();
    fleet.wait_for_member_reason("c00", "Flapping")?;
    wait::until_none_left("every app on c00 to report Flapping", || {
        let reasons = fleet.kubectl(&["get", "webapps", "-o=jsonpath={..problems[*].reason}"])?;
        Ok(reasons.matches("Flapping").count().abs_diff(900))
    })?;
    fleet.wait_for_hub_metric("flotilla_hub_queue_depth{queue=\"apps\"}", 0)?;

    // Further flaps cause no status writes.
    let write_count = web_app_write_count(&fleet)?;
    for _ in 0..4 {
        wait_for_reconciles_after(&fleet, || agents[0].connect())?;
        wait_for_reconciles_after(&fleet, || {
            agents[0].disconnect();
            Ok(())
        })?;
    }
    assert_eq!(web_app_write_count(&fleet)?, write_count);
    // Every app was created once, and each failover added one copy and removed one.
    assert_eq!(agents.change_count(), 1000 + 1 + 2 * 100);
    Ok(())
}
