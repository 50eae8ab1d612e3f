//! Released names and shapes of items that have since changed. Nothing in this workspace uses them, except the hub's
//! own `compat` module.

mod fleet;
mod plan;
pub(crate) mod preview;

/// The items that were at the crate's root.
pub(crate) mod root {
    pub use super::{
        fleet::{Attendance, Fleet, Link, Member, Sighting, member_status},
        plan::{Input, Memo, Plan, Urgency, Write, plan, plan_without_caches},
    };
    pub use crate::{
        AppCopies as Copies, AppCopy as Copy, DeliverableSecret as Deliverable,
        DeliverableSecrets as Deliverables, FleetAvailability as Turnout, JoinState as Standing,
        LiveRead as Verified, UnreachableCause as Loss, escape_variables as escape,
        placement_matches as asks_for,
    };

    pub mod words {
        pub use crate::format::{command, plural as count, short_list as some_of};
    }
}
