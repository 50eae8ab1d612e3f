//! Flotilla's API: the WebApp, MemberCluster and FleetPolicy resources, and what the hub keeps beside them.
//!
//! Doc comments on the resources' fields are the descriptions that `kubectl explain` shows.

mod access_request;
mod backup;
pub mod blocks;
mod check;
mod compat;
pub mod condition;
pub mod decision;
mod definitions;
mod dns;
mod dns_endpoint;
pub mod duration;
mod fleet_policy;
mod hook;
pub mod hub;
mod int_or_percent;
mod member_cluster;
mod overrides;
mod patch;
mod patterns;
mod placement;
mod port;
mod process;
mod quota;
mod request;
mod rollout;
#[cfg(test)]
mod schema_compatibility;
mod secret_pins;
mod selector;
mod stored;
mod taint;
mod web_app;
mod web_app_status;
mod window;

pub use access_request::{ACCESS_REQUEST_LIFETIME, ExecRequest, ExecRequestSpec, LogRequest, LogRequestSpec};
pub use backup::Backup;
pub use check::{Check, CheckRequest, CheckRow, CheckRun, CheckState, OnNoData, Percentage};
#[doc(hidden)]
pub use compat::{Amount, Comparison};
pub use decision::{Decision, RevisionRef};
pub use definitions::{VERSION_ANNOTATION, all_definitions, definitions, definitions_yaml};
pub use dns::{Dns, DnsMemory, DnsStatus, LeftOut, ProviderProperty, PublishedCluster, Routing, Withdrawal};
pub use dns_endpoint::{DnsEndpoint, DnsEndpointSpec, DnsEndpointStatus, DnsRecord};
pub use fleet_policy::{
    Enforced, FieldOrigin, FleetPolicy, FleetPolicySpec, FleetPolicyStatus, Freeze, NotifyEvent,
    NotifyFormat, NotifyTarget, PolicyDefaults, PolicyField,
};
pub use hook::{HookRow, HookState, HookTime, Hooks};
pub use int_or_percent::IntOrPercent;
pub use member_cluster::{
    Allocatable, Identity, MemberCluster, MemberClusterSpec, MemberClusterStatus, Namespaces, Orphan,
    Scheduling, SettledAllocatable,
};
pub use overrides::{Override, Unset};
pub use patch::ChildPatch;
pub use placement::{Failback, Failover, Placement, Split, Tier, WeighBy, Weight};
pub use port::{Port, Protocol};
pub use process::{CronJob, Hook, Per, Worker};
pub use quota::{Quantity, Quota, QuotaResource, QuotaRow, Usage};
pub use request::{APPROVED_BY, DELETE_ORPHANS, Request, Requests, SkippedGate};
pub use rollout::{
    Dependency, Gate, Hold, OnFailure, Rollout, RolloutPhase, RolloutStatus, Stage, StageStatus,
};
pub use secret_pins::SecretPins;
pub use selector::{Operator, Requirement, Selector};
pub use stored::{Stored, UnreadableStatus};
pub use taint::{Effect, Taint, Toleration, TolerationOperator};
pub use web_app::{DeletionPolicy, FINALIZER, WebApp, WebAppSpec, without_nulls};
pub use web_app_status::{
    Assignment, ClusterRow, Columns, CronJobRow, CronJobState, ImageGroup, Leaving, Note, Problem, State,
    Summary, WaitingFor, WebAppStatus,
};
pub use window::{Day, Window};
