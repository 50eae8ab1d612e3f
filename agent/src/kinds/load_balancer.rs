//! Reads `status.loadBalancer`, which has the same shape on a Service and on an Ingress.

use serde_json::Value;

/// Returns the IP address, or else the host name, of each load balancer.
pub fn addresses(object: &Value) -> Vec<String> {
    let entries = object["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    entries
        .filter_map(|entry| entry["ip"].as_str().or(entry["hostname"].as_str()))
        .map(str::to_owned)
        .collect()
}
