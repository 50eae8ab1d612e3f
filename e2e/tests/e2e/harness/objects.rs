//! API paths, and functions that build and read Kubernetes objects as JSON.

use anyhow::{Context, Result};
use flotilla_e2e::cluster::Cluster;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

pub const HUB_NAMESPACE: &str = "flotilla-system";
pub const HUB_LEASE_PATH: &str =
    "/apis/coordination.k8s.io/v1/namespaces/flotilla-system/leases/flotilla-hub";
/// The Secret that holds the fleet's keys.
pub const HUB_SECRET_PATH: &str = "/api/v1/namespaces/flotilla-system/secrets/flotilla-hub";

pub fn web_apps_path(namespace: &str) -> String {
    format!("/apis/flotilla.dev/v1alpha1/namespaces/{namespace}/webapps")
}

/// Returns the API path of a MemberCluster.
pub fn member_path(name: &str) -> String {
    format!("/apis/flotilla.dev/v1alpha1/memberclusters/{name}")
}

/// Returns a WebApp manifest with exactly this spec.
pub fn web_app(name: &str, spec: impl Into<Value>) -> Value {
    let spec = spec.into();
    json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec})
}

/// Returns the elements of a JSON array, or none if the value is not an array.
pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Returns the status condition of this type, or null.
pub fn condition<'a>(status: &'a Value, condition_type: &str) -> &'a Value {
    let conditions = items(&status["conditions"]);
    conditions.iter().find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

/// Returns the field at a JSON pointer such as `/spec/replicas`, or null.
pub fn field(object: &Value, pointer: &str) -> Value {
    object.pointer(pointer).cloned().unwrap_or_default()
}

/// Parses the JSON that a Secret holds under `key`.
pub fn json_in_secret(cluster: &Cluster, secret_path: &str, key: &str) -> Result<Value> {
    let secret: Secret = serde_json::from_value(cluster.get(secret_path)?)?;
    let data = secret.data.unwrap_or_default();
    Ok(serde_json::from_slice(&data.get(key).context("the Secret has no such key")?.0)?)
}
