//! All that the agent knows about each kind of child. Code elsewhere reads a kind's row.
//!
//! The nine base kinds are always watched. Any other that `--allow-kinds` names is found by discovery when an app uses
//! it, and has the default row. To treat a kind specially:
//!
//! 1. Add a row to `table.rs`. It sets only the columns of `row.rs` in which the kind differs from the default.
//! 2. If a column needs a function, put it in a file named for the kind, as in `service.rs`.
//! 3. To allow it by default, add it to `proto/src/capability.rs` and `charts/flotilla-agent/templates/_kinds.tpl`.

mod allowed;
mod autoscaler;
mod claim;
mod condition;
mod config;
mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod http_route;
mod kept_fields;
mod kept_template;
mod kind;
mod load_balancer;
mod readiness;
mod row;
mod service;
mod stateful_set;
mod table;
mod workload;

pub use allowed::AllowedKinds;
pub(crate) use allowed::runs_once;
pub(crate) use condition::{ChildProblem, ObjectCondition};
pub use kept_fields::KEPT_ANNOTATION;
pub(crate) use kept_fields::KeptFields;
pub(crate) use kept_template::KeptTemplate;
pub use kind::ChildKind;
pub(crate) use row::{ApplyOrder, KeptUntil, Pruning};
pub(crate) use workload::PhaseWithCause;
pub use workload::{PodQuery, WorkloadStatus};
