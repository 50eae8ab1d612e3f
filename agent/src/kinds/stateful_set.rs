//! What is special about a StatefulSet: how its status is read, and which fields cannot change.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::workload::{PodQuery, WorkloadStatus};
use crate::compare::changed_spec_fields;

pub fn workload_status(set: &DynamicObject) -> WorkloadStatus {
    let (spec, status) = (&set.data["spec"], &set.data["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let desired_replicas = spec["replicas"].as_u64().unwrap_or(1);
    // The controller never replaces the pods below a partition, or any with `OnDelete`, so nothing waits for those.
    let exempt = match &spec["updateStrategy"] {
        strategy if strategy["type"] == "OnDelete" => desired_replicas,
        strategy => strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0),
    };
    let revision = status["updateRevision"].as_str().filter(|_| exempt == 0).map(Into::into);
    WorkloadStatus {
        pods: PodQuery { revision, ..PodQuery::new(spec, Some(set.name_any())) },
        desired_replicas,
        total_replicas: count("replicas"),
        updated_replicas: count("updatedReplicas").saturating_add(exempt).min(desired_replicas),
        available_replicas: count("availableReplicas"),
        ready_replicas: count("readyReplicas").try_into().unwrap_or(u32::MAX),
        has_untracked_templates: count("updatedReplicas") < desired_replicas.max(count("replicas")),
        ..WorkloadStatus::new("StatefulSet", set)
    }
}

pub fn immutable_changes(live: &Value, desired: &Value) -> Vec<String> {
    let keys = ["podManagementPolicy", "selector", "serviceName", "volumeClaimTemplates"];
    changed_spec_fields(live, desired, &keys)
}

#[cfg(test)]
mod tests {
    use flotilla_proto::Phase;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_pods_that_the_controller_will_replace_are_waited_for() {
        let with_one_of_three_updated = |strategy: Value| {
            let status = json!({"replicas": 3, "updatedReplicas": 1, "availableReplicas": 3});
            let set = json!({"metadata": {}, "spec": {"replicas": 3, "updateStrategy": strategy}, "status": status});
            let status = workload_status(&serde_json::from_value(set).unwrap());
            assert!(status.has_untracked_templates);
            status.phase().phase
        };
        assert_eq!(with_one_of_three_updated(Value::Null), Phase::Working);
        assert_eq!(with_one_of_three_updated(json!({"rollingUpdate": {"partition": 1}})), Phase::Working);
        assert_eq!(with_one_of_three_updated(json!({"rollingUpdate": {"partition": 2}})), Phase::Done);
        assert_eq!(with_one_of_three_updated(json!({"type": "OnDelete"})), Phase::Done);
    }
}
