//! Flotilla's agent, which runs the apps of one member cluster. An instruction from the hub passes through:
//!
//! | Step | Folder | Job |
//! | --- | --- | --- |
//! | 1 | [`link`] | Keeps a stream open to the hub, and receives the instruction |
//! | 2 | [`record`] | Defines the Secret in which the instruction is stored, so that repair needs no hub |
//! | 3 | [`apply`] | Stores the record, and then writes, repairs, prunes and removes the app's children, and runs its hooks |
//! | 4 | [`report`] | Works out the app's health, which the link sends back |
//!
//! The steps share these:
//!
//! | Folder | Job |
//! | --- | --- |
//! | [`kinds`] | The table of all that differs between kinds of child. A kind with no row has the default one |
//! | [`children`] | One child, as the hub wants it and as it is on the member |
//! | [`state`] | All that the agent holds in memory, and what follows from it |
//! | `cluster` | The watches and calls to the member's API server |
//! | [`prometheus`] | The queries for an app's checks |
//!
//! Apart from all this, `access` answers users' queries for pods, Events and logs, and runs their commands, as far as
//! `allowed_access` lets it.
//!
//! Only `link`, `cluster`, `prometheus` and `access` do I/O. `run.rs` starts their tasks, which share the `Agent` of
//! `agent.rs`. The public modules are there for the simulation and the benchmark.

mod access;
mod agent;
mod allowed_access;
pub mod apply;
pub mod children;
mod cluster;
mod compare;
mod compat;
pub mod kinds;
pub mod link;
mod metrics;
mod options;
pub mod prometheus;
pub mod record;
pub mod report;
mod run;
pub mod state;
#[cfg(test)]
mod tests;

pub use allowed_access::AllowedAccess;
#[doc(hidden)]
pub use compat::{Options, app, child, identity, ledger, member, seen, terms};
pub use options::{AgentCommand, AgentOptions};
pub use run::run;
