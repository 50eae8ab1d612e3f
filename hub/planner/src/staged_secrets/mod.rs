//! `spec.rollout.stageSecrets`: makes a new value in a delivered Secret a new revision.
//!
//! `pins` decides which value each revision has, and `storage` keeps those values for as long as they are needed. The
//! rollout knows nothing of either, because it only sees another revision.

mod pins;
mod storage;

pub(crate) use pins::PinnedSpec;
pub(crate) use storage::{confirm_deletions, delete_after_app, delete_unneeded, lost_values, save_missing};
