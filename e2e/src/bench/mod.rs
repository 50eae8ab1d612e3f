//! The benchmark. Each part also checks that the fleet reached the right state, and fails if it did not.
//!
//! The letters of the rows are those in `docs/design/performance.md`.

mod dashboard;
mod growth;
mod large_fleet;
mod logs;
mod measured_hub;
mod members;
mod million_copies;
mod planner_alone;
mod progress;
mod sizes;
mod small_fleet;
mod table;
mod usage;
mod whole_apps;

use std::path::PathBuf;

use anyhow::{Context, Result};
pub use table::Measurement;

#[derive(Default, clap::Args)]
pub struct BenchmarkOptions {
    /// Run only this part
    #[arg(long)]
    pub only: Option<BenchmarkPart>,

    /// Use a handful of apps and clusters, which shows only that the benchmark works
    #[arg(long)]
    pub tiny: bool,

    /// Write the figures to this file too
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Draw the hub's growth in this SVG file
    #[arg(long, value_name = "FILE", conflicts_with = "only")]
    pub plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum BenchmarkPart {
    /// Rows A to I, and R: three real members
    Small,
    /// Rows J to L: many apps, each on a tenth of the fleet
    Apps,
    /// Rows M and O: a few apps on every cluster
    Clusters,
    /// Rows P, Q and T: many apps on every cluster
    Copies,
    /// Row S: a pod's log through the hub
    Logs,
}

pub fn run(options: &BenchmarkOptions) -> Result<Vec<Measurement>> {
    let sizes = if options.tiny { &sizes::TINY } else { &sizes::FULL };
    let mut rows = Vec::new();
    let wants = |part| options.only.is_none_or(|only| only == part);
    let mut curves = Vec::new();

    if wants(BenchmarkPart::Small) {
        rows.extend(small_fleet::measure(sizes)?);
    }
    if wants(BenchmarkPart::Apps) {
        curves.push(large_fleet::many_apps(sizes, &mut rows)?);
    }
    if wants(BenchmarkPart::Clusters) {
        curves.push(large_fleet::many_clusters(sizes, &mut rows)?);
    }
    if wants(BenchmarkPart::Copies) {
        rows.extend(million_copies::measure(sizes)?);
    }
    if wants(BenchmarkPart::Logs) {
        rows.extend(logs::measure(sizes)?);
    }
    rows.extend(curves.iter().flat_map(growth::GrowthCurve::rows));
    rows.sort_by_key(|row| row.id);

    println!("{}", table::format(&rows));
    if let Some(path) = &options.json {
        let figures = serde_json::json!({"rows": rows, "growth": curves});
        std::fs::write(path, format!("{figures:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(path) = &options.plot {
        growth::plot(&curves, path).with_context(|| format!("cannot draw {}", path.display()))?;
    }
    Ok(rows)
}
