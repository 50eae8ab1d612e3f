//! Finds the ConfigMaps and Secrets that an object refers to.
//!
//! Any string in a spec counts as a name. That covers the volume types and fields of later Kubernetes releases. The
//! names that the hub generates for ConfigMaps and Secrets are too unusual to appear in a spec by chance.

use std::collections::BTreeSet;

use serde_json::Value;

/// Returns every name that the object's spec may refer to.
pub fn all(object: &Value) -> BTreeSet<&str> {
    strings_in(&object["spec"], |_| true)
}

/// Returns the names that the object's spec may refer to, without those that it marks as optional.
pub fn required(object: &Value) -> BTreeSet<&str> {
    strings_in(&object["spec"], |reference| reference["optional"] != true)
}

/// Returns only the names in fields that are for a ConfigMap or a Secret, such as `secretName` or `configMapRef.name`.
/// An object with a plain name, such as the app's, would otherwise count as in use for ever.
pub fn explicit(object: &Value) -> BTreeSet<&str> {
    let is_for_config =
        |key: &str| ["secret", "configmap"].iter().any(|word| key.to_lowercase().contains(word));
    let mut names = BTreeSet::new();
    let mut unvisited = vec![("", "", &object["spec"])];
    while let Some((parent_key, key, value)) = unvisited.pop() {
        match value {
            Value::String(text) if is_for_config(if key == "name" { parent_key } else { key }) => {
                names.insert(text.as_str());
            }
            Value::Array(items) => unvisited.extend(items.iter().map(|item| (parent_key, key, item))),
            Value::Object(fields) => {
                unvisited.extend(fields.iter().map(|(inner_key, field)| (key, inner_key.as_str(), field)));
            }
            _ => {}
        }
    }
    names
}

/// Collects the strings at any depth, but looks inside only the JSON objects that `should_visit` accepts.
fn strings_in(root: &Value, should_visit: fn(&Value) -> bool) -> BTreeSet<&str> {
    let mut strings = BTreeSet::new();
    let mut unvisited = vec![root];
    while let Some(value) = unvisited.pop() {
        match value {
            Value::String(text) => _ = strings.insert(text.as_str()),
            Value::Array(items) => unvisited.extend(items),
            Value::Object(fields) if should_visit(value) => unvisited.extend(fields.values()),
            _ => {}
        }
    }
    strings
}
