//! Takes fields out of a manifest one by one, so that whatever is left over is what could not be expressed.

use serde_json::{Map, Value, json};

/// What tools and the API server put on an object, and no user would declare.
const NOISE: [&str; 12] = [
    "kubectl.kubernetes.io/",
    "deployment.kubernetes.io/",
    "meta.helm.sh/",
    "flotilla.dev/",
    "app.kubernetes.io/managed-by",
    // What one cluster's controllers report about the load balancer or the autoscaler that they run there.
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "cloud.google.com/neg-status",
    "field.cattle.io/publicEndpoints",
    "ingress.kubernetes.io/backends",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/ip-allocated-from-pool",
];

/// Null if there is nothing at the path.
pub fn take(object: &mut Value, path: &str) -> Value {
    let (parent, key) = path.rsplit_once('/').unwrap_or(("", path));
    object
        .pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .and_then(|fields| fields.remove(key))
        .unwrap_or_default()
}

pub fn take_list(object: &mut Value, path: &str) -> Vec<Value> {
    if let Value::Array(items) = take(object, path) { items } else { Vec::new() }
}

/// The named fields of one object, as an object.
pub fn take_all(object: &mut Value, parent: &str, keys: &[&str]) -> Value {
    keys.iter()
        .map(|key| (*key, take(object, &format!("{parent}/{key}"))))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// Drops a field that only says what Kubernetes would anyway.
pub fn drop_default(object: &mut Value, path: &str, default: Value) {
    if object.pointer(path) == Some(&default) {
        take(object, path);
    }
}

/// The labels or annotations under `metadata`, or null for none.
pub fn take_marks(object: &mut Value, path: &str) -> Value {
    let Value::Object(mut marks) = take(object, path) else { return Value::Null };
    marks.retain(|key, _| !NOISE.iter().any(|noise| key.starts_with(noise)));
    marks.values_mut().for_each(escape);
    if marks.is_empty() { Value::Null } else { Value::Object(marks) }
}

/// Keeps text from being read as a cluster variable.
pub fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = flotilla_planner::escape(text),
        Value::Array(items) => items.iter_mut().for_each(escape),
        _ => {}
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn title(object: &Value) -> String {
    format!(
        "{} {}",
        object["kind"].as_str().unwrap_or_default(),
        object["metadata"]["name"].as_str().unwrap_or_default()
    )
}

pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector
        .as_object()
        .is_some_and(|wanted| !wanted.is_empty() && wanted.iter().all(|(key, value)| labels[key] == *value))
}

/// The paths of the fields that were not taken.
pub fn left_over(object: &Value) -> Vec<String> {
    fn walk(fields: &Map<String, Value>, path: &str, found: &mut Vec<String>) {
        for (key, field) in fields {
            match field {
                Value::Object(inner) => walk(inner, &format!("{path}{key}."), found),
                _ => found.push(format!("{path}{key}")),
            }
        }
    }
    let mut rest = object.clone();
    let marks = take_all(&mut rest, "/metadata", &["annotations", "labels"]);
    take_all(&mut rest, "", &["apiVersion", "kind", "metadata", "status"]);
    let (mut found, mut marks) = (Vec::new(), json!({"metadata": marks}));
    for mark in ["annotation", "label"] {
        let left = take_marks(&mut marks, &format!("/metadata/{mark}s"));
        found.extend(left.as_object().into_iter().flatten().map(|(key, _)| format!("the {mark} {key}")));
    }
    rest.as_object().into_iter().for_each(|fields| walk(fields, "", &mut found));
    found
}
