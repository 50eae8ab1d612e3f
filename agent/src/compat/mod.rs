//! The released API, on top of today's code. Nothing in this workspace uses it, apart from its test.
//!
//! The released `Kind` is an enum that may not gain variants, while the table of kinds may gain rows. So each released
//! type that holds a kind is a separate type here, with conversions. They leave out children of any later kind.

pub mod app;
pub mod child;
pub mod ledger;
pub mod link;
pub mod member;
pub mod record;
pub mod seen;
pub mod terms;
#[cfg(test)]
mod tests;

pub use crate::options::AgentOptions as Options;

pub mod identity {
    pub use crate::link::{AgentIdentity as Identity, Membership};
}
