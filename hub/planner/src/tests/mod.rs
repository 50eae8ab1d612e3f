//! Scenarios and properties, played on a model of the hub and its agents.

mod cluster_gates;
mod convergence;
mod deletion;
mod failover;
mod failure_detection;
mod hub_model;
mod invariants;
mod moves;
mod placement;
mod preview;
mod removal_guard;
mod rendering;
mod restore;
mod rollout;
mod selection;
mod slicing;
mod status;
mod stored_forms;
mod typos;
mod whole_apps;
mod write_types;
