//! Reads what the controllers of an app's route and autoscaler hold against them.

use flotilla_proto::{AgentReason, Cause};
use kube::api::DynamicObject;
use serde_json::Value;

use crate::{child::Kind, diagnosis::items};

#[derive(Debug, PartialEq, Eq)]
pub enum Complaint {
    Fault(Cause),
    /// No gateway has answered the route as it is now.
    Unanswered,
}

/// `None` while all is well.
pub fn complaint(kind: Kind, object: &DynamicObject) -> Option<Complaint> {
    let status = &object.data["status"];
    match kind {
        Kind::HttpRoute => {
            let is_current = |condition: &Value| {
                condition["observedGeneration"]
                    .as_i64()
                    .is_none_or(|seen| Some(seen) >= object.metadata.generation)
            };
            let is_answer = |condition: &Value| is_current(condition) && condition["status"] != "Unknown";
            if !items(&status["parents"]).flat_map(|parent| items(&parent["conditions"])).any(is_answer) {
                return Some(Complaint::Unanswered);
            }
            items(&status["parents"]).find_map(|parent| {
                let refusal = false_conditions(parent, ["Accepted", "ResolvedRefs"])
                    .find(|refusal| is_current(refusal))?;
                let gateway = parent["parentRef"]["name"].as_str().unwrap_or_default();
                Some(fault(
                    AgentReason::RouteRefused,
                    &format!("the gateway {gateway} refuses the HTTPRoute"),
                    refusal,
                ))
            })
        }
        Kind::Autoscaler => {
            // An autoscaler turns itself off at zero replicas, which is no fault.
            let condition = false_conditions(status, ["AbleToScale", "ScalingActive"])
                .find(|condition| condition["reason"] != "ScalingDisabled")?;
            Some(fault(AgentReason::CannotScale, "the autoscaler cannot scale", condition))
        }
        _ => None,
    }
}

impl Complaint {
    /// Whether the two differ at most in the controller's own message. An autoscaler's names another pod each time.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Fault(one), Self::Fault(other)) => {
                one.message.split(": ").take(2).eq(other.message.split(": ").take(2))
            }
            _ => self == earlier,
        }
    }
}

fn false_conditions<'a>(holder: &'a Value, types: [&'static str; 2]) -> impl Iterator<Item = &'a Value> {
    items(&holder["conditions"]).filter(move |condition| {
        condition["status"] == "False" && types.iter().any(|kind| condition["type"] == *kind)
    })
}

fn fault(reason: AgentReason, what: &str, condition: &Value) -> Complaint {
    let [why, message] = ["reason", "message"].map(|key| condition[key].as_str().unwrap_or_default());
    Complaint::Fault(Cause::new(reason, format!("{what}: {why}: {message}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_autoscaler_that_names_another_pod_says_nothing_new() {
        let of = |(reason, pod): (&str, &str)| {
            let condition = json!({"type": "ScalingActive", "status": "False", "reason": reason, "message": format!("no request in {pod}")});
            let autoscaler = json!({"metadata": {}, "status": {"conditions": [condition]}});
            complaint(Kind::Autoscaler, &serde_json::from_value(autoscaler).unwrap()).unwrap()
        };
        let [first, same, other] = [("NoMetric", "a"), ("NoMetric", "b"), ("NoSelector", "a")].map(of);
        assert_eq!([same.repeats(&first), other.repeats(&first)], [true, false]);
    }

    #[test]
    fn only_an_answer_to_the_current_route_counts() {
        let of = |(status, generation): (&str, i64)| {
            let conditions = json!([{"type": "Accepted", "status": status, "observedGeneration": generation, "reason": "No", "message": "no"}]);
            let route = json!({"metadata": {"generation": 2}, "status": {"parents": [{"parentRef": {"name": "edge"}, "conditions": conditions}]}});
            complaint(Kind::HttpRoute, &serde_json::from_value(route).unwrap())
        };
        let refused = Complaint::Fault(Cause::new(
            AgentReason::RouteRefused,
            "the gateway edge refuses the HTTPRoute: No: no",
        ));
        assert_eq!(
            [("False", 2), ("False", 1), ("Unknown", 2), ("True", 2)].map(of),
            [Some(refused), Some(Complaint::Unanswered), Some(Complaint::Unanswered), None]
        );
    }
}
