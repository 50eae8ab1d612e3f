//! What is special about a PersistentVolumeClaim, most of whose spec cannot change.

use flotilla_proto::{AgentReason, Cause, Phase, quantity};
use kube::api::DynamicObject;
use serde_json::Value;

use super::{kept_fields::KeptFields, workload::PhaseWithCause};
use crate::compare::changed_spec_fields;

const IMMUTABLE_FIELDS: [&str; 7] = [
    "accessModes",
    "dataSource",
    "dataSourceRef",
    "selector",
    "storageClassName",
    "volumeMode",
    "volumeName",
];

/// A Pending claim counts as ready, because it may wait for its first pod. If a pod waits for it, that pod says so.
pub fn unreadiness(claim: &DynamicObject) -> Option<PhaseWithCause> {
    (claim.data["status"]["phase"] == "Lost").then(|| {
        let cause = Cause::new(AgentReason::ObjectFailed, "it has lost its PersistentVolume");
        PhaseWithCause::new(Phase::Failed, cause)
    })
}

pub fn immutable_changes(live: &Value, desired: &Value) -> Vec<String> {
    let mut fields = changed_spec_fields(live, desired, &IMMUTABLE_FIELDS);
    let size = |claim: &Value| {
        let storage = &claim["spec"]["resources"]["requests"]["storage"];
        quantity::from_json(storage)
    };
    // Only a bound claim can be resized, and it can only grow.
    if let Some((current, wanted)) = size(live).zip(size(desired))
        && (wanted < current || (wanted > current && live["status"]["phase"] != "Bound"))
    {
        fields.push("spec.resources.requests.storage".into());
    }
    fields
}

/// Keeps the fields that cannot change, so that an apply which leaves one out does not try to remove it.
pub fn fields_to_keep(spec: &Value, _services: &[Value]) -> KeptFields {
    let fields = IMMUTABLE_FIELDS.iter().filter_map(|&key| Some((key.to_owned(), spec.get(key)?.clone())));
    KeptFields { spec: Some(fields.collect()), ..KeptFields::default() }
}

pub fn restore_kept_fields(kept: &KeptFields, desired: &mut Value) {
    let Some(spec) = desired.get_mut("spec").and_then(Value::as_object_mut) else { return };
    for (key, value) in kept.spec.iter().flatten() {
        spec.entry(key).or_insert_with(|| value.clone());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bound_claim_may_grow_but_not_shrink_or_change_its_class() {
        let spec = |class: &str, size: &str| json!({"storageClassName": class, "resources": {"requests": {"storage": size}}});
        let live = json!({"spec": spec("fast", "2Gi"), "status": {"phase": "Bound"}});
        let changes = |class, size| immutable_changes(&live, &json!({"spec": spec(class, size)}));
        assert!(changes("fast", "2048Mi").is_empty() && changes("fast", "3Gi").is_empty());
        assert_eq!(changes("slow", "1Gi"), ["spec.storageClassName", "spec.resources.requests.storage"]);
    }
}
