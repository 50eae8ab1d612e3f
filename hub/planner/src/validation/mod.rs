//! Checks on a spec that go beyond the CRD's schema: errors that stall the app, and warnings for `kubectl apply`.

mod env_order;
mod errors;
mod variables;
mod warnings;

pub use env_order::env_references;
pub(crate) use errors::{check_spec, sets_replica_counts};
pub(crate) use warnings::{removal_warnings, spec_warnings};
