//! What an agent tells the hub.

use std::sync::Arc;

use crate::{AppId, CheckReport, Contents, HookReport, Slot, Stamp};

/// The longest message in a report or in a status.
pub const MAX_MESSAGE_BYTES: usize = 512;

/// The state of one slot. Each report replaces the previous one for the same app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub app: AppId,
    pub slot: Option<Slot>,
    /// The progress of the slot's instruction.
    pub health: Health,
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub phase: Phase,
    pub ready_replicas: u32,
    pub cause: Option<Cause>,
    /// The image and Secrets that the slot runs. Older agents do not report them.
    pub contents: Option<Arc<Contents>>,
    /// No gateway has reported status for the HTTPRoute's current generation.
    pub awaits_gateway: bool,
    /// The replica count that an autoscaler has chosen, if one owns it.
    pub scaled_to: Option<u32>,
    /// The HorizontalPodAutoscaler of the child set's main Deployment. Older agents do not report it.
    pub autoscaler: Option<AutoscalerStatus>,
    /// The addresses of the app's load balancers, its Ingress and its Gateways.
    pub addresses: Vec<String>,
    /// When the hold ends, if the app is on hold, whether the hold was set on the hub or on the member.
    pub held_until: Option<jiff::Timestamp>,
    /// The main container's image in the app's Deployment on the member, or empty if there is no such Deployment. Older
    /// agents do not report it.
    pub image: Option<Arc<str>>,
    /// `None` if there are none, as for most apps.
    pub details: Option<Box<CopyDetails>>,
}

/// A HorizontalPodAutoscaler, as the member's API server has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AutoscalerStatus {
    /// Its `spec.maxReplicas`.
    pub max_replicas: u32,
    /// Its `status.desiredReplicas`.
    pub desired_replicas: u32,
    /// When it last ran, it wanted more replicas than its upper bound or its scale-up rate allowed.
    pub wants_more: bool,
}

impl AutoscalerStatus {
    /// Returns whether it is held back by the upper bound that it has now.
    pub fn is_at_bound(self) -> bool {
        self.wants_more && self.desired_replicas >= self.max_replicas
    }
}

/// What there is to say about a copy's cron jobs, `objects`, tasks and addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopyDetails {
    /// The names of the app's CronJobs that may run on the member: those in the record, and any that has left it and
    /// is not known to be gone.
    pub cron_jobs: Vec<String>,
    /// Facts that do not affect the phase, such as an optional object that was skipped or a claim that was kept.
    pub notes: Vec<Cause>,
    /// Each hook that the slot's tasks name or withdraw, and any other that is running.
    pub hooks: Vec<HookReport>,
    /// Each check and query of the slot's tasks.
    pub checks: Vec<CheckReport>,
    /// Where users reach the app, if that is not all of `Health::addresses`. It is empty while the agent cannot tell.
    pub entry_addresses: Option<Vec<String>>,
}

impl CopyDetails {
    /// Enough for every cron job and object of two revisions.
    pub const MAX_CRON_JOBS: usize = 256;
    pub const MAX_NOTES: usize = 16;

    /// Returns the value for [`Health::details`].
    pub fn if_any(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Working,
    /// Running and fully available, or removed, or released.
    Done,
    Failed,
}

/// An instruction that the agent rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub stamp: Stamp,
    pub cause: Cause,
}

/// Why something is not done, as a reason and a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: AgentReason,
    pub message: String,
    /// The pod in question has never been ready and has never restarted. Older agents never set this.
    pub pod_is_starting: bool,
    /// The cause is in a worker or another object, so `ready_replicas` says nothing about it. Older agents never set this.
    pub is_outside_main_deployment: bool,
}

impl Cause {
    pub fn new(reason: AgentReason, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: truncate_message(message.as_ref()),
            pod_is_starting: false,
            is_outside_main_deployment: false,
        }
    }
}

/// Every reason that an agent gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumString)]
pub enum AgentReason {
    /// The children are being written.
    Applying,
    /// The Deployment has not finished rolling, or some pods are not available.
    RollingOut,
    /// The Deployment made no progress within its deadline.
    ProgressDeadlineExceeded,
    /// A ResourceQuota leaves no room for the pods.
    QuotaExceeded,
    /// Admission control refused a child, or the pods.
    AdmissionRefused,
    /// No node can take a pod.
    Unschedulable,
    /// A container's image cannot be pulled.
    ImagePullBackOff,
    /// A container keeps exiting.
    CrashLoopBackOff,
    /// A container runs, but fails a probe.
    ProbeFailing,
    /// A pod needs a Secret, or a key of one, that the member does not have.
    MissingSecret,
    /// A container cannot be set up or started for another cause.
    CannotStart,
    /// The member lacks the CRD for one of the children.
    KindMissing,
    /// Another controller keeps changing a child, so repairs have slowed down.
    Fight,
    /// An object of the same name belongs to someone else.
    Conflict,
    /// The agent may not write to the app's namespace.
    NamespaceNotAllowed,
    /// The member's API server refused a request.
    Refused,
    /// The member's API server did not answer.
    ApiError,
    /// The agent cannot read the instruction, or does not know a kind in it.
    Unsupported,
    /// The children are being deleted or released.
    Removing,
    /// A reason from a later release.
    Unknown,
    /// Someone else has paused the Deployment.
    DeploymentPaused,
    /// A gateway has refused the HTTPRoute. It is sent with `Phase::Done`, which an older hub reads as Ready.
    RouteRefused,
    /// The app's autoscaler cannot work. It is sent with `Phase::Done`.
    CannotScale,
    /// The member does not allow a child's kind, by `--allow-kinds` or by the agent's RBAC.
    KindNotAllowed,
    /// The member cannot list or watch a child's kind, as when its conversion webhook is down.
    KindUnavailable,
    /// One of the app's `objects` is not ready yet.
    ObjectNotReady,
    /// The controller of one of the app's `objects` reports that it has failed.
    ObjectFailed,
    /// A field that cannot be changed differs from the object on the member, which is left as it is.
    ImmutableField,
    /// An object has left the app, and was released rather than deleted. It is sent only as a note.
    Kept,
    /// Another PodDisruptionBudget selects the same pods as the app's, so none can be evicted. It is sent with
    /// `Phase::Done`.
    BudgetsOverlap,
}

/// Shows that the agent is alive, and says whether the reports that preceded it can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// The agent's watches are synced, and every report so far is based on them.
    pub watching: bool,
    /// `None` until the agent has read them from its API server.
    pub member: Option<MemberFacts>,
    /// A description of each other agent that runs on this member with the same identity.
    pub other_agents: Vec<String>,
}

/// A member's version and capacity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberFacts {
    pub kubernetes_version: String,
    pub nodes: u32,
    pub allocatable_millicores: u64,
    pub allocatable_memory_bytes: u64,
}

/// Truncates a message to 512 bytes, at a character boundary.
pub fn truncate_message(message: &str) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.to_owned();
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES - 3)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(truncate_message(&"語".repeat(400)), format!("{}...", "語".repeat(169)));
        assert_eq!(truncate_message(&"a".repeat(512)), "a".repeat(512));
    }
}
