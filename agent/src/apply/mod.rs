//! Makes the member match each app's record. Start with `reconcile.rs`, which lists the steps in order.
//!
//! All I/O goes through the traits in `context.rs`. The agent implements them with calls to its API server, and the
//! simulation with a model, so every decision to write or delete an object is tested in both.

mod adoption;
mod budgets;
mod context;
mod errors;
mod hook_jobs;
mod hook_polling;
mod hooks;
mod inventory;
mod measure;
mod namespace_policy;
mod prune;
mod reconcile;
pub mod record_store;
mod remove;
mod sync;
mod write;
mod write_error;

pub use context::{AgentContext, ConfigReferrers, NO_PROMETHEUS, ObjectApi};
pub use errors::{api_failure, kind_failure};
pub use measure::measure;
pub(crate) use namespace_policy::NamespacePolicy;
pub use reconcile::reconcile;
pub use write::{WrittenChild, write_child};
pub use write_error::WriteError;

#[doc(hidden)]
pub use crate::compat::member::pass;
