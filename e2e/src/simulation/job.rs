//! One simulated Job, and its pod. Each Job has one try.

use std::time::Duration;

use flotilla_proto::AppId;
use serde_json::{Value, json};

/// Returns the image in a pod template.
pub fn image_in(template: &Value) -> &str {
    template["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

/// What a Job does once it has been resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobBehavior {
    Exits {
        after: Duration,
        code: i32,
    },
    /// Its pod waits for its image until the agent stops the Job.
    CannotPull,
}

impl JobBehavior {
    /// A Job passes quickly, unless it has an image that no simulated pod can pull.
    pub fn by_image(job: &Value) -> Self {
        let image = image_in(&job["spec"]["template"]);
        if image.ends_with("bad") {
            Self::CannotPull
        } else {
            Self::Exits { after: Duration::from_millis(200), code: 0 }
        }
    }
}

/// A Job that has been created at some time. Times are virtual, since the start.
#[derive(Clone, Debug)]
pub struct SimulatedJob {
    pub app_id: AppId,
    pub hook_id: String,
    pub name: String,
    pub object: Value,
    pub behavior: JobBehavior,
    /// When it got its pod.
    pub started_at: Option<Duration>,
    /// When its pod ended or was deleted.
    pub ended_at: Option<Duration>,
    /// `None` unless its container has run to its end.
    pub exit_code: Option<i32>,
    pub is_deleted: bool,
}

impl SimulatedJob {
    pub fn is_running(&self) -> bool {
        self.started_at.is_some() && self.ended_at.is_none()
    }

    pub fn is_stopped(&self) -> bool {
        self.object["spec"]["parallelism"] == 0
    }

    pub fn pod(&self) -> Option<Value> {
        let name = &self.object["spec"]["template"]["spec"]["containers"][0]["name"];
        let (phase, state) = match (self.exit_code, self.behavior) {
            (Some(code), _) if !self.is_deleted => {
                let ended = json!({"exitCode": code, "message": "the simulated hook has ended"});
                (if code == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": ended}))
            }
            _ if !self.is_running() => return None,
            (_, JobBehavior::CannotPull) => {
                ("Pending", json!({"waiting": {"reason": "ErrImagePull", "message": "no such image"}}))
            }
            _ => ("Running", json!({"running": {}})),
        };
        Some(json!({
            "metadata": {"name": self.name, "uid": self.name},
            "spec": {"nodeName": "node"},
            "status": {"phase": phase, "containerStatuses": [{"name": name, "state": state}]},
        }))
    }
}
