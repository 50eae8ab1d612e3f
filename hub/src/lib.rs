//! Flotilla's hub. `observe` fills the `world`, `commit` stores what the planner decides about it, and
//! `serve` carries the result to the agents.
//!
//! The public modules are there for the simulation, and are not a stable interface.

mod authority;
pub mod commit;
mod election;
mod events;
mod failing;
mod leader;
mod leader_label;
mod metrics;
mod observe;
mod options;
mod run;
mod serve;
mod store;
mod webhook;
pub mod world;

pub use options::Options;
pub use run::run;
