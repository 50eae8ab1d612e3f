//! Flotilla's agent. `link` takes instructions from the hub, `record` stores them, `apply` carries them out,
//! and `observe` feeds the `ledger` from which the reports are made.
//!
//! The public modules are there for the simulation and the benchmark, and are not a stable interface.

mod agent;
mod api;
pub mod app;
pub mod apply;
pub mod child;
mod conditions;
mod diagnosis;
mod health;
pub mod identity;
pub mod ledger;
pub mod link;
pub mod member;
mod metrics;
mod observe;
mod old_copies;
mod options;
mod ownership;
mod peers;
pub mod record;
mod references;
mod retained;
mod run;
pub mod seen;
pub mod terms;
#[cfg(test)]
mod tests;

pub use options::Options;
pub use run::run;
