//! Lets a user look inside an app's clusters: pods, Events, logs, exec and port-forward.
//!
//! `requests` redeems a LogRequest or an ExecRequest for a `grant`, which opens a `session`. Each query of the session is
//! one `relay`, for which the agent dials a connection of its own. The hub stores and logs none of the bytes.

mod grant;
mod limits;
mod relay;
mod requests;
mod session;

pub use relay::Messages;
pub use session::{Access, AccessSession};
