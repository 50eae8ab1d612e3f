//! Takes out what would keep an imported app from running on another cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    fields::{items, take, take_all, take_list},
    variables,
};

/// Makes each keyed list of a pod spec hold each key once, as server-side apply requires. It gives notes.
pub fn remove_repeats(pod: &mut Value) -> Vec<String> {
    let mut notes = Vec::new();
    for list in ["initContainers", "containers"] {
        for container in list_mut(pod, list).into_iter().flatten() {
            let mut own = list_mut(container, "env").map(variables::remove_repeats).unwrap_or_default();
            let port_key = |port: &Value| format!("{}/{}", port["containerPort"], protocol(port));
            for port in keep_first(list_mut(container, "ports"), port_key) {
                own.push(format!("the port {} is listed twice, so {port} is left out", port_key(&port)));
            }
            notes.extend(own.iter().map(|note| format!("in the container {}, {note}", container["name"])));
        }
    }
    keep_first(list_mut(pod, "imagePullSecrets"), |secret| secret["name"].to_string());
    for mut repeat in keep_first(list_mut(pod, "hostAliases"), |alias| alias["ip"].to_string()) {
        let mut aliases = list_mut(pod, "hostAliases").into_iter().flatten();
        if let Some(first) = aliases.find(|alias| alias["ip"] == repeat["ip"]) {
            first["hostnames"] =
                json!([take_list(first, "/hostnames"), take_list(&mut repeat, "/hostnames")].concat());
        }
    }
    notes
}

/// Removes the addresses and node ports that a cluster picked for a Service that was read from it. It gives notes.
pub fn remove_allocations(service: &mut Value) -> Vec<String> {
    if service["metadata"]["uid"].is_null() && service["metadata"]["resourceVersion"].is_null() {
        return Vec::new();
    }
    take_all(service, "/spec", &["clusterIP", "clusterIPs", "ipFamilies", "healthCheckNodePort"]);
    let metadata = service["metadata"].clone();
    let ports = service.get_mut("spec").and_then(|spec| list_mut(spec, "ports")).into_iter().flatten();
    ports
        .filter(|port| !port["nodePort"].is_null() && !was_asked_for(&metadata, port))
        .map(|port| {
            format!(
                "the node port {} is left out, as nothing shows that it was asked for; each cluster will pick its own",
                take(port, "/nodePort")
            )
        })
        .collect()
}

/// A node port that the cluster picked is in no applied manifest, and no field manager owns it.
fn was_asked_for(metadata: &Value, port: &Value) -> bool {
    let applied = metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
    let applied: Value = applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let key = format!("k:{}", json!({"port": port["port"], "protocol": protocol(port)}));
    items(&applied["spec"]["ports"]).any(|declared| declared["nodePort"] == port["nodePort"])
        || items(&metadata["managedFields"])
            .any(|entry| entry["fieldsV1"]["f:spec"]["f:ports"][&key].get("f:nodePort").is_some())
}

fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

fn list_mut<'a>(object: &'a mut Value, field: &str) -> Option<&'a mut Vec<Value>> {
    object.get_mut(field)?.as_array_mut()
}

/// Keeps the first item with each key, and gives the others.
fn keep_first(list: Option<&mut Vec<Value>>, key: impl Fn(&Value) -> String) -> Vec<Value> {
    let mut seen = BTreeSet::new();
    list.map(|list| list.extract_if(.., |item| !seen.insert(key(item))).collect()).unwrap_or_default()
}
