//! Sends notifications to the targets that FleetPolicies name. No reconcile waits for one, and any may be lost.
//!
//! Each target has its own bounded `queue`. `formats` builds the body of a message, and `endpoint` posts it.

mod endpoint;
mod formats;
mod queue;

pub use queue::Notifier;
