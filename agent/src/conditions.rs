//! Reads what the controllers of an app's route and autoscaler hold against them.

use flotilla_proto::{Cause, Reason};
use kube::api::DynamicObject;
use serde_json::Value;

use crate::{child::Kind, diagnosis::items};

/// `None` while all is well, and while no controller has answered the current spec.
pub fn complaint(kind: Kind, object: &DynamicObject) -> Option<Cause> {
    let status = &object.data["status"];
    match kind {
        Kind::HttpRoute => items(&status["parents"]).find_map(|parent| {
            let is_current = |condition: &&Value| {
                condition["observedGeneration"]
                    .as_i64()
                    .is_none_or(|seen| Some(seen) >= object.metadata.generation)
            };
            let refusal = false_conditions(parent, ["Accepted", "ResolvedRefs"]).find(is_current)?;
            let gateway = parent["parentRef"]["name"].as_str().unwrap_or_default();
            Some(Cause::new(
                Reason::RouteRefused,
                format!("the gateway {gateway} refuses the HTTPRoute: {}", describe(refusal)),
            ))
        }),
        Kind::Autoscaler => {
            // An autoscaler turns itself off at zero replicas, which is no fault.
            let fault = false_conditions(status, ["AbleToScale", "ScalingActive"])
                .find(|condition| condition["reason"] != "ScalingDisabled")?;
            Some(Cause::new(Reason::CannotScale, format!("the autoscaler cannot scale: {}", describe(fault))))
        }
        _ => None,
    }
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
    fn only_a_refusal_of_the_current_route_counts() {
        let is_refused = |(status, generation): (&str, i64)| {
            let conditions =
                json!([{"type": "Accepted", "status": status, "observedGeneration": generation}]);
            let route =
                json!({"metadata": {"generation": 2}, "status": {"parents": [{"conditions": conditions}]}});
            complaint(Kind::HttpRoute, &serde_json::from_value(route).unwrap()).is_some()
        };
        assert_eq!(
            [("False", 2), ("False", 1), ("Unknown", 2), ("True", 2)].map(is_refused),
            [true, false, false, false]
        );
    }
}
