//! Reads the status of a DaemonSet.

use kube::{ResourceExt, api::DynamicObject};

use super::workload::{PodQuery, WorkloadStatus};

pub fn workload_status(set: &DynamicObject) -> WorkloadStatus {
    let (spec, status) = (&set.data["spec"], &set.data["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let (desired_replicas, updated) = (count("desiredNumberScheduled"), count("updatedNumberScheduled"));
    WorkloadStatus {
        pods: PodQuery::new(spec, Some(set.name_any())),
        desired_replicas,
        total_replicas: count("currentNumberScheduled"),
        // With `OnDelete` the controller replaces no pod, so nothing waits for that.
        updated_replicas: if spec["updateStrategy"]["type"] == "OnDelete" {
            desired_replicas
        } else {
            updated
        },
        available_replicas: count("numberAvailable"),
        ready_replicas: count("numberReady").try_into().unwrap_or(u32::MAX),
        has_untracked_templates: updated < desired_replicas,
        ..WorkloadStatus::new("DaemonSet", set)
    }
}
