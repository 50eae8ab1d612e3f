//! Reads which gateways an HTTPRoute names, and its health from the conditions that each of them sets.

use flotilla_proto::{AgentReason, AppId};
use kube::api::DynamicObject;
use serde_json::Value;

use super::condition::{ChildProblem, ObjectCondition};

pub const GROUP: &str = "gateway.networking.k8s.io";

/// Returns the namespace and name of each Gateway among a route's parents. In a mesh, a parent can be a Service.
pub fn gateways(route: &Value, namespace: &str) -> Vec<AppId> {
    let parents = route["spec"]["parentRefs"].as_array().into_iter().flatten();
    let is_gateway = |parent: &&Value| {
        parent["group"].as_str().unwrap_or(GROUP) == GROUP
            && parent["kind"].as_str().unwrap_or("Gateway") == "Gateway"
    };
    let to_id = |parent: &Value| {
        Some(AppId::new(parent["namespace"].as_str().unwrap_or(namespace), parent["name"].as_str()?))
    };
    parents.filter(is_gateway).filter_map(to_id).collect()
}

/// Returns whether the route still waits for a gateway, or why a gateway refuses it.
pub fn problem(route: &DynamicObject) -> Option<ChildProblem> {
    let parents = || route.data["status"]["parents"].as_array().into_iter().flatten();
    let current_conditions = |parent: &Value| {
        ObjectCondition::list(parent).into_iter().filter(|condition| {
            condition.observed_generation.is_none_or(|observed| Some(observed) >= route.metadata.generation)
        })
    };
    if parents().flat_map(current_conditions).all(|condition| condition.status == "Unknown") {
        return Some(ChildProblem::AwaitingGateway);
    }
    parents().find_map(|parent| {
        let refusal = current_conditions(parent)
            .find(|condition| condition.is_false("Accepted") || condition.is_false("ResolvedRefs"))?;
        let gateway = parent["parentRef"]["name"].as_str().unwrap_or_default();
        let summary = format!("the gateway {gateway} refuses the HTTPRoute");
        Some(ChildProblem::fault(AgentReason::RouteRefused, &summary, &refusal))
    })
}

#[cfg(test)]
mod tests {
    use flotilla_proto::Cause;
    use serde_json::json;

    use super::*;

    /// Returns the problem of a route at generation 2, whose gateway has set `Accepted` as given.
    fn problem_with(status: &str, observed_generation: i64) -> Option<ChildProblem> {
        let accepted = json!({
            "type": "Accepted", "status": status, "observedGeneration": observed_generation,
            "reason": "No", "message": "no",
        });
        let parent = json!({"parentRef": {"name": "edge"}, "conditions": [accepted]});
        let route = json!({"metadata": {"generation": 2}, "status": {"parents": [parent]}});
        problem(&serde_json::from_value(route).unwrap())
    }

    #[test]
    fn only_conditions_for_the_current_generation_count() {
        let refusal = Cause::new(AgentReason::RouteRefused, "the gateway edge refuses the HTTPRoute: No: no");
        assert_eq!(problem_with("False", 2), Some(ChildProblem::Fault(refusal)));
        assert_eq!(problem_with("False", 1), Some(ChildProblem::AwaitingGateway));
        assert_eq!(problem_with("Unknown", 2), Some(ChildProblem::AwaitingGateway));
        assert_eq!(problem_with("True", 2), None);
    }
}
