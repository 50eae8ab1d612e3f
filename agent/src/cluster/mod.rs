//! The watches on the member's API server and the calls to it. What to write or delete is decided in `apply`.

mod context;
mod discovery;
mod facts;
mod gateways;
mod jobs;
mod kind_watches;
mod name;
mod namespaces;
mod objects;
mod pods;
mod presence;
mod probe;
mod records;
mod referrers;
mod repair_events;
mod watches;

pub use facts::poll_member_facts;
pub use name::wait_for_name;
pub use presence::coordinate_with_peers;
pub use probe::probe_api_server;
pub use records::load_records;
pub use watches::run_watches;
