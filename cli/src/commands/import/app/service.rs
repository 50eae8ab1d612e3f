//! Converts a Service into a WebApp's `service`, or into an entry of its `extraServices`.

use flotilla_crds::without_nulls;
use serde_json::{Value, json};

use super::labels::CommonLabels;
use crate::commands::import::fields::{copy_fields, items, or_null};

const MAX_PORTS: usize = 64;

/// The fields of a Service's spec that a WebApp has under the same name.
const SERVICE_FIELDS: [&str; 6] = [
    "type",
    "externalTrafficPolicy",
    "sessionAffinity",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
];

pub fn is_convertible(service: &Value) -> bool {
    let port_count = items(&service["spec"]["ports"]).count();
    service["spec"]["type"] != "ExternalName"
        && port_count <= MAX_PORTS
        && (port_count > 0 || is_headless(service))
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

/// Converts a Service. `is_shared` says that it selects other pods too, in which case it keeps its selector. Otherwise
/// Flotilla sets one that selects this app.
pub fn convert_service(service: &Value, app_ports: &Value, is_shared: bool, labels: &CommonLabels) -> Value {
    let spec = &service["spec"];
    let mut converted = copy_fields(spec, &SERVICE_FIELDS);
    converted["name"] = service["metadata"]["name"].clone();
    converted["headless"] = json!(is_headless(service).then_some(true));
    converted["selector"] = json!(is_shared.then(|| &spec["selector"]));
    converted["labels"] = labels.own(&service["metadata"]["labels"]);
    converted["annotations"] = or_null(service["metadata"]["annotations"].clone());

    let ports: Vec<_> = items(&spec["ports"]).map(|port| convert_port(port, app_ports)).collect();
    let exposed = |port: &Value| {
        without_nulls(
            json!({"name": port["name"], "port": port["containerPort"], "protocol": port["protocol"]}),
        )
    };
    let exposes_app_ports = ports.iter().all(|port| port["name"].is_string())
        && ports.iter().cloned().eq(items(app_ports).map(exposed));
    if !exposes_app_ports {
        converted["ports"] = ports.into();
    }
    without_nulls(converted)
}

fn convert_port(port: &Value, app_ports: &Value) -> Value {
    let mut converted = copy_fields(port, &["name", "port", "nodePort", "protocol", "appProtocol"]);
    // Kubernetes targets the same number by default. A WebApp targets its port of the same name, if it has one.
    let target = port.get("targetPort").unwrap_or(&port["port"]);
    let has_namesake =
        port["name"].is_string() && items(app_ports).any(|app_port| app_port["name"] == port["name"]);
    if *target != port[if has_namesake { "name" } else { "port" }] {
        converted["targetPort"] = target.clone();
    }
    converted
}
