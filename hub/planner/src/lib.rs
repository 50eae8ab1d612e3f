//! Every decision of the hub, as pure functions: no I/O, no clock and no randomness of its own.
//!
//! [`plan`] takes all that is known about one app and says what to write and what to send. The caller does
//! the writes in order, and sends only if they all succeed.
//!
//! Start at `pass`. It has `decide` run `place`, `roll` and `render`, `judge` compare the result with the copies, and
//! `rows` and `status` say how that stands. A deleted app goes to `bury` instead.

mod alarm;
mod attendance;
mod bury;
mod catalogue;
mod check;
mod copy;
mod decide;
mod deliver;
mod env_order;
mod events;
mod fleet;
mod holds;
mod input;
mod judge;
mod lapses;
mod layout;
mod member_status;
mod memo;
mod orphans;
mod pass;
mod place;
mod plan;
pub mod preview;
mod render;
mod requests;
mod revision;
mod roll;
mod rows;
mod secret_status;
mod status;
#[cfg(test)]
mod tests;
mod throttle;
mod tombstone;
mod unknown;
mod unknown_contents;
mod urgency;
mod warnings;
pub mod words;

pub use attendance::{Attendance, Turnout};
pub use bury::plan_without_caches;
pub use copy::{Copies, Copy};
pub use env_order::env_references;
pub use events::Event;
pub use fleet::{Fleet, Link, Loss, Member, Standing};
pub use input::{Input, NeedsLiveRead, Verified};
pub use member_status::{Sighting, member_status};
pub use memo::Memo;
pub use pass::{SLICE_PAUSE, plan, plan_in_slices};
pub use place::asks_for;
pub use plan::{Plan, Write};
pub use render::{Deliverable, Deliverables, escape, is_copy_of_secret, secrets_named_in};
pub use revision::{Revision, StoredRevision};
pub use tombstone::Tombstone;
pub use urgency::Urgency;
