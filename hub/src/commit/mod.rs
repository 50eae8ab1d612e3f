//! Step 3: makes a plan's writes to the API server.
//!
//! An instruction must never reach an agent before the decision behind it is stored. The types see to that: `deliver`
//! takes only [`CommittedInstructions`], and [`write_required`] returns those once every required write has succeeded.

mod committed;
mod writer;

pub use committed::{CommittedInstructions, CommittedPlan, RemainingWrites, write_required};

#[doc(hidden)]
pub use crate::compat::commit::*;
