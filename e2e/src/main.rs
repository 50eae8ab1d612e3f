//! Developer tasks: `cargo demo` and `cargo dev`.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use flotilla_e2e::{bench, demo, generated, image, simulation, upgrades};

/// Tasks for working on Flotilla.
#[derive(Parser)]
enum Task {
    /// Run a hub and three member clusters on this machine
    Demo(demo::Options),
    /// Build the hub's and the agent's container images, with no container engine
    Images {
        /// Where to put the archives
        #[arg(long, value_name = "FOLDER", default_value = "target/images")]
        into: PathBuf,
    },
    /// Run a simulated fleet under every fault, from many seeds
    Simulate(simulation::Options),
    /// Measure speed and size, on release builds
    Benchmark(bench::Options),
    /// Upgrade fleets of the last release's programs, and mix those programs with the checkout's
    Upgrades(upgrades::Options),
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
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Simulate(options) => simulation::run(&options),
        Task::Benchmark(options) => bench::run(&options).map(drop),
        Task::Upgrades(options) => upgrades::run(&options),
        Task::CaptureRelease => upgrades::capture(),
        Task::Images { into } => image::build(&into),
        Task::Generate { check: true } => generated::check(),
        Task::Generate { check: false } => generated::write(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
