//! Predicts what `kubectl apply` or a GitOps tool would store: the manifest's fields, plus those fields of the live
//! object that no previous manifest declared.

use serde_json::{Map, Value, json};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Returns the live object with the manifest's spec, labels and annotations applied to it.
pub fn apply_manifest(live: &Value, manifest: &Value) -> Value {
    let declarations = previous_declarations(&live["metadata"]);
    let mut applied = live.clone();
    for (parent_path, key) in [("", "spec"), ("/metadata", "labels"), ("/metadata", "annotations")] {
        let subtree =
            |tree: &Value| parent_path.split('/').skip(1).chain([key]).try_fold(tree, field).cloned();
        let merged = merge(
            &subtree(live).unwrap_or_default(),
            &subtree(manifest).unwrap_or(json!({})),
            &declarations.iter().filter_map(subtree).collect::<Vec<_>>(),
        );
        if let Some(Value::Object(parent)) = applied.pointer_mut(parent_path) {
            parent.insert(key.into(), merged);
        }
    }
    // The hub writes a MemberCluster's identity, and no manifest may remove it.
    if let Some(identity) = live["spec"].get("identity") {
        applied["spec"]["identity"] = identity.clone();
    }
    applied
}

/// Returns one tree of field names for each previous apply. A client-side apply leaves its manifest in an annotation,
/// and a server-side apply leaves an entry in `managedFields`.
fn previous_declarations(metadata: &Value) -> Vec<Value> {
    let client_side =
        metadata["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let managers = metadata["managedFields"].as_array().into_iter().flatten();
    let server_side =
        managers.filter(|entry| entry["operation"] == "Apply").map(|entry| entry["fieldsV1"].clone());
    client_side.into_iter().chain(server_side).collect()
}

/// Returns a field of an object or of a `managedFields` tree, where each name has the prefix `f:`.
fn field<'a>(tree: &'a Value, name: &str) -> Option<&'a Value> {
    tree.get(name).or_else(|| tree.get(format!("f:{name}")))
}

fn merge(live: &Value, manifest: &Value, declarations: &[Value]) -> Value {
    let (Value::Object(live), Value::Object(manifest)) = (live, manifest) else { return manifest.clone() };
    let declarations_of =
        |name: &str| declarations.iter().filter_map(|tree| field(tree, name)).cloned().collect::<Vec<_>>();

    // A label selector is atomic: its manager lists none of its fields, and an apply replaces all of them.
    let is_atomic_selector =
        declarations.contains(&json!({})) && manifest.keys().any(|key| key.starts_with("match"));
    let mut merged = Map::new();
    if !is_atomic_selector {
        merged = live.clone();
        merged.retain(|name, _| declarations_of(name).is_empty());
    }
    for (name, value) in manifest {
        let live_value = live.get(name).unwrap_or(&Value::Null);
        merged.insert(name.clone(), merge(live_value, value, &declarations_of(name)));
    }
    Value::Object(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_removed_only_if_a_previous_manifest_declared_it() {
        let previous_manifest = json!({"spec": {"image": "a", "config": {"OLD": "1"}}});
        let managed_fields = json!({"f:spec": {"f:image": {}, "f:config": {"f:OLD": {}}}});
        let manifest = json!({"spec": {"image": "b", "config": {"NEW": "2"}}});
        let without_old = json!({"image": "b", "config": {"NEW": "2"}, "replicas": 5});
        let with_old = json!({"image": "b", "config": {"OLD": "1", "NEW": "2"}, "replicas": 5});
        for (metadata, expected) in [
            (json!({"annotations": {LAST_APPLIED: previous_manifest.to_string()}}), &without_old),
            (json!({"managedFields": [{"operation": "Apply", "fieldsV1": managed_fields}]}), &without_old),
            (json!({}), &with_old),
        ] {
            let live =
                json!({"metadata": metadata, "spec": {"image": "a", "config": {"OLD": "1"}, "replicas": 5}});
            assert_eq!(&apply_manifest(&live, &manifest)["spec"], expected);
        }
    }
}
