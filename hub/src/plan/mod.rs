//! Step 2: runs the planner on one app, or on one MemberCluster's status.
//!
//! Planning an app can take tens of milliseconds, and every stream needs the state's lock. So it has three parts:
//!
//! 1. `LeaderState::snapshot_app` clones a few `Arc`s, under the lock.
//! 2. [`AppSnapshot::plan`] runs on a planner thread, with no lock.
//! 3. `LeaderState::accept_plan` updates the bookkeeping, under the lock again.
//!
//! The state can change between the first part and the last. The plan is then out of date, as it also is when its
//! first write is slow, and is safe for the same reasons:
//!
//! | Change | Why the plan is safe |
//! | --- | --- |
//! | The WebApp or its tombstone | Each write is conditional on the version in the snapshot |
//! | A report, or a new stream | An instruction names the stamp that it replaces, and is dropped if the slot has another |
//! | The end of the term | The reconcile is dropped, and planning has no effects |
//! | Another app's use of a quota | `accept_plan` drops a plan that no longer fits |
//!
//! Every change also schedules another reconcile. The work queue never runs two for one app at the same time, so
//! nothing else commits or sends for the app in between.

mod accept;
mod member;
mod snapshot;

pub use accept::AcceptedPlan;
pub(crate) use member::MemberPlan;
pub use snapshot::{AppSnapshot, PlannerOutput};
