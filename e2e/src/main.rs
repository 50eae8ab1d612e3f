//! Developer tasks: `cargo demo` and `cargo dev`.

use std::process::ExitCode;

use clap::Parser;
use flotilla_e2e::{demo, generated};

/// Tasks for working on Flotilla.
#[derive(Parser)]
enum Task {
    /// Run a hub and three member clusters on this machine
    Demo(demo::Options),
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
        Task::Generate { check: true } => generated::check(),
        Task::Generate { check: false } => generated::write(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
