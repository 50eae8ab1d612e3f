//! Large fleets. Only counts are asserted here: times are the benchmark's.

use anyhow::Result;
use flotilla_e2e::{bench, crowd::Crowd, wait};
use serde_json::json;

use crate::rig::{Fleet, assert_says, items, take_turn_as_heavy_test};

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn a_tiny_benchmark_fills_every_row_and_keeps_to_its_counts() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [json, plot] = ["figures.json", "growth.svg"].map(|name| folder.path().join(name));
    let options =
        bench::Options { tiny: true, json: Some(json.clone()), plot: Some(plot.clone()), only: None };
    let rows = bench::run(&options)?;
    assert_eq!(rows.iter().map(|row| row.id).collect::<String>(), "ABCCDEFGHHIJJKLLMMNNNNOO");
    let counts: Vec<_> =
        rows.iter().filter(|row| row.unit.is_empty()).map(|row| (row.id, row.value)).collect();
    // So few apps have all their Events, and each cluster's count of apps is written once or twice.
    assert!(
        matches!(counts[..], [("C", ..=90.0), ("C", ..=150.0), ("H", 0.0), ("H", ..=9.0), ("L", 0.0)]),
        "{counts:?}"
    );
    assert_says(std::fs::read_to_string(json)?, "peakMib");
    assert_says(std::fs::read_to_string(plot)?, "peak memory");
    Ok(())
}

#[test]
fn an_app_that_fails_on_five_thousand_clusters_has_a_status_that_names_them_all() -> Result<()> {
    let _turn = take_turn_as_heavy_test();
    let mut fleet = Fleet::patient()?;
    fleet.hub.set("--lost-after", "10m");
    fleet.hub.restart()?;
    let mut crowd = Crowd(Vec::new());
    crowd.grow_named(&fleet.cluster, 5000, |number| format!("{:x<59}{number:04}", "longest-name-"))?;
    fleet.create("shop", json!({"image": "wordy:bad"}))?;
    wait::until_equal("the failures", 5000, || Ok(fleet.app("shop")?["status"]["summary"]["failed"].take()))?;

    let status = fleet.wait_for("shop", "RolloutHalted")?;
    let [problem] = items(&status["problems"]) else { panic!("there is more than one problem") };
    assert!(items(&problem["clusters"]).iter().eq(crowd.0.iter().map(|member| &member.name)));
    assert_eq!((items(&status["clusters"]).len(), &problem["reason"]), (100, &json!("ImagePullBackOff")));
    assert_eq!(
        fleet.cli(&["status", "shop"])?.lines().filter(|line| line.starts_with("longest")).count(),
        5000
    );
    Ok(())
}
