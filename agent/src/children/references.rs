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
