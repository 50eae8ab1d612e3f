//! Finds the ConfigMaps and Secrets that an object refers to.
//!
//! Any string in a spec counts as a name. That covers volume types and fields of later Kubernetes releases, and the
//! copies' generated names are too unusual to be met by chance.

use std::collections::BTreeSet;

use serde_json::Value;

/// Every name that the object's spec may refer to.
pub fn all(object: &Value) -> BTreeSet<&str> {
    strings(&object["spec"], |_| true)
}

/// The same, without the references that a pod can start without.
pub fn required(object: &Value) -> BTreeSet<&str> {
    strings(&object["spec"], |part| part["optional"] != true)
}

fn strings(root: &Value, counts: fn(&Value) -> bool) -> BTreeSet<&str> {
    let (mut found, mut parts) = (BTreeSet::new(), vec![root]);
    while let Some(part) = parts.pop() {
        match part {
            Value::String(text) => _ = found.insert(text.as_str()),
            Value::Array(items) => parts.extend(items),
            Value::Object(fields) if counts(part) => parts.extend(fields.values()),
            _ => {}
        }
    }
    found
}
