//! Every decision of the hub, as pure functions: no I/O, no clock and no randomness of its own.
//!
//! [`reconcile`] takes all that is known about one app, and returns what to write and what to send. Start reading in
//! `reconcile.rs`, which calls the stages below in order. Each module imports only from the rows beneath it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `slicing`, `preview` | Other ways to run a reconcile: in short steps, or as a dry run |
//! | `reconcile` | The order of the stages |
//! | `awaited` | Says which reports need no new plan |
//! | `status` | Builds the status and the Events |
//! | `deletion` | Finalizes a deleted app, works off its tombstone and finds orphans |
//! | `delivery` | Compares the decision with the copies, and makes the instructions |
//! | `decision` | Builds the next decision from the previous one, and stamps it |
//! | `staged_secrets` | Pins the values of delivered Secrets to revisions, and keeps those values |
//! | `policy` | Checks FleetPolicies, and resolves them into an app's effective spec |
//! | `dns` | Chooses the clusters that DNS leads to, and times their withdrawal |
//! | `cron_jobs` | Chooses the cluster that runs each cron job with `per: Fleet` or `perLabel` |
//! | `placement`, `rollout` | Choose the clusters and replica counts, and then each cluster's revision |
//! | `validation` | Refuses an invalid spec, and warns of a doubtful one |
//! | `tasks` | The hooks and checks that agents carry out, and what their reports mean |
//! | `render` | Turns a revision into one cluster's child set |
//! | `model` | The input, the plan and the state that the stages share |
//! | `revision`, `format` | Revisions and their stored form; phrases for messages |

mod awaited;
mod compat;
mod cron_jobs;
mod decision;
mod deletion;
mod delivery;
mod dns;
pub mod format;
mod model;
mod placement;
mod policy;
pub mod preview;
mod reconcile;
mod render;
mod revision;
mod rollout;
mod slicing;
mod staged_secrets;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod validation;

#[doc(hidden)]
pub use compat::root::*;
pub use decision::ReconcileCache;
pub use deletion::finalize_before_caches_sync;
pub use dns::{DNS_SYNC_INTERVAL, warn_of_short_drain_delay};
pub use model::{
    AppCopies, AppCopy, AppPlan, ClusterSize, ConnectionHistory, ConnectionState, DeferrableWrite,
    DeliverableSecret, DeliverableSecrets, Dependencies, DependencyState, DnsInput, Event, FleetAvailability,
    FleetState, FleetView, HostClaim, JoinState, KeptSecret, LiveRead, MemberState, NamespacePolicies,
    NeedsLiveRead, ObservedEndpoint, Policy, Progress, QuotaClaim, RecentReports, ReconcileInput,
    RequiredWrite, StatusPriority, StatusUpdate, Tombstone, UnreachableCause,
};
pub use placement::placement_matches;
pub use policy::{EffectiveSpec, NamespaceSummary, PolicyStatusInput, may_place_on, read_policy};
pub use reconcile::reconcile;
pub use render::{ImagePin, is_copy_of_secret, is_same_image};
pub use revision::{Revision, StoredRevision, escape_variables, secrets_named_in};
pub use slicing::{SLICE_PAUSE, reconcile_in_slices};
pub use status::{
    AgentDetails, Notification, RolloutCompletion, StatusChange, build_member_status, describe_orphan,
    rollout_completion, warn_of_ignored_replicas,
};
pub use validation::env_references;
