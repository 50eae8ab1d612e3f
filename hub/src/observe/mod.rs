//! Step 1: records what happens in the leader's state, and schedules the reconciles that it calls for.
//!
//! `watches` and `policy_watch` watch the hub's API server, and `stream_reader` reads an agent's stream. The other
//! files have no I/O, and each records one kind of event.

mod agents;
mod apps;
mod dns_endpoints;
mod kept_secrets;
mod members;
mod namespaces;
mod policies;
mod policy_watch;
mod secrets;
mod stream_reader;
mod watches;

pub use policy_watch::watch_policies;
pub use secrets::ObservedSecret;
pub use stream_reader::read_stream;
pub use watches::{is_secret_cache_current_for, namespace_labels, watch_api_server};
