//! The agent's connection to the hub: joining a fleet, getting certificates, and keeping one stream open.

mod connection;
mod enrol;
mod error;
mod host;
mod identity;
mod route;
mod stream;

pub use connection::stay_connected;
pub use enrol::join;
pub use host::{DEFAULT_LOST_AFTER, LinkHost, LinkMetrics, Summons};
pub use identity::{AgentIdentity, Membership};

#[doc(hidden)]
pub use crate::compat::link::*;
