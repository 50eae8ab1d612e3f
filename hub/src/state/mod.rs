//! What the leader knows: its caches of the API server, and what the agents have reported on their streams.
//!
//! Nothing here does I/O or reads a clock. A change only records [`FollowUp`]s, such as an app to reconcile, which the
//! holder of the lock then carries out. The methods that make the changes are with their step of the flow, in
//! `observe`, `plan` and `deliver`.

mod app;
mod budget;
mod change_timer;
mod clock;
mod connections;
mod dependency_index;
mod dependents;
mod dns;
mod failover_turns;
mod fleet;
mod follow_up;
mod leader_state;
mod member;
mod metrics_snapshot;
mod policies;
mod quota;
mod reports;

pub use app::StoredTombstone;
pub(crate) use app::{AppEntry, CacheSlot, SpecVersion};
pub(crate) use budget::{WriteTurn, status_bytes};
pub use change_timer::{ChangeMilestone, ChangeOutcome};
pub use clock::Now;
pub use connections::{AgentInfo, Outgoing, StreamError, StreamId};
pub use dns::DnsWatch;
pub(crate) use dns::dns_memory;
pub use follow_up::FollowUp;
pub use leader_state::LeaderState;
pub(crate) use leader_state::WatchedKind;
pub(crate) use member::MemberEntry;
pub(crate) use metrics_snapshot::MetricsSnapshot;
