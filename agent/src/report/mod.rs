//! What the agent tells the hub: each app's health, why its pods are not ready, and heartbeats. Nothing here does I/O.

mod addresses;
mod health;
mod hooks;
pub(crate) mod job_causes;
mod notes;
pub(crate) mod pod_causes;
pub(crate) mod pods;
mod updates;

pub use pods::PodEvent;
pub use updates::{AgentUpdate, REPORTS_PER_MESSAGE};
