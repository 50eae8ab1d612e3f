//! What is special about a Deployment: how its status is read, and what it keeps when it is adopted.

use flotilla_proto::{AgentReason, Cause};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::{
    condition::ObjectCondition,
    kept_fields::{KEPT_ANNOTATION, KeptFields},
    workload::{PodQuery, WorkloadStatus},
};

/// The Deployment controller numbers the pod templates in this annotation, from 1.
pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";
/// A pod's generated name starts with at most this many bytes of its ReplicaSet's name.
const MAX_POD_NAME_PREFIX: usize = 58;

pub fn workload_status(deployment: &DynamicObject) -> WorkloadStatus {
    let (spec, status) = (&deployment.data["spec"], &deployment.data["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let conditions = ObjectCondition::list(status);
    let with_reason = |reason: &str| conditions.iter().find(|condition| condition.reason == reason);

    let replica_set = current_replica_set(&conditions);
    // Until the current template has a pod, a missed deadline belongs to the previous template.
    let missed_deadline = with_reason("ProgressDeadlineExceeded")
        .filter(|_| count("updatedReplicas") > 0)
        .map(|condition| Cause::new(AgentReason::ProgressDeadlineExceeded, &condition.message));
    let has_previous_template =
        deployment.annotations().get(REVISION_ANNOTATION).is_some_and(|number| number != "1");
    let kept_template = deployment
        .annotations()
        .get(KEPT_ANNOTATION)
        .and_then(|text| KeptFields::from_annotation(text)?.template);

    WorkloadStatus {
        desired_replicas: spec["replicas"].as_u64().unwrap_or(1),
        total_replicas: count("replicas"),
        updated_replicas: count("updatedReplicas"),
        available_replicas: count("availableReplicas"),
        ready_replicas: count("readyReplicas").try_into().unwrap_or(u32::MAX),
        failure: pod_creation_failure(&conditions, replica_set).or(missed_deadline),
        pods: PodQuery::new(spec, replica_set.map(str::to_owned)),
        is_rolling_update: has_previous_template
            && with_reason("NewReplicaSetAvailable").is_none()
            && spec["strategy"]["type"] != "Recreate",
        paused_by: (spec["paused"] == true).then(|| manager_of_pause(deployment).unwrap_or("someone").into()),
        keeps_template: kept_template.is_some_and(|template| template.is_in_effect(&deployment.data)),
        ..WorkloadStatus::new("Deployment", deployment)
    }
}

/// Returns the name of the current ReplicaSet. The controller gives it only in a condition's message, in quotes.
fn current_replica_set(conditions: &[ObjectCondition]) -> Option<&str> {
    conditions.iter().find(|condition| condition.type_ == "Progressing")?.message.split('"').nth(1)
}

/// Returns why the API server refuses to create the pods of the current ReplicaSet.
fn pod_creation_failure(conditions: &[ObjectCondition], replica_set: Option<&str>) -> Option<Cause> {
    let message = &conditions.iter().find(|condition| condition.is_true("ReplicaFailure"))?.message;
    // The controller also passes on the failure of an old ReplicaSet, which the current one may be there to fix.
    let refused_pod = message.strip_prefix("pods \"").and_then(|rest| rest.split('"').next());
    if let Some((pod, replica_set)) = refused_pod.zip(replica_set)
        && !pod.starts_with(replica_set.get(..MAX_POD_NAME_PREFIX).unwrap_or(replica_set))
    {
        return None;
    }
    let mut cause = Cause::new(AgentReason::AdmissionRefused, message);
    if cause.message.contains("exceeded quota") || cause.message.contains("failed quota") {
        cause.reason = AgentReason::QuotaExceeded;
    }
    Some(cause)
}

/// Returns the field manager that owns `spec.paused`.
fn manager_of_pause(deployment: &DynamicObject) -> Option<&str> {
    let owner = deployment.managed_fields().iter().find(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:spec"]["f:paused"].is_null())
    })?;
    owner.manager.as_deref()
}

/// Keeps the selector, which cannot change, and the pod labels that it or any Service selects by.
pub fn fields_to_keep(spec: &Value, services: &[Value]) -> KeptFields {
    let mut pod_labels = spec["template"]["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    let matching_selectors: Vec<_> = services
        .iter()
        .filter_map(|service| service["spec"]["selector"].as_object())
        .filter(|selector| selector.iter().all(|(key, value)| pod_labels.get(key) == Some(value)))
        .collect();
    pod_labels.retain(|key, _| {
        selects_by(&spec["selector"], key)
            || matching_selectors.iter().any(|selector| selector.contains_key(key))
    });
    KeptFields {
        selector: Some(spec["selector"].clone()),
        pod_labels: Some(pod_labels),
        ..KeptFields::default()
    }
}

/// Restores the selector and the pod labels.
pub fn restore_kept_fields(kept: &KeptFields, desired: &mut Value) {
    kept.restore_selector(desired);
    if kept.template.as_ref().is_some_and(|template| template.restore(desired)) {
        return;
    }
    let pod_labels = desired.pointer_mut("/spec/template/metadata/labels").and_then(Value::as_object_mut);
    let Some(pod_labels) = pod_labels else { return };
    for (key, kept_value) in kept.pod_labels.iter().flatten() {
        // The app may change a label that it declares, unless the selector uses it or it is a well-known label.
        let must_stay = kept.selector.as_ref().is_some_and(|selector| selects_by(selector, key))
            || key.starts_with("app.kubernetes.io/");
        if must_stay || !pod_labels.contains_key(key) {
            pod_labels.insert(key.clone(), kept_value.clone());
        }
    }
}

/// Returns whether a label selector uses the label `key`.
fn selects_by(selector: &Value, key: &str) -> bool {
    let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
    selector["matchLabels"].get(key).is_some() || expressions.any(|expression| expression["key"] == key)
}

#[cfg(test)]
mod tests {
    use flotilla_proto::Phase;
    use serde_json::json;

    use super::*;

    /// Returns the phase and the cause of a Deployment at generation 2 that wants 3 replicas.
    fn phase_of(
        observed_generation: i64,
        [total, updated, available]: [u32; 3],
        conditions: Value,
    ) -> (Phase, String) {
        let status = json!({
            "observedGeneration": observed_generation, "replicas": total, "updatedReplicas": updated,
            "availableReplicas": available, "conditions": conditions,
        });
        let deployment = json!({"metadata": {"generation": 2}, "spec": {"replicas": 3}, "status": status});
        let health = workload_status(&serde_json::from_value(deployment).unwrap()).phase();
        let cause = health.cause.map(|cause| format!("{}: {}", cause.reason, cause.message));
        (health.phase, cause.unwrap_or_default())
    }

    fn replica_failure(message: &str) -> Value {
        json!({"type": "ReplicaFailure", "status": "True", "message": message})
    }

    #[test]
    fn ready_means_observed_fully_updated_and_available() {
        let working = |message: &str| (Phase::Working, format!("RollingOut: {message}"));
        assert_eq!(phase_of(2, [3, 3, 3], Value::Null), (Phase::Done, String::new()));
        assert_eq!(phase_of(1, [3, 3, 3], Value::Null), working("waiting for the Deployment controller"));
        assert_eq!(phase_of(2, [4, 1, 3], Value::Null), working("1 of 3 replicas are updated"));
        assert_eq!(phase_of(2, [5, 3, 3], Value::Null), working("2 of the old replicas must still go"));
        assert_eq!(phase_of(2, [3, 3, 2], Value::Null), working("2 of 3 replicas are available"));
    }

    #[test]
    fn a_quota_fails_a_rolling_update_only_when_it_cannot_progress() {
        let phase_at_quota = |revision: &str, [total, updated, available]: [u32; 3]| {
            let status = json!({
                "replicas": total, "updatedReplicas": updated, "availableReplicas": available,
                "conditions": [replica_failure("exceeded quota")],
            });
            let metadata = json!({"annotations": {REVISION_ANNOTATION: revision}});
            let deployment = json!({"metadata": metadata, "spec": {"replicas": 4}, "status": status});
            workload_status(&serde_json::from_value(deployment).unwrap()).phase().phase
        };
        assert_eq!(phase_at_quota("2", [3, 0, 3]), Phase::Working, "an old pod is terminating");
        assert_eq!(phase_at_quota("2", [4, 1, 3]), Phase::Working, "a new pod is starting");
        assert_eq!(phase_at_quota("2", [3, 3, 3]), Phase::Working, "the last old pod is terminating");
        assert_eq!(phase_at_quota("2", [4, 0, 4]), Phase::Failed, "no old pod may be removed");
        assert_eq!(phase_at_quota("1", [3, 3, 3]), Phase::Failed, "there is no old pod");
    }

    #[test]
    fn a_missed_deadline_counts_only_once_the_template_has_a_pod() {
        let missed_deadline = || json!([{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]);
        assert_eq!(phase_of(2, [1, 0, 0], missed_deadline()).0, Phase::Working);
        assert_eq!(phase_of(2, [1, 1, 0], missed_deadline()).0, Phase::Failed);
    }

    #[test]
    fn a_failure_counts_only_for_the_current_generation_and_replica_set() {
        let at_quota = || json!([replica_failure("exceeded quota")]);
        assert_eq!(
            phase_of(2, [0, 0, 0], at_quota()),
            (Phase::Failed, "QuotaExceeded: exceeded quota".into())
        );
        assert_eq!(phase_of(1, [0, 0, 0], at_quota()).0, Phase::Working);

        let phase_with_failure_of = |replica_set: &str| {
            let failure = replica_failure(&format!("pods \"{replica_set}-x\" is forbidden"));
            let progress =
                json!({"type": "Progressing", "message": "ReplicaSet \"shop-new\" is progressing."});
            phase_of(2, [1, 1, 0], json!([failure, progress])).0
        };
        assert_eq!(["shop-old", "shop-new"].map(phase_with_failure_of), [Phase::Working, Phase::Failed]);
    }

    #[test]
    fn an_adopted_deployment_keeps_only_the_pod_labels_that_are_selected_by() {
        let labels = json!({"app": "old", "tier": "web", "note": "x"});
        let spec = json!({"selector": {"matchLabels": {"app": "old"}}, "template": {"metadata": {"labels": labels}}});
        let services = [json!({"tier": "web"}), json!({"note": "y"})]
            .map(|selector| json!({"spec": {"selector": selector}}));
        assert_eq!(
            fields_to_keep(&spec, &services).to_annotation(),
            r#"{"podLabels":{"app":"old","tier":"web"},"selector":{"matchLabels":{"app":"old"}}}"#
        );
    }
}
