//! Reads the health of a HorizontalPodAutoscaler.

use flotilla_proto::AgentReason;
use kube::api::DynamicObject;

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
    fn a_problem_that_only_names_another_pod_is_a_repeat() {
        let first = problem_with("NoMetric", "a");
        assert!(problem_with("NoMetric", "b").repeats(&first));
        assert!(!problem_with("NoSelector", "a").repeats(&first));
    }
}
