//! Developer tasks: `cargo demo` and `cargo dev`.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use flotilla_e2e::{bench, demo, generated, image, release, simulation, upgrades};

/// Tasks for working on Flotilla.
#[derive(Parser)]
enum DevTask {
    /// Run a hub and three member clusters on this machine
    Demo(demo::DemoOptions),
    /// Build the hub's and the agent's container images, with no container engine
    Images {
        /// Where to put the archives
        #[arg(long, value_name = "FOLDER", default_value = "target/images")]
        into: PathBuf,
    },
    /// Build all that a release holds, for this machine's architecture
    Release(release::ReleaseOptions),
    /// Run a simulated fleet under every fault, from many seeds
    Simulate(simulation::SimulationOptions),
    /// Measure speed and size, on release builds
    Benchmark(bench::BenchmarkOptions),
    /// Upgrade fleets of the last release's programs, and mix those programs with the checkout's
    Upgrades(upgrades::UpgradeOptions),
    /// Save what the last release's programs store, print and export, where there is no fixture yet
    CaptureRelease,
    /// Write the generated files
    Generate {
        /// Write nothing, and fail if a file is out of date
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    let result = match DevTask::parse() {
        DevTask::Demo(options) => demo::run(&options),
        DevTask::Simulate(options) => simulation::run(&options),
        DevTask::Benchmark(options) => bench::run(&options).map(drop),
        DevTask::Upgrades(options) => upgrades::run(&options),
        DevTask::CaptureRelease => upgrades::capture(),
        DevTask::Release(options) => release::build(&options),
        DevTask::Images { into } => image::build(&into),
        DevTask::Generate { check: true } => generated::check(),
        DevTask::Generate { check: false } => generated::write(),
    };
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
