//! Removes the copies of an app that has been deleted, and the orphans that the user asks to delete.

mod finalize;
mod orphans;
mod sweep;

pub(crate) use finalize::finalize;
pub use finalize::finalize_before_caches_sync;
pub(crate) use orphans::find_orphans;
pub(crate) use sweep::{continue_pending_deletions, sweep};
