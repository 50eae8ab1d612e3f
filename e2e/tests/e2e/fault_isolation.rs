//! A fault in one member or one app delays no other.

use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_e2e::{simulated_agents::SimulatedAgents, wait};
use serde_json::{Value, json};

use crate::harness::{LONG_TIMEOUTS, TestFleet, heavy_test_lock, spec};

fn wait_for_images(agents: &SimulatedAgents, expected: [&str; 3]) -> Result<()> {
    wait::until_equal("the images", expected, || {
        let image = |index: usize| agents[index].running_apps().remove("shop").unwrap_or_default().0;
        Ok([0, 1, 2].map(image))
    })
}

#[test]
fn a_copy_that_the_hub_does_not_know_stalls_only_its_cluster() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let mut agents = fleet.join_simulated(3)?;
    fleet.deploy("shop", spec())?;

    // The cluster leaves the fleet, and comes back with the copy of an app that was deleted meanwhile.
    let mut member = fleet.member_cluster("c02")?;
    (member["metadata"], member["status"]) = (json!({"name": "c02"}), Value::Null);
    fleet.cli(&["cluster", "remove", "c02"])?;
    fleet.delete_app("shop")?;
    fleet.deploy("shop", spec().image("shop:2"))?;
    fleet.cluster.create("/apis/flotilla.dev/v1alpha1/memberclusters", &member)?;
    agents[2].connect()?;
    fleet.wait_for_cluster_states("shop", &["c02 Failed HubBehindFleet", "c00 Ready", "c01 Ready"])?;
    fleet.set_image("shop", "shop:3")?;
    wait_for_images(&agents, ["shop:3", "shop:3", "shop:1"])?;
    fleet.cli(&["accept", "shop"])?;
    fleet.wait_until_ready("shop")?;

    // Another cluster reports a copy that no hub has sent.
    agents[0].report_unknown_stamps();
    fleet.wait_for_cluster_states("shop", &["c00 Failed HubBehindFleet", "c01 Ready", "c02 Ready"])?;
    fleet.set_image("shop", "shop:4")?;
    wait_for_images(&agents, ["shop:3", "shop:4", "shop:4"])?;

    // Deleting the app leaves that copy as an orphan, and the warning says how to remove it.
    fleet.delete_app("shop")?;
    let warning = fleet.wait_for_warning("shop", "on c00 keeps running")?;
    wait_for_images(&agents, ["shop:3", "", ""])?;
    fleet.wait_for_orphans("c00", &["shop"])?;
    fleet.run_suggested_command(&warning)?;
    wait_for_images(&agents, [""; 3])
}

#[test]
#[ignore = "it keeps both cores busy for a minute; `cargo large-tests` runs it"]
fn a_large_app_that_differs_on_each_cluster_delays_neither_the_lease_nor_another_app() -> Result<()> {
    let _lock = heavy_test_lock();
    // Without optimisation, 5,000 clusters would take many minutes.
    let clusters = std::env::var("FLOTILLA_TEST_CLUSTERS").map_or(Ok(160), |given| given.parse())?;
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let agents = fleet.join_simulated(clusters)?;
    fleet.deploy("small", spec().on_clusters(&["c00"]))?;
    let (lease, peak_before) = (fleet.lease_spec()?, fleet.hub.peak_mib()?);

    // The large app renders differently on each cluster. While it is delivered, the small app is edited once a second.
    let text = format!("$(cluster.name){}", "x".repeat(500 * 1024));
    fleet.create_app("large", spec().file("/etc/large", text))?;
    let (mut edits, mut slowest) = (0, Duration::ZERO);
    while agents.indices_running("large").len() < clusters {
        edits += 1;
        let (image, started) = (format!("small:{}", edits + 1), Instant::now());
        fleet.set_image("small", &image)?;
        wait::until_equal("the small app", image, || Ok(agents[0].running_apps()["small"].0.clone()))?;
        slowest = slowest.max(started.elapsed());
        assert!(edits < clusters.max(300), "the large app makes no progress");
        std::thread::sleep(Duration::from_secs(1));
    }
    fleet.wait_until_ready("large")?;
    let growth = fleet.hub.peak_mib()? - peak_before;
    println!("{edits} edits, the slowest in {slowest:?}; the hub grew by {growth} MiB from {peak_before}");
    let limit = if cfg!(debug_assertions) { 40 } else { 2 };
    assert!(edits > 1 && slowest.as_secs() < limit, "{edits} edits, the slowest in {slowest:?}");
    assert!(growth < 70 + clusters as u64 / 50, "the hub grew by {growth} MiB");
    assert_eq!(fleet.lease_spec()?["acquireTime"], lease["acquireTime"]);
    Ok(())
}
