//! One member, or one app, stalls nothing but itself.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, member_path, take_turn_as_heavy_test};

fn wait_for_images(crowd: &Crowd, expected: [&str; 3]) -> Result<()> {
    wait::until_equal("the images", expected, || {
        let image = |index: usize| crowd.0[index].running().remove("shop").unwrap_or_default().0;
        Ok([0, 1, 2].map(image))
    })
}

#[test]
fn a_copy_that_the_hub_does_not_know_stalls_only_its_cluster() -> Result<()> {
    let fleet = Fleet::patient()?;
    let mut crowd = Crowd::join(&fleet, 3)?;
    fleet.create_ready("shop", json!({}))?;

    // The cluster leaves the fleet, and comes back with the copy of an app that was deleted meanwhile.
    let mut member = fleet.cluster.get(&member_path("c02"))?;
    (member["metadata"], member["status"]) = (json!({"name": "c02"}), Value::Null);
    fleet.cli(&["cluster", "remove", "c02"])?;
    fleet.delete("shop")?;
    fleet.create_ready("shop", json!({"image": "shop:2"}))?;
    fleet.cluster.create("/apis/flotilla.dev/v1alpha1/memberclusters", &member)?;
    crowd.0[2].connect()?;
    fleet.wait_for_rows("shop", &["c02 Failed HubBehindFleet", "c00 Ready", "c01 Ready"])?;
    fleet.edit("shop", json!({"image": "shop:3"}))?;
    wait_for_images(&crowd, ["shop:3", "shop:3", "shop:1"])?;
    fleet.cli(&["accept", "shop"])?;
    fleet.wait_for("shop", "Ready")?;

    crowd.0[0].make_up_stamps();
    fleet.wait_for_rows("shop", &["c00 Failed HubBehindFleet", "c01 Ready", "c02 Ready"])?;
    fleet.edit("shop", json!({"image": "shop:4"}))?;
    wait_for_images(&crowd, ["shop:3", "shop:4", "shop:4"])?;

    fleet.delete("shop")?;
    let note = fleet.wait_for_warning("shop", "on c00 keeps running")?;
    wait_for_images(&crowd, ["shop:3", "", ""])?;
    fleet.wait_for_orphans("c00", &["shop"])?;
    let command = note.split('`').nth(1).context("it names no command")?;
    fleet.cli(&command.split(' ').skip(1).collect::<Vec<_>>())?;
    wait_for_images(&crowd, [""; 3])
}

#[test]
fn an_app_with_large_children_of_its_own_on_each_cluster_holds_up_neither_the_lease_nor_another_app()
-> Result<()> {
    let _turn = take_turn_as_heavy_test();
    // Without optimisation, the 5,000 clusters that docs/performance.md reports on would take many minutes.
    let clusters = std::env::var("FLOTILLA_TEST_CLUSTERS").map_or(Ok(160), |given| given.parse())?;
    let fleet = Fleet::patient()?;
    let crowd = Crowd::join(&fleet, clusters)?;
    fleet.create_ready("small", json!({"placement": {"clusters": ["c00"]}}))?;
    let (lease, before) = (fleet.lease()?, fleet.hub.peak_mib()?);

    let text = format!("$(cluster.name){}", "x".repeat(500 * 1024));
    fleet.create("large", json!({"files": {"/etc/large": text}}))?;
    let (mut edits, mut slowest) = (0, std::time::Duration::ZERO);
    while crowd.holders("large").len() < clusters {
        edits += 1;
        let (image, started) = (format!("small:{}", edits + 1), std::time::Instant::now());
        fleet.edit("small", json!({"image": image}))?;
        wait::until_equal("the small app", image, || Ok(crowd.0[0].running()["small"].0.clone()))?;
        slowest = slowest.max(started.elapsed());
        assert!(edits < clusters.max(300), "the large app makes no headway");
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    fleet.wait_for("large", "Ready")?;
    let growth = fleet.hub.peak_mib()? - before;
    println!("{edits} edits, the slowest in {slowest:?}; the hub grew by {growth} MiB from {before}");
    let limit = if cfg!(debug_assertions) { 40 } else { 2 };
    assert!(edits > 1 && slowest.as_secs() < limit, "{edits} edits, the slowest in {slowest:?}");
    assert!(growth < 70 + clusters as u64 / 50, "the hub grew by {growth} MiB");
    assert_eq!(fleet.lease()?["acquireTime"], lease["acquireTime"]);
    Ok(())
}
