//! The audit policy of a local cluster. It logs every request of Flotilla's programs, and other clients' writes.

use serde_json::{Value, json};

pub(super) const WRITE_VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

pub(super) fn policy() -> Value {
    let writes = json!({"level": "Metadata", "verbs": WRITE_VERBS});
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata", "users": ["flotilla"]}, writes],
    })
}
