//! FleetPolicies: checks each, and resolves those of a namespace into an app's effective spec.
//!
//! Freezes are a gate of the rollout, and quotas are applied in `decision/quota.rs`.

mod check;
mod resolve;
mod status;

pub use check::read_policy;
pub use resolve::{EffectiveSpec, may_place_on};
pub use status::{NamespaceSummary, PolicyStatusInput};
