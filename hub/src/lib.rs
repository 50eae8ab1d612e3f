//! Flotilla's hub: places WebApps on member clusters and streams them to the agents there.
//!
//! A change passes through four modules, and [`reconcile`] calls the last three in order:
//!
//! 1. `observe` records watch events and agents' reports in the leader's [`state`], and queues the apps they affect.
//! 2. [`plan`] takes a snapshot of one app and runs the planner on it, outside the state's lock.
//! 3. [`commit`] makes the plan's writes to the API server.
//! 4. `deliver` sends the committed instructions to the agents.
//!
//! `run` starts the process, `election` makes it the leader, and `term` starts all of the above. `server` accepts the
//! agents' connections, with certificates from `authority`, and those of users whom `access` lets look inside members.
//! `notify` announces committed changes to the targets that policies name, and `cluster_profiles` lists the members for
//! other tools.
//!
//! The public modules exist for the simulation, and are not a stable interface.

mod access;
mod authority;
mod cluster_profiles;
pub mod commit;
mod compat;
mod context;
mod dedicated_threads;
mod deliver;
mod election;
mod events;
mod frames;
pub mod io;
mod leader;
mod listener;
mod metrics;
mod notify;
mod observe;
mod options;
pub mod plan;
pub mod reconcile;
mod run;
mod server;
pub mod state;
mod term;
mod webhook;

#[doc(hidden)]
pub use compat::{Options, world};
#[doc(hidden)]
pub use observe::ObservedSecret;
pub use options::{HubCommand, HubOptions};
pub use run::{run, run_command};
