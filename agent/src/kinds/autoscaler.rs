//! Reads the health of a HorizontalPodAutoscaler, and how many replicas it wants.

use flotilla_proto::{AgentReason, AutoscalerStatus};
use kube::api::DynamicObject;
use serde_json::Value;

use super::condition::{ChildProblem, ObjectCondition};

/// Returns why the autoscaler cannot scale, if it cannot.
pub fn problem(autoscaler: &DynamicObject) -> Option<ChildProblem> {
    let conditions = ObjectCondition::list(&autoscaler.data["status"]);
    let failing = conditions
        .iter()
        .filter(|condition| condition.is_false("AbleToScale") || condition.is_false("ScalingActive"))
        // An autoscaler turns itself off at zero replicas, which is not a fault.
        .find(|condition| condition.reason != "ScalingDisabled")?;
    Some(ChildProblem::fault(AgentReason::CannotScale, "the autoscaler cannot scale", failing))
}

/// Leaves out the metrics' values, which change all the time, so that a steady autoscaler causes no report.
pub fn status(autoscaler: &Value) -> Option<AutoscalerStatus> {
    let count = |value: &Value| u32::try_from(value.as_u64()?).ok();
    let conditions = ObjectCondition::list(&autoscaler["status"]);
    let is_limited = conditions.iter().any(|condition| {
        condition.is_true("ScalingLimited")
            && matches!(&*condition.reason, "TooManyReplicas" | "ScaleUpLimit")
    });
    // An autoscaler that has no metrics leaves `ScalingLimited` as it was.
    let is_inactive = conditions.iter().any(|condition| condition.is_false("ScalingActive"));
    Some(AutoscalerStatus {
        max_replicas: count(&autoscaler["spec"]["maxReplicas"])?,
        desired_replicas: count(&autoscaler["status"]["desiredReplicas"]).unwrap_or(0),
        wants_more: is_limited && !is_inactive,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problem_with(reason: &str, pod: &str) -> ChildProblem {
        let message = format!("no request in {pod}");
        let condition =
            json!({"type": "ScalingActive", "status": "False", "reason": reason, "message": message});
        let autoscaler = json!({"metadata": {}, "status": {"conditions": [condition]}});
        problem(&serde_json::from_value(autoscaler).unwrap()).unwrap()
    }

    #[test]
    fn only_an_active_autoscaler_that_is_limited_from_above_wants_more() {
        let wants_more = |reason: &str, is_active: &str| {
            let conditions = json!([
                {"type": "ScalingLimited", "status": "True", "reason": reason},
                {"type": "ScalingActive", "status": is_active},
            ]);
            status(&json!({"spec": {"maxReplicas": 4}, "status": {"conditions": conditions}}))
                .unwrap()
                .wants_more
        };
        assert!(wants_more("TooManyReplicas", "True") && wants_more("ScaleUpLimit", "True"));
        assert!(!wants_more("TooFewReplicas", "True") && !wants_more("TooManyReplicas", "False"));
    }

    #[test]
    fn a_problem_that_only_names_another_pod_is_a_repeat() {
        let first = problem_with("NoMetric", "a");
        assert!(problem_with("NoMetric", "b").repeats(&first));
        assert!(!problem_with("NoSelector", "a").repeats(&first));
    }
}
