//! The conditions on WebApps, MemberClusters and FleetPolicies, and every reason that the hub itself gives.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

#[doc(hidden)]
pub use crate::compat::condition::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr)]
pub enum Type {
    Ready,
    /// The hub is working or waiting, and needs nothing from the user.
    Reconciling,
    /// Nothing will change until the user acts.
    Stalled,
    /// False while the app's clusters differ from what its placement asks for.
    Placed,
    Joined,
    /// False while a Secret that the app needs is not being delivered.
    SecretsDelivered,
    /// False while `dependsOn` names an app that does not exist, or leads back to the app.
    DependenciesFound,
    /// False while a host of `dns`, or a cluster that serves, is not in the DNSEndpoint as it should be.
    DnsPublished,
    /// True while a policy and another give the same field to some namespace.
    Overlapping,
    /// True while some namespace uses more than a policy's quota.
    OverQuota,
    /// False while one of a policy's notification targets is failing.
    Notifying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::AsRefStr, strum::EnumString)]
pub enum Reason {
    /// The app is Ready on all its clusters.
    Ready,
    /// It is being applied, rolled out or removed somewhere.
    Progressing,
    /// It has failed on some cluster.
    ClustersFailed,
    /// The state of some cluster is unknown.
    ClustersUnreachable,
    /// It cannot start yet on some cluster.
    ClustersPending,
    /// The placement matches no cluster.
    NoClusters,
    /// The hub cannot read or render the spec.
    InvalidSpec,
    /// The hub cannot read the decision in the status.
    InvalidStatus,
    /// A cluster holds a copy whose stamp this hub never issued, as happens after a restore.
    HubBehindFleet,
    /// The revision failed, and its clusters have returned to the stable one.
    RolledBack,
    /// The revision failed, and goes no further.
    RolloutHalted,
    /// A stage has not yet been healthy for its full soak time.
    Soaking,
    /// A stage waits for `flotilla rollout promote`.
    AwaitingPromotion,
    /// The rollout is paused.
    Paused,
    /// The cluster's stage has not opened.
    AwaitingStage,
    /// As many clusters are updating as `maxConcurrent` allows.
    AwaitingTurn,
    /// The cluster takes new revisions only in its update windows.
    WindowClosed,
    /// The cluster is on hold.
    Held,
    /// The cluster is on hold, and an update, a repair or its removal waits for that to end.
    ChangeHeld,
    /// The WebApp is being deleted.
    Deleting,
    /// The instruction is on its way to the agent.
    Sending,
    /// The agent has been disconnected for less than `--lost-after`.
    AwaitingAgent,
    /// The placement names a cluster that has no MemberCluster.
    UnknownCluster,
    /// The revision that a cluster is to run is no longer stored.
    RevisionMissing,
    /// The spec cannot be rendered for this cluster.
    RenderFailed,
    /// Removals wait for `flotilla approve-removals`.
    RemovalsHeld,
    /// A copy stays until its removal is approved.
    AwaitingApproval,
    /// Fewer clusters qualify than `count` asks for.
    TooFewClusters,
    /// The app should leave a cluster, but has nowhere to go.
    CannotMove,
    /// No app fails over, because over half of the fleet is disconnected.
    FailoverPaused,
    /// The app has left a cluster that was unreachable.
    FailedOver,
    /// Replicas have left a cluster that could not schedule them.
    Spilled,
    /// The placement does not match the cluster, or gives it no weight.
    NotSelected,
    /// The cluster does not admit the WebApp's namespace.
    NamespaceNotAdmitted,
    /// The cluster has a taint that the app does not tolerate.
    Tainted,
    /// The cluster takes no new app.
    Cordoned,
    /// The cluster is being emptied.
    Draining,
    /// The agent keeps reconnecting, so the cluster counts as Unreachable until its connection has been
    /// stable.
    Flapping,
    /// A copy stays until a new cluster is Ready.
    AwaitingReplacement,
    /// The children are being deleted.
    Removing,
    /// An agent has enrolled.
    Enrolled,
    /// No agent has enrolled.
    NotJoined,
    /// The MemberCluster is not approved.
    NotApproved,
    /// The agent lacks a capability that the revision needs.
    AgentTooOld,
    /// The agent is connected, and reaches its API server.
    Connected,
    /// The agent is not connected.
    AgentUnreachable,
    /// The agent is connected, but does not reach its API server.
    ApiServerUnreachable,
    /// A Secret that was delivered is gone from the hub, or has lost its label.
    SecretWithdrawn,
    /// A member lacks a Secret that the hub does not deliver.
    SecretNotDelivered,
    /// On an Event: the hub's writes for the app keep failing.
    CommitFailing,
    /// On an Event: they succeed again.
    CommitRecovered,
    /// The member does not allow a kind that the revision has.
    KindNotAllowed,
    /// A hook has yet to pass.
    AwaitingHook,
    /// A hook has failed.
    HookFailed,
    /// The cluster that runs a hook went silent before it reported the outcome.
    HookOutcomeUnknown,
    /// A check has yet to pass.
    AwaitingCheck,
    /// A check has had more bad readings than its `failureLimit`, or errors until the deadline.
    CheckFailed,
    /// The cluster's agent has no Prometheus to measure the checks with.
    NoPrometheus,
    /// On an Event: a user has passed a hook or a check with `flotilla rollout skip`.
    GateSkipped,
    /// A FleetPolicy's freeze holds new revisions.
    Frozen,
    /// On an Event: a user has let a revision through the freezes with `flotilla rollout unfreeze`.
    Unfrozen,
    /// The newest revision of an app in `dependsOn` is not Ready on the cluster.
    AwaitingDependency,
    /// `dependsOn` names an app that does not exist.
    DependencyMissing,
    /// The apps in `dependsOn` lead back to this one.
    DependencyCycle,
    /// The app would grow past a FleetPolicy's quota. On a policy: a namespace is past it already.
    OverQuota,
    /// The app's growth waits until the hub has counted the other apps of its namespace.
    AwaitingQuota,
    /// A FleetPolicy cannot be read or applied, so new revisions wait.
    InvalidPolicy,
    /// On a policy: the hub applies it.
    InEffect,
    /// On a policy: another gives one of the same fields, and the first by name wins.
    SameField,
    /// On a policy: the last message to one of its targets could not be sent.
    NotificationFailed,
    /// A copy stays until its addresses have been out of DNS for `drainDelay`.
    AwaitingDns,
    /// The hub has no `--dns-domains`.
    DnsOff,
    /// The DNSEndpoint CRD is not installed, or the hub cannot list or write DNSEndpoints.
    DnsUnavailable,
    /// A host is outside the hub's domains, or those that the namespace's policies allow.
    HostNotAllowed,
    /// Another app has an older claim to a host.
    HostTaken,
    /// No cluster has served yet, so there is nothing to publish.
    NothingServes,
    /// A cluster serves, and has no address that can be published.
    NoAddress,
    /// A cluster's address cannot share a record with the others': a host name beside IP addresses or another name.
    AddressConflict,
    /// The records hold as many addresses as one DNS answer can.
    RecordFull,
    /// The revision has a delivered Secret, and the cluster's agent does not accept Secrets.
    SecretsNotAccepted,
}

pub fn find(conditions: &[Condition], kind: Type) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == kind.as_ref())
}

pub fn is_true(conditions: &[Condition], kind: Type) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}

/// Builds conditions whose `lastTransitionTime` changes only when their status does.
pub struct ConditionBuilder<'a> {
    /// The object's conditions as they are stored.
    pub before: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl ConditionBuilder<'_> {
    pub fn build(&self, kind: Type, value: bool, reason: Reason, message: &str) -> Condition {
        let status = if value { "True" } else { "False" };
        let unchanged = find(self.before, kind).filter(|previous| previous.status == status);
        Condition {
            type_: kind.as_ref().to_owned(),
            status: status.to_owned(),
            reason: reason.to_string(),
            message: message.to_owned(),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or_else(|| time(self.now), |previous| previous.last_transition_time.clone()),
        }
    }
}

/// Truncates a time to whole seconds, as the API server does, so that it compares equal when read back.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}
