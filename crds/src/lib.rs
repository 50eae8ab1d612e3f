//! Flotilla's API: the WebApp and MemberCluster resources, and what the hub keeps beside them.
//!
//! Doc comments on the resources' fields are the descriptions that `kubectl explain` shows.

pub mod blocks;
pub mod condition;
mod decision;
mod definitions;
pub mod duration;
pub mod hub;
mod member_cluster;
mod overrides;
mod placement;
mod stored;
mod web_app;
mod web_app_status;

pub use decision::{Decision, RevisionRef};
pub use definitions::{VERSION_ANNOTATION, definitions, definitions_yaml};
pub use member_cluster::{Allocatable, Identity, MemberCluster, MemberClusterSpec, MemberClusterStatus};
pub use overrides::{Override, Unset};
pub use placement::{Operator, Placement, Requirement, Selector};
pub use stored::{Stored, UnreadableStatus};
pub use web_app::{DeletionPolicy, Port, Protocol, WebApp, WebAppSpec, without_nulls};
pub use web_app_status::{
    Assignment, ClusterRow, Columns, Leaving, Problem, Requests, State, Summary, WaitingFor, WebAppStatus,
};

/// Keeps a deleted WebApp until its tombstone is stored.
pub const FINALIZER: &str = "flotilla.dev/children";
/// Names the id in `status.awaiting.accept`, to let a hub that is behind its fleet take over.
pub const ACCEPT_ANNOTATION: &str = "flotilla.dev/accept";

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
