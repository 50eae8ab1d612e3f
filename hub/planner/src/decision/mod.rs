//! Builds the next decision from the previous one: which revision and how many replicas each cluster is to run, who is
//! leaving, and the stamp that instructions will carry.

mod cache;
mod context;
mod desired;
mod next;
mod quota;
mod quota_outcome;
mod stamp;
mod steps;
mod tasks;
mod unknown_copies;

pub use cache::ReconcileCache;
pub(crate) use context::AppContext;
pub(crate) use desired::{DesiredSlot, DesiredTasks};
pub(crate) use next::NextDecision;
