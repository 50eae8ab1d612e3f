//! Removes what would keep an imported app from being applied to another cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::env;
use crate::commands::import::fields::{items, take, take_fields, take_list};

/// Leaves one entry for each key in the keyed lists of a pod spec, as server-side apply requires. Returns a note for
/// each change that could matter.
pub fn remove_duplicate_keys(pod: &mut Value) -> Vec<String> {
    let mut notes = Vec::new();
    for field in ["initContainers", "containers"] {
        for container in list_mut(pod, field).into_iter().flatten() {
            for note in remove_container_duplicates(container) {
                notes.push(format!("in the container {}, {note}", container["name"]));
            }
        }
    }
    take_duplicates(list_mut(pod, "imagePullSecrets"), |secret| secret["name"].to_string());
    merge_host_aliases(pod);
    notes
}

fn remove_container_duplicates(container: &mut Value) -> Vec<String> {
    let mut notes = list_mut(container, "env").map(env::remove_duplicates).unwrap_or_default();
    let port_key = |port: &Value| format!("{}/{}", port["containerPort"], protocol(port));
    for port in take_duplicates(list_mut(container, "ports"), port_key) {
        notes.push(format!("the port {} is listed twice, so {port} is left out", port_key(&port)));
    }
    notes
}

/// Merges the host aliases that have the same IP address into the first of them.
fn merge_host_aliases(pod: &mut Value) {
    for mut duplicate in take_duplicates(list_mut(pod, "hostAliases"), |alias| alias["ip"].to_string()) {
        let mut aliases = list_mut(pod, "hostAliases").into_iter().flatten();
        if let Some(first) = aliases.find(|alias| alias.is_object() && alias["ip"] == duplicate["ip"]) {
            let hostnames =
                [take_list(first, "/hostnames"), take_list(&mut duplicate, "/hostnames")].concat();
            first["hostnames"] = json!(hostnames);
        }
    }
}

/// Removes the addresses and node ports that a cluster allocated to a Service. Returns a note for each node port.
pub fn remove_allocations(service: &mut Value) -> Vec<String> {
    let metadata = service["metadata"].clone();
    if service["spec"]["clusterIP"] != "None" {
        take(service, "/spec/clusterIP");
    }
    take_fields(service, "/spec", &["clusterIPs", "ipFamilies", "healthCheckNodePort"]);
    let mut notes = Vec::new();
    for port in service.get_mut("spec").and_then(|spec| list_mut(spec, "ports")).into_iter().flatten() {
        if !port["nodePort"].is_null() && !is_node_port_declared(&metadata, port) {
            let node_port = take(port, "/nodePort");
            notes.push(format!(
                "the node port {node_port} is left out, as nothing shows that it was asked for; each cluster will pick \
                 its own"
            ));
        }
    }
    notes
}

/// Returns whether a user chose the node port. One that the cluster allocated is in no applied manifest, and no field
/// manager owns it.
fn is_node_port_declared(metadata: &Value, port: &Value) -> bool {
    let last_applied = metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
    let last_applied: Value =
        last_applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let was_applied =
        items(&last_applied["spec"]["ports"]).any(|applied| applied["nodePort"] == port["nodePort"]);

    let port_key = format!("k:{}", json!({"port": port["port"], "protocol": protocol(port)}));
    let has_manager = items(&metadata["managedFields"])
        .any(|entry| entry["fieldsV1"]["f:spec"]["f:ports"][&port_key].get("f:nodePort").is_some());
    was_applied || has_manager
}

fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

fn list_mut<'a>(object: &'a mut Value, field: &str) -> Option<&'a mut Vec<Value>> {
    object.get_mut(field)?.as_array_mut()
}

/// Keeps the first item with each key, and removes and returns the others.
fn take_duplicates(list: Option<&mut Vec<Value>>, key_of: impl Fn(&Value) -> String) -> Vec<Value> {
    let Some(list) = list else { return Vec::new() };
    let mut seen_keys = BTreeSet::new();
    list.extract_if(.., |item| !seen_keys.insert(key_of(item))).collect()
}
