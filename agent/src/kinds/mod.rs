//! All that the agent knows about each kind of child. Code elsewhere reads a kind's row and never matches on a kind.
//!
//! To add a kind:
//!
//! 1. Add a row to `table.rs`. It sets only the columns of `row.rs` in which the kind differs from the default.
//! 2. If a column needs a function, put it in a file named for the kind, as in `service.rs`.
//! 3. Allow the kind in `charts/flotilla-agent/templates/rbac.yaml`.
//!
//! The agent then watches, applies, repairs and prunes the kind, and names it to the hub as a capability.

mod autoscaler;
mod condition;
mod config;
pub(crate) mod deployment;
mod http_route;
mod kept_fields;
mod kind;
mod load_balancer;
mod row;
mod service;
mod table;
mod workload;

pub(crate) use condition::{ChildProblem, ObjectCondition};
pub(crate) use kept_fields::KeptFields;
pub use kind::ChildKind;
pub(crate) use row::{ApplyOrder, KeptUntil, Pruning, Scaling};
pub(crate) use workload::PhaseWithCause;
pub use workload::WorkloadStatus;
