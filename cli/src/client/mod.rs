//! Reads, watches and changes objects on the API server.
//!
//! [`ConnectionArgs::connect`] makes an [`ApiClient`]. The files named for a kind of object (`apps`, `clusters`, `dns`,
//! `hub`, `policies`, `revisions`, `raw_objects`) each add the client's methods for that kind. `session` reaches the hub itself,
//! for logs and exec.

mod api_client;
mod apps;
mod clusters;
mod connection;
mod dns;
pub mod errors;
pub mod hub;
mod observed_fleet;
mod policies;
pub mod raw_objects;
mod revisions;
pub mod session;
mod watch_cache;

pub use api_client::{ApiClient, patch_params, post_params};
pub use clusters::orphans_of;
pub use connection::ConnectionArgs;
pub use observed_fleet::ObservedFleet;
pub use watch_cache::WatchCache;
