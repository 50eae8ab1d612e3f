//! Flotilla's hub. `observe` fills the `world`, `commit` stores what the planner decides about it, and
//! `serve` carries the result to the agents.

mod authority;
mod commit;
mod election;
mod events;
mod leader;
mod leader_label;
mod members;
mod metrics;
mod observe;
mod options;
mod run;
mod serve;
mod status;
mod webhook;
mod world;

use clap::Parser;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let options = options::Options::parse();
    options.log.install();
    flotilla_daemon::log::exit(run::run(options).await)
}
