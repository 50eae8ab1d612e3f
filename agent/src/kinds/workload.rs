//! The state of a workload's pods, and the phase that follows from it.

use flotilla_proto::{AgentReason, Cause, Phase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{api::DynamicObject, core::Selector};
use serde::Deserialize;
use serde_json::Value;

/// A phase, and why it is not `Done`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PhaseWithCause {
    pub phase: Phase,
    pub cause: Option<Cause>,
}

impl PhaseWithCause {
    pub const DONE: Self = Self { phase: Phase::Done, cause: None };

    pub fn new(phase: Phase, cause: Cause) -> Self {
        Self { phase, cause: Some(cause) }
    }

    pub fn working(reason: AgentReason, message: impl AsRef<str>) -> Self {
        Self::new(Phase::Working, Cause::new(reason, message))
    }
}

/// Picks the pods that may explain why a workload is not ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodQuery {
    /// The workload's selector, in the form that a list takes.
    pub selector: String,
    /// The name of the pods' owner. For a Deployment, that is the ReplicaSet of the current template.
    pub owner: Option<String>,
    /// For a StatefulSet that should update all its pods: the revision that they should have.
    pub revision: Option<String>,
}

impl PodQuery {
    pub(crate) fn new(spec: &Value, owner: Option<String>) -> Self {
        let selector = LabelSelector::deserialize(&spec["selector"]).ok();
        let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
        Self {
            selector: selector.map(|selector| selector.to_string()).unwrap_or_default(),
            owner,
            revision: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadStatus {
    pub(super) kind_name: &'static str,
    pub generation: Option<i64>,
    /// The controller has observed this generation. Until it has, the counts describe a previous one.
    pub(super) is_observed: bool,
    pub pods: PodQuery,
    pub desired_replicas: u64,
    /// The number of pods, of the current template and of previous ones.
    pub(super) total_replicas: u64,
    pub(super) updated_replicas: u64,
    pub(super) available_replicas: u64,
    pub ready_replicas: u32,
    /// A refusal to create pods, or a missed progress deadline.
    pub(super) failure: Option<Cause>,
    /// A rolling update from a previous template is under way.
    pub(super) is_rolling_update: bool,
    /// The field manager that has paused the rollout.
    pub(super) paused_by: Option<String>,
    /// Pods may be made from an earlier template, and no ReplicaSet shows what that refers to.
    pub(crate) has_untracked_templates: bool,
    /// The pod template still has the labels from before its adoption.
    pub(crate) keeps_template: bool,
}

impl WorkloadStatus {
    /// Reads the fields that all workloads have in common.
    pub(super) fn new(kind_name: &'static str, workload: &DynamicObject) -> Self {
        let generation = workload.metadata.generation;
        let is_observed = workload.data["status"]["observedGeneration"].as_i64() >= generation;
        Self { kind_name, generation, is_observed, ..Self::default() }
    }

    /// Returns whether it is unknown which config the pods need.
    pub(crate) fn may_need_any_config(&self) -> bool {
        self.has_untracked_templates || (!self.is_observed && self.kind_name != "Deployment")
    }

    /// Returns whether all pods come from the current template. They need not be available yet.
    pub(crate) fn is_rolled_out(&self) -> bool {
        self.is_observed
            && self.updated_replicas == self.desired_replicas
            && self.total_replicas == self.desired_replicas
    }

    /// Returns whether reading the pods may explain more than the workload's status does.
    pub(crate) fn needs_diagnosis(&self) -> bool {
        let PhaseWithCause { phase, cause } = self.phase();
        let missed_deadline =
            cause.is_some_and(|cause| cause.reason == AgentReason::ProgressDeadlineExceeded);
        self.is_observed && !self.is_stopped_by_pause() && (phase == Phase::Working || missed_deadline)
    }

    pub(crate) fn phase(&self) -> PhaseWithCause {
        let (desired, total) = (self.desired_replicas, self.total_replicas);
        let (updated, available) = (self.updated_replicas, self.available_replicas);
        if !self.is_observed {
            let message = format!("waiting for the {} controller", self.kind_name);
            return PhaseWithCause::working(AgentReason::RollingOut, message);
        }
        if self.is_rolled_out() && available >= desired {
            return PhaseWithCause::DONE;
        }
        if let Some(manager) = &self.paused_by
            && self.is_stopped_by_pause()
        {
            let message =
                format!("{manager} has paused the Deployment; run `kubectl rollout resume` on the member");
            return PhaseWithCause::working(AgentReason::DeploymentPaused, message);
        }
        if let Some(failure) = &self.failure {
            let phase = if self.can_progress_despite(failure) { Phase::Working } else { Phase::Failed };
            return PhaseWithCause::new(phase, failure.clone());
        }
        let message = if updated < desired {
            format!("{updated} of {desired} replicas are updated")
        } else if total > desired {
            format!("{} of the old replicas must still go", total - desired)
        } else {
            format!("{available} of {desired} replicas are available")
        };
        PhaseWithCause::working(AgentReason::RollingOut, message)
    }

    fn is_stopped_by_pause(&self) -> bool {
        self.paused_by.is_some() && !self.is_rolled_out()
    }

    /// Returns whether a rollout that has hit a quota can still go on: either an old pod is terminating, which will
    /// free its part of the quota, or a new pod is still starting.
    fn can_progress_despite(&self, failure: &Cause) -> bool {
        let old_pod_is_terminating = self.is_rolling_update
            && self.total_replicas < self.desired_replicas
            && failure.message.contains("exceeded quota");
        let new_pod_is_starting = self.updated_replicas > 0 && self.available_replicas < self.total_replicas;
        failure.reason == AgentReason::QuotaExceeded && (old_pod_is_terminating || new_pod_is_starting)
    }
}
