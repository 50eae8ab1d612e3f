//! Proves that users of the last release lose nothing.
//!
//! `cargo upgrades` runs the `scenarios` with the released programs themselves. `cargo dev capture-release` saves
//! what those programs store, print and export as fixtures, which the ordinary tests check without them.

mod apps;
mod baseline;
mod capture;
mod fleet;
mod installation;
#[cfg(test)]
mod replay;
mod rust_api;
mod scenarios;
mod snapshot;
mod version;

use std::time::Instant;

use anyhow::{Result, ensure};
pub use capture::{CAPTURE_VARIABLE, capture};
pub use snapshot::{FleetSnapshot, rollout_progress};
pub use version::fixture;

#[derive(clap::Args)]
pub struct UpgradeOptions {
    /// Run only the scenarios whose names contain this
    filter: Option<String>,
}

pub fn run(options: &UpgradeOptions) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let chosen: Vec<_> = scenarios::ALL.iter().filter(|(name, _)| name.contains(filter)).collect();
    let names = scenarios::ALL.map(|(name, _)| name).join(", ");
    ensure!(!chosen.is_empty(), "no scenario's name contains {filter:?}; they are {names}");

    let (released, current) = (version::Version::released()?, version::Version::current()?);
    let mut failed = Vec::new();
    for (name, scenario) in chosen {
        println!("{name} ...");
        let started = Instant::now();
        match scenario(&released, &current) {
            Ok(()) => println!("{name} passed in {:.0?}", started.elapsed()),
            Err(error) => {
                println!("{name} failed: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    Ok(())
}
