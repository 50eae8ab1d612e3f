//! A hook's Job: as the agent creates it, as it is on the member, and the patches that start and stop it.
//!
//! A Job is created suspended, and is resumed only once the record holds its UID. So after a crash at any step, the
//! agent can tell a Job that was never created from one that has run and has been deleted.

use std::collections::BTreeMap;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, FleetId, HookTask, annotation, label, tenancy};
use serde::Deserialize;
use serde_json::{Value, json};

use super::desired::decode;
use crate::kinds::ObjectCondition;

/// On a hook's Job: the id of the hook, by which the outcome is recorded even if the record has been lost.
pub const HOOK_ID_ANNOTATION: &str = "flotilla.dev/hook-id";
/// On a hook's Job that the agent has stopped: why it did.
const STOPPED_ANNOTATION: &str = "flotilla.dev/stopped-because";
/// A Job's name is the value of a label on its pods.
const MAX_NAME_BYTES: usize = 63;
/// A finished Job stays at least this long, so that the agent can read its outcome.
const MIN_TTL_SECONDS: u64 = 600;

/// Returns the name of a hook's Job, or why the object cannot be one.
pub fn checked_name(job: &Value) -> Result<&str, Cause> {
    let is_job = job["apiVersion"] == "batch/v1" && job["kind"] == "Job" && job["spec"].is_object();
    let name = job["metadata"]["name"].as_str();
    name.filter(|name| is_job && name.len() <= MAX_NAME_BYTES && tenancy::is_valid_name(name)).ok_or_else(
        || {
            let message = format!(
                "a hook must be a batch/v1 Job with a spec, and a name of at most {MAX_NAME_BYTES} characters"
            );
            Cause::new(AgentReason::Refused, message)
        },
    )
}

/// Returns the Job to create. Like a child, it gets the app's namespace and labels. `when` is `before` or `after`.
pub fn manifest(hook: HookTask, when: &str, app_id: &AppId, fleet: FleetId) -> Result<Value, Cause> {
    checked_name(&hook.job)?;
    let mut job = decode(&ChildSet::new(vec![hook.job]), app_id, fleet)?.remove(0).object;
    job["metadata"]["labels"][label::HOOK] = json!(when);
    job["metadata"]["annotations"][HOOK_ID_ANNOTATION] = json!(hook.id);
    job["spec"]["suspend"] = json!(true);
    if let Some(seconds) = job["spec"]["ttlSecondsAfterFinished"].as_u64() {
        job["spec"]["ttlSecondsAfterFinished"] = json!(seconds.max(MIN_TTL_SECONDS));
    }
    Ok(job)
}

/// The fields of a Job that the agent reads. An app may have a week's Jobs, so the rest is not parsed.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HookJob {
    pub(crate) metadata: JobMetadata,
    spec: JobSpec,
    pub(crate) status: JobStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobMetadata {
    pub name: String,
    pub uid: String,
    pub resource_version: Option<String>,
    pub deletion_timestamp: Option<String>,
    generation: i64,
    annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct JobSpec {
    suspend: bool,
    template: PodTemplate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: JobPodSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct JobPodSpec {
    containers: Vec<JobContainer>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct JobContainer {
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobStatus {
    pub active: u32,
    pub failed: u32,
    pub succeeded: u32,
    conditions: Vec<ObjectCondition>,
}

impl HookJob {
    pub(crate) fn hook_id(&self) -> Option<&str> {
        self.metadata.annotations.get(HOOK_ID_ANNOTATION).map(String::as_str)
    }

    /// Returns the name of the hook's own container. That is the first, unless an annotation names another.
    pub(crate) fn main_container(&self) -> &str {
        let first = self.spec.template.spec.containers.first().map(|container| &container.name);
        self.metadata.annotations.get(annotation::MAIN_CONTAINER).or(first).map_or("", String::as_str)
    }

    /// Returns whether the Job has been suspended ever since it was created, and so has never had a pod.
    pub(crate) fn is_unstarted(&self) -> bool {
        self.spec.suspend && self.metadata.generation <= 1
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.spec.suspend
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.is_true("Complete"))
    }

    pub(crate) fn failure(&self) -> Option<&ObjectCondition> {
        self.status.conditions.iter().find(|condition| condition.is_true("Failed"))
    }

    /// Returns whether the Job has started, and has not finished.
    pub(crate) fn is_running(&self) -> bool {
        !self.is_unstarted() && !self.is_complete() && self.failure().is_none()
    }

    pub(crate) fn stopped_because(&self) -> Option<&str> {
        self.metadata.annotations.get(STOPPED_ANNOTATION).map(String::as_str)
    }

    pub(crate) fn resume_patch(&self) -> Value {
        json!({"metadata": {"uid": self.metadata.uid}, "spec": {"suspend": false}})
    }

    /// Returns a patch that makes the Job controller delete the pod that is stuck, create no other, and fail the Job.
    /// The pods of earlier tries stay. The cause is in the same write, so that no crash can lose it.
    pub(crate) fn stop_patch(&self, cause: &str) -> Value {
        json!({
            "metadata": {"uid": self.metadata.uid, "annotations": {STOPPED_ANNOTATION: cause}},
            // The deadline of a suspended Job does not run.
            "spec": {"activeDeadlineSeconds": 1, "parallelism": 0, "suspend": false},
        })
    }
}
