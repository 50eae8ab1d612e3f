//! Reads what the controllers of an app's route and autoscaler hold against them.

use flotilla_proto::{Cause, Reason};
use kube::api::DynamicObject;
use serde_json::Value;

use crate::{child::Kind, diagnosis::items};

/// `None` while all is well.
pub fn complaint(kind: Kind, object: &DynamicObject) -> Option<Cause> {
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
                return Some(Cause::new(Reason::RouteUnanswered, "no gateway has answered the HTTPRoute"));
            }
            items(&status["parents"]).find_map(|parent| {
                let refusal = false_conditions(parent, ["Accepted", "ResolvedRefs"])
                    .find(|refusal| is_current(refusal))?;
                let gateway = parent["parentRef"]["name"].as_str().unwrap_or_default();
                Some(Cause::new(
                    Reason::RouteRefused,
                    format!("the gateway {gateway} refuses the HTTPRoute: {}", describe(refusal)),
                ))
            })
        }
        Kind::Autoscaler => {
            // An autoscaler turns itself off at zero replicas, which is no fault.
            let fault = false_conditions(status, ["AbleToScale", "ScalingActive"])
                .find(|condition| condition["reason"] != "ScalingDisabled")?;
            Some(Cause::new(Reason::CannotScale, format!("the autoscaler cannot scale: {}", describe(fault))))
        }
        _ => None,
    }
}

/// Whether two complaints differ only in the controller's own message. An autoscaler's names another pod each time.
pub fn is_same_complaint(one: &Cause, other: &Cause) -> bool {
    one.message.split(": ").take(2).eq(other.message.split(": ").take(2))
}

fn false_conditions<'a>(holder: &'a Value, types: [&'static str; 2]) -> impl Iterator<Item = &'a Value> {
    items(&holder["conditions"]).filter(move |condition| {
        condition["status"] == "False" && types.iter().any(|kind| condition["type"] == *kind)
    })
}

fn describe(condition: &Value) -> String {
    ["reason", "message"].map(|key| condition[key].as_str().unwrap_or_default()).join(": ")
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
        assert_eq!([is_same_complaint(&first, &same), is_same_complaint(&first, &other)], [true, false]);
    }

    #[test]
    fn only_a_refusal_of_the_current_route_counts() {
        let reason = |(status, generation): (&str, i64)| {
            let conditions =
                json!([{"type": "Accepted", "status": status, "observedGeneration": generation}]);
            let route =
                json!({"metadata": {"generation": 2}, "status": {"parents": [{"conditions": conditions}]}});
            complaint(Kind::HttpRoute, &serde_json::from_value(route).unwrap()).map(|cause| cause.reason)
        };
        assert_eq!(
            [("False", 2), ("False", 1), ("Unknown", 2), ("True", 2)].map(reason),
            [Some(Reason::RouteRefused), Some(Reason::RouteUnanswered), Some(Reason::RouteUnanswered), None]
        );
    }
}
