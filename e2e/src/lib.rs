//! Fleets on one machine, for the end-to-end tests and the demo: real etcd, real API servers, and the real
//! hub and agents. They run on loopback, or on real nodes in separate network namespaces.
//!
//! The interface blocks, so that a test reads as a list of steps.

pub mod api_proxy;
pub mod bench;
pub mod browser;
pub mod chart;
mod checkout;
pub mod cluster;
mod command_reference;
pub mod demo;
pub mod dns_endpoints;
mod field_reference;
pub mod generated;
pub mod image;
#[cfg(test)]
mod import_cycles;
mod json;
pub mod kubelet;
mod netns;
pub mod nodes;
mod object_watcher;
pub mod parsers;
pub mod port;
pub mod programs;
pub mod prometheus;
pub mod relay;
pub mod release;
mod runtime;
pub mod sandbox;
pub mod shell;
pub mod simulated_agents;
pub mod simulation;
pub mod terminal;
pub mod tools;
pub mod upgrades;
pub mod wait;

pub use checkout::workspace;
pub use runtime::RUNTIME;
