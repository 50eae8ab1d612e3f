//! The few fields of pods and Events that explain why an app is not ready.
//!
//! k8s-openapi's `Pod` would parse and hold each whole spec. These types also leave out a container's termination
//! message, which may hold secrets. Times stay as text: they are in UTC and in whole seconds, so they sort as text.

use serde::Deserialize;

use crate::kinds::ObjectCondition;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodSummary {
    pub metadata: PodMetadata,
    pub status: PodStatusSummary,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMetadata {
    pub name: String,
    pub uid: String,
    pub labels: PodLabels,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    owner_references: Vec<PodOwner>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct PodLabels {
    #[serde(rename = "controller-revision-hash")]
    pub revision: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct PodOwner {
    name: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatusSummary {
    pub phase: String,
    pub conditions: Vec<ObjectCondition>,
    pub init_container_statuses: Vec<ContainerSummary>,
    pub container_statuses: Vec<ContainerSummary>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerSummary {
    pub name: String,
    pub ready: bool,
    pub restart_count: i64,
    pub state: ContainerStateSummary,
    pub last_state: ContainerStateSummary,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerStateSummary {
    pub waiting: Option<ContainerWaiting>,
    pub running: Option<ContainerRunning>,
    pub terminated: Option<ContainerTerminated>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerWaiting {
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerRunning {
    started_at: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerTerminated {
    pub exit_code: i64,
    pub reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodEvent {
    pub reason: String,
    pub message: String,
    last_timestamp: Option<String>,
}

impl PodEvent {
    /// Returns when the Event last occurred. One without a time sorts first.
    pub fn time(&self) -> &str {
        self.last_timestamp.as_deref().unwrap_or_default()
    }
}

impl PodSummary {
    pub fn is_owned_by(&self, replica_set: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.name == replica_set)
    }

    /// Returns whether the pod should be ready and is not. An evicted or terminating pod has been replaced.
    pub fn is_unready(&self) -> bool {
        let has_ended = matches!(self.status.phase.as_str(), "Failed" | "Succeeded");
        let is_ready = self.status.conditions.iter().any(|condition| condition.is_true("Ready"));
        !has_ended && !is_ready && self.metadata.deletion_timestamp.is_none()
    }

    /// Returns whether an unready pod has been ready before, or has had a container restart. A pod that is starting,
    /// such as the replacement for an evicted one, has not.
    pub fn has_regressed(&self) -> bool {
        let containers = &self.status.container_statuses;
        let container_starts =
            containers.iter().filter_map(|container| container.state.running.as_ref()?.started_at.as_ref());
        let last_start = container_starts.chain(&self.metadata.creation_timestamp).max();
        let ready_condition = self.status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let unready_since = ready_condition.and_then(|condition| condition.last_transition_time.as_ref());
        let was_ready = self.status.phase == "Running" && unready_since > last_start;
        was_ready || containers.iter().any(|container| container.restart_count > 0)
    }
}
