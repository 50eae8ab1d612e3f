//! The benchmark. Each part checks that the fleet ended up right, and fails if it did not.

mod dashboard;
mod growth;
mod hub;
mod large;
mod members;
mod small;
mod table;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
pub use table::Row;

#[derive(Default, clap::Args)]
pub struct Options {
    /// Run only this part
    #[arg(long)]
    pub only: Option<Part>,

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
pub enum Part {
    /// Rows A to I: three real members
    Small,
    /// Rows J to L: many apps, each on a tenth of the fleet
    Apps,
    /// Rows M and O: a few apps on every cluster
    Clusters,
}

struct Sizes {
    /// On the real members.
    apps: usize,
    /// How often a latency is measured.
    rounds: usize,
    rest: Duration,
    /// Of clusters, and of apps, in rows J to L, and of apps in row O.
    many: usize,
    /// The clusters and the apps of row M.
    widest: (usize, usize),
}

const FULL: Sizes =
    Sizes { apps: 200, rounds: 30, rest: Duration::from_secs(60), many: 1000, widest: (5000, 50) };
const TINY: Sizes = Sizes { apps: 10, rounds: 2, rest: Duration::from_secs(3), many: 20, widest: (20, 2) };

pub fn run(options: &Options) -> Result<Vec<Row>> {
    let (sizes, mut rows) = (if options.tiny { &TINY } else { &FULL }, Vec::new());
    let wants = |part| options.only.is_none_or(|only| only == part);
    let mut curves = Vec::new();

    if wants(Part::Small) {
        rows.extend(small::measure(sizes)?);
    }
    if wants(Part::Apps) {
        curves.push(large::many_apps(sizes, &mut rows)?);
    }
    if wants(Part::Clusters) {
        curves.push(large::many_clusters(sizes, &mut rows)?);
    }
    rows.extend(curves.iter().flat_map(growth::Curve::rows));
    rows.sort_by_key(|row| row.id);

    println!("{}", table::text(&rows));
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

/// Progress, since a full run takes minutes.
fn say(step: &str) {
    eprintln!("{} {step}", jiff::Timestamp::now().strftime("%T"));
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
