//! Finds the changes to a ConfigMap or a Secret that the API server refuses as an update.

use serde_json::Value;

/// Returns whether someone has set `immutable` on the live object. That cannot be unset.
pub fn has_become_immutable(live: &Value, desired: &Value) -> bool {
    live["immutable"] == true && desired["immutable"] != true
}

/// Returns whether the two Secrets have different types. A Secret's type cannot change.
pub fn secret_type_differs(live: &Value, desired: &Value) -> bool {
    live["type"].as_str().unwrap_or("Opaque") != desired["type"].as_str().unwrap_or("Opaque")
}
