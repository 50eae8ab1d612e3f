//! What is special about a Service: its node ports, its cluster IP, and what it keeps when it is adopted.

use serde_json::Value;

use super::kept_fields::KeptFields;

fn ports(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["ports"].as_array().into_iter().flatten()
}

pub fn node_ports(service: &Value) -> Vec<u64> {
    ports(&service["spec"]).filter_map(|port| port["nodePort"].as_u64()).collect()
}

/// Fails if the Service is still headless though it should not be. The API server keeps a cluster IP that an apply
/// leaves out, even the value `None`.
pub fn check_cluster_ip(applied: &Value, desired: &Value) -> Result<(), &'static str> {
    if applied["spec"]["clusterIP"] == "None" && desired["spec"]["clusterIP"].is_null() {
        return Err(
            "spec.clusterIP: a headless Service cannot get one; rename it, or delete it on the member",
        );
    }
    Ok(())
}

/// Keeps the selector and the ports, so that an adopted Service goes on serving the pods that were there.
pub fn fields_to_keep(spec: &Value, _services: &[Value]) -> KeptFields {
    KeptFields {
        selector: spec.get("selector").filter(|selector| selector.is_object()).cloned(),
        ports: Some(ports(spec).map(|port| (port["port"].to_string(), port.clone())).collect()),
        ..KeptFields::default()
    }
}

/// Restores the selector, and the target port and node port of each port that the Service had. A change to the type
/// `ClusterIP` clears the node ports.
pub fn restore_kept_fields(kept: &KeptFields, desired: &mut Value) {
    kept.restore_selector(desired);
    let Some(kept_ports) = &kept.ports else { return };
    let allows_node_ports = desired["spec"]["type"] != "ClusterIP";
    let desired_ports = desired.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
    for port in desired_ports.into_iter().flatten().filter_map(Value::as_object_mut) {
        let number = port.get("port").map(Value::to_string).unwrap_or_default();
        let Some(kept_port) = kept_ports.get(&number) else { continue };
        if allows_node_ports && kept_port["nodePort"].is_u64() {
            port.entry("nodePort").or_insert(kept_port["nodePort"].clone());
        }
        if let Some(target_port) = kept_port.get("targetPort") {
            port.insert("targetPort".into(), target_port.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_adopted_service_keeps_its_ports_but_a_cluster_ip_service_has_no_node_port() {
        let former =
            json!({"selector": {"app": "old"}, "ports": [{"port": 80, "targetPort": 81, "nodePort": 30080}]});
        let annotation = fields_to_keep(&former, &[]).to_annotation();
        assert_eq!(
            annotation,
            r#"{"ports":{"80":{"nodePort":30080,"port":80,"targetPort":81}},"selector":{"app":"old"}}"#
        );
        let restored_as = |type_: &str| {
            let mut desired = json!({"spec": {"type": type_, "selector": {}, "ports": [{"port": 80, "targetPort": "http"}]}});
            restore_kept_fields(&KeptFields::from_annotation(&annotation).unwrap(), &mut desired);
            desired["spec"].take()
        };
        assert_eq!(restored_as("NodePort")["selector"], former["selector"]);
        assert_eq!(restored_as("NodePort")["ports"], former["ports"]);
        assert_eq!(restored_as("ClusterIP")["ports"], json!([{"port": 80, "targetPort": 81}]));
    }
}
