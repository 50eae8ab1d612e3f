//! Converts a Service into a WebApp's `service`, or into an entry of its `extraServices`.

use serde_json::{Value, json};

use super::{
    fields::{drop_if_default, take, take_fields, take_metadata_map},
    notes::ImportNotes,
    portable,
};

/// The fields of a Service's spec that a WebApp has under the same name.
const SERVICE_FIELDS: [&str; 7] = [
    "type",
    "ports",
    "externalTrafficPolicy",
    "sessionAffinity",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
];

/// Converts a Service. `is_shared` says that it selects the pods of several Deployments, in which case it keeps its
/// selector. Otherwise Flotilla sets one that selects this app.
pub fn convert_service(mut service: Value, is_shared: bool, notes: &mut ImportNotes) -> Value {
    let selector = take(&mut service, "/spec/selector");
    let is_headless = service["spec"]["clusterIP"] == "None";
    let allocation_notes = portable::remove_allocations(&mut service);
    notes.add_about(&service, allocation_notes);
    if is_headless {
        take_fields(&mut service, "/spec", &["clusterIP", "clusterIPs", "ipFamilies"]);
    }
    drop_if_default(&mut service, "/spec/ipFamilyPolicy", json!("SingleStack"));
    drop_if_default(&mut service, "/spec/internalTrafficPolicy", json!("Cluster"));
    drop_if_default(&mut service, "/spec/allocateLoadBalancerNodePorts", json!(true));
    drop_if_default(&mut service, "/spec/sessionAffinity", json!("None"));

    let mut converted = take_fields(&mut service, "/spec", &SERVICE_FIELDS);
    for port in converted.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        // This is Kubernetes' default for a Service's port.
        if port["targetPort"].is_null() {
            port["targetPort"] = port["port"].clone();
        }
    }
    converted["name"] = service["metadata"]["name"].clone();
    if is_headless {
        converted["headless"] = json!(true);
    }
    if is_shared {
        converted["selector"] = selector;
    }
    converted["labels"] = take_metadata_map(&mut service, "/metadata/labels");
    converted["annotations"] = take_metadata_map(&mut service, "/metadata/annotations");
    notes.add_remaining_fields(&service);
    converted
}
