//! Large fleets. These tests assert only counts, and leave timings to the benchmark.

use anyhow::Result;
use flotilla_e2e::{
    bench::{self, BenchmarkOptions, BenchmarkPart, Measurement},
    simulated_agents::SimulatedAgents,
};
use serde_json::json;

use crate::harness::{TestFleet, assert_contains, heavy_test_lock, items, spec};

/// Returns the rows that count something, each with its letter.
fn counts(rows: &[Measurement]) -> Vec<(&str, f64)> {
    rows.iter().filter(|row| row.unit.is_empty()).map(|row| (row.id, row.value)).collect()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn a_tiny_benchmark_of_real_members_keeps_to_its_counts() -> Result<()> {
    let rows =
        bench::run(&BenchmarkOptions { tiny: true, only: Some(BenchmarkPart::Small), ..Default::default() })?;
    let counts = counts(&rows);
    // With so few apps no Event is dropped, and each cluster's app count is written once or twice.
    assert!(matches!(counts[..], [("C", ..=90.0), ("C", ..=150.0), ("H", 0.0), ("H", ..=9.0)]), "{counts:?}");
    Ok(())
}

#[ignore = "it takes minutes; `cargo large-tests` runs it"]
#[test]
fn a_tiny_benchmark_fills_every_row_and_its_restarts_cost_no_instruction_or_lease() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [json, plot] = ["figures.json", "growth.svg"].map(|name| folder.path().join(name));
    let options =
        BenchmarkOptions { tiny: true, json: Some(json.clone()), plot: Some(plot.clone()), only: None };
    let rows = bench::run(&options)?;
    assert_eq!(rows.iter().map(|row| row.id).collect::<String>(), "ABCCDEFFGHHIJJKLLMMNNNNOOPPPQRSST");
    assert_eq!(counts(&rows)[4..], [("L", 0.0), ("P", 0.0)]);
    assert_contains(std::fs::read_to_string(json)?, "peakMib");
    assert_contains(std::fs::read_to_string(plot)?, "peak memory");
    Ok(())
}

#[ignore = "it takes minutes; `cargo large-tests` runs it"]
#[test]
fn an_app_that_fails_on_five_thousand_clusters_has_a_status_that_names_them_all() -> Result<()> {
    let _lock = heavy_test_lock();
    let fleet = TestFleet::start_with(&[("--lost-after", "10m"), ("--lease-duration", "60s")])?;
    let mut agents = SimulatedAgents::default();
    agents.add_named(&fleet.cluster, 5000, |number| format!("{:x<59}{number:04}", "longest-name-"))?;
    fleet.create_app("shop", spec().image("wordy:bad"))?;
    fleet.wait_for_status("shop", "/summary/failed", 5000)?;

    let status = fleet.wait_for_reason("shop", "RolloutHalted")?;
    let [problem] = items(&status["problems"]) else { panic!("there is more than one problem") };
    assert!(items(&problem["clusters"]).iter().eq(agents.iter().map(|member| &member.name)));
    assert_eq!((items(&status["clusters"]).len(), &problem["reason"]), (100, &json!("ImagePullBackOff")));
    assert_eq!(
        fleet.cli(&["status", "shop"])?.lines().filter(|line| line.starts_with("longest")).count(),
        5000
    );
    Ok(())
}
