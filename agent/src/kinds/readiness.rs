//! Reads whether an object of any kind is ready, from the conventions for `status` that kstatus describes.

use flotilla_proto::{AgentReason, Cause, Phase};
use kube::api::DynamicObject;

use super::{condition::ObjectCondition, workload::PhaseWithCause};

/// Returns why an object is not ready. One whose status follows none of the conventions is ready.
pub fn by_convention(object: &DynamicObject) -> Option<PhaseWithCause> {
    let conditions = ObjectCondition::list(&object.data["status"]);
    stale_or_stalled(object, &conditions).or_else(|| {
        let reconciling = conditions.iter().find(|condition| condition.is_true("Reconciling"));
        match reconciling {
            Some(condition) => Some(not_ready(describe(condition))),
            None => unmet(object, conditions.iter().find(|condition| condition.type_ == "Ready")?),
        }
    })
}

/// Returns why an object is not ready, if that takes one condition to be True.
pub fn by_condition(object: &DynamicObject, condition_type: &str) -> Option<PhaseWithCause> {
    let conditions = ObjectCondition::list(&object.data["status"]);
    stale_or_stalled(object, &conditions).or_else(|| {
        match conditions.iter().find(|condition| condition.type_ == condition_type) {
            Some(condition) => unmet(object, condition),
            None => Some(not_ready(format!("waiting for the condition {condition_type}"))),
        }
    })
}

fn stale_or_stalled(object: &DynamicObject, conditions: &[ObjectCondition]) -> Option<PhaseWithCause> {
    if is_stale(object, object.data["status"]["observedGeneration"].as_i64()) {
        return Some(waiting_for_controller());
    }
    let stalled = conditions
        .iter()
        .find(|condition| condition.is_true("Stalled") && !is_stale(object, condition.observed_generation))?;
    Some(PhaseWithCause::new(Phase::Failed, Cause::new(AgentReason::ObjectFailed, describe(stalled))))
}

fn unmet(object: &DynamicObject, condition: &ObjectCondition) -> Option<PhaseWithCause> {
    if is_stale(object, condition.observed_generation) {
        return Some(waiting_for_controller());
    }
    (condition.status != "True").then(|| not_ready(describe(condition)))
}

fn is_stale(object: &DynamicObject, observed_generation: Option<i64>) -> bool {
    observed_generation.zip(object.metadata.generation).is_some_and(|(observed, current)| observed < current)
}

fn describe(condition: &ObjectCondition) -> String {
    let summary = format!("{} is {}", condition.type_, condition.status);
    let parts = [&summary, &condition.reason, &condition.message].map(String::as_str);
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn waiting_for_controller() -> PhaseWithCause {
    not_ready("waiting for its controller to see the change".into())
}

fn not_ready(message: String) -> PhaseWithCause {
    PhaseWithCause::working(AgentReason::ObjectNotReady, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(status: Value) -> DynamicObject {
        serde_json::from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap()
    }

    fn with_condition(type_: &str, status: &str, generation: i64) -> DynamicObject {
        object(json!({"conditions": [{"type": type_, "status": status, "observedGeneration": generation}]}))
    }

    fn phase(unreadiness: Option<PhaseWithCause>) -> Phase {
        unreadiness.map_or(Phase::Done, |unready| unready.phase)
    }

    #[test]
    fn an_object_is_ready_unless_its_status_says_otherwise() {
        for (object, expected) in [
            (object(Value::Null), Phase::Done),
            (object(json!("text")), Phase::Done),
            (object(json!({"observedGeneration": 1})), Phase::Working),
            (with_condition("Ready", "True", 2), Phase::Done),
            (with_condition("Ready", "True", 1), Phase::Working),
            (with_condition("Ready", "Unknown", 2), Phase::Working),
            (with_condition("Reconciling", "True", 2), Phase::Working),
            (with_condition("Stalled", "True", 2), Phase::Failed),
            (with_condition("Other", "False", 2), Phase::Done),
        ] {
            assert_eq!(phase(by_convention(&object)), expected, "{}", object.data);
        }
    }

    #[test]
    fn a_named_condition_must_be_present_current_and_true() {
        let phase_of = |object: DynamicObject| phase(by_condition(&object, "Synced"));
        assert_eq!(phase_of(with_condition("Synced", "True", 2)), Phase::Done);
        assert_eq!(phase_of(with_condition("Synced", "True", 1)), Phase::Working);
        assert_eq!(phase_of(with_condition("Ready", "True", 2)), Phase::Working);
    }
}
