//! Reads and removes the fields of a raw manifest. Paths are JSON pointers, such as `/spec/replicas`.

use serde_json::{Map, Value};

/// Prefixes of the labels and annotations that tools and controllers add, and that no user would declare.
const GENERATED_KEY_PREFIXES: [&str; 12] = [
    "kubectl.kubernetes.io/",
    "deployment.kubernetes.io/",
    "meta.helm.sh/",
    "flotilla.dev/",
    "app.kubernetes.io/managed-by",
    // With these, one cluster's controllers report on the load balancer or the autoscaler that they run there.
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "cloud.google.com/neg-status",
    "field.cattle.io/publicEndpoints",
    "ingress.kubernetes.io/backends",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/ip-allocated-from-pool",
];

/// Removes and returns the field at `path`, or returns null if there is none.
pub fn take(object: &mut Value, path: &str) -> Value {
    let (parent_path, key) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = object.pointer_mut(parent_path).and_then(Value::as_object_mut);
    parent.and_then(|fields| fields.remove(key)).unwrap_or_default()
}

/// Removes the field at `path`, and returns its items if it is a list.
pub fn take_list(object: &mut Value, path: &str) -> Vec<Value> {
    if let Value::Array(items) = take(object, path) { items } else { Vec::new() }
}

/// Removes the given keys from the object at `parent_path`, and returns an object with those that were set.
pub fn take_fields(object: &mut Value, parent_path: &str, keys: &[&str]) -> Value {
    keys.iter()
        .map(|key| (*key, take(object, &format!("{parent_path}/{key}"))))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// Removes the labels or annotations at `path`, and returns those that a user declared, or null if there are none.
pub fn take_metadata_map(object: &mut Value, path: &str) -> Value {
    let Value::Object(mut entries) = take(object, path) else { return Value::Null };
    entries.retain(|key, _| !GENERATED_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    entries.values_mut().for_each(escape_variables);
    if entries.is_empty() { Value::Null } else { Value::Object(entries) }
}

/// Removes the field at `path` if it has the value that Kubernetes would give it anyway.
pub fn drop_if_default(object: &mut Value, path: &str, default: Value) {
    if object.pointer(path) == Some(&default) {
        take(object, path);
    }
}

/// Escapes a string, or each string in a list, so that the hub does not substitute cluster variables in it.
pub fn escape_variables(value: &mut Value) {
    match value {
        Value::String(text) => *text = flotilla_planner::escape_variables(text),
        Value::Array(items) => items.iter_mut().for_each(escape_variables),
        _ => {}
    }
}

/// Returns the items of a list, or none if the value is not a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn list_or_null(items: Vec<Value>) -> Value {
    if items.is_empty() { Value::Null } else { Value::Array(items) }
}

/// Formats an object's kind and name, as in `Deployment shop`.
pub fn kind_and_name(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap_or_default();
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    format!("{kind} {name}")
}

/// Returns whether `labels` has every label in `selector`. An empty selector matches nothing.
pub fn selector_matches(selector: &Value, labels: &Value) -> bool {
    let Some(required) = selector.as_object() else { return false };
    !required.is_empty() && required.iter().all(|(key, value)| labels[key] == *value)
}

/// Describes each field that is still in the object, other than its type, its identity and its status.
pub fn remaining_fields(object: &Value) -> Vec<String> {
    let mut object = object.clone();
    let mut remaining = Vec::new();
    for noun in ["annotation", "label"] {
        let entries = take_metadata_map(&mut object, &format!("/metadata/{noun}s"));
        remaining
            .extend(entries.as_object().into_iter().flatten().map(|(key, _)| format!("the {noun} {key}")));
    }
    take_fields(&mut object, "", &["apiVersion", "kind", "metadata", "status"]);
    if let Some(fields) = object.as_object() {
        collect_leaf_paths(fields, "", &mut remaining);
    }
    remaining
}

fn collect_leaf_paths(fields: &Map<String, Value>, prefix: &str, paths: &mut Vec<String>) {
    for (key, field) in fields {
        match field {
            Value::Object(nested_fields) => {
                collect_leaf_paths(nested_fields, &format!("{prefix}{key}."), paths)
            }
            _ => paths.push(format!("{prefix}{key}")),
        }
    }
}
