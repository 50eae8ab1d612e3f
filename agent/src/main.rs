//! Flotilla's agent. `link` takes instructions from the hub, `record` stores them, `apply` carries them out,
//! and `observe` feeds the `ledger` from which the reports are made.

mod agent;
mod app;
mod apply;
mod child;
mod diagnosis;
mod health;
mod identity;
mod ledger;
mod link;
mod member;
mod metrics;
mod observe;
mod options;
mod ownership;
mod record;
mod run;
mod seen;
mod terms;
#[cfg(test)]
mod tests;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let options = options::Options::parse();
    options.log.install();
    flotilla_daemon::log::exit(run::run(options).await)
}
