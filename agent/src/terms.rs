//! What the member's own state changes about a child: an autoscaler's count, and what an adopted object keeps.

use serde_json::{Map, Value, json};

use crate::child::Kind;

/// On an adopted object: as JSON, what it keeps of its former self.
pub const KEPT_ANNOTATION: &str = "flotilla.dev/kept";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// An autoscaler owns the replica count.
    pub autoscaled: bool,
    pub kept: Option<String>,
}

impl Terms {
    pub fn adjust(&self, object: &mut Value) {
        if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| self.autoscaled)
        {
            spec.remove("replicas");
        }
        let Some(Ok(kept)) = self.kept.as_deref().map(serde_json::from_str::<Map<String, Value>>) else {
            return;
        };
        object["metadata"]["annotations"][KEPT_ANNOTATION] = json!(self.kept);
        if let Some((own, selector)) = object.pointer_mut("/spec/selector").zip(kept.get("selector")) {
            own.clone_from(selector);
        }
        let labels = object.pointer_mut("/spec/template/metadata/labels").and_then(Value::as_object_mut);
        if let Some((own, labels)) = labels.zip(kept.get("podLabels").and_then(Value::as_object)) {
            // The app may change a label that it declares itself, unless the selector rests on it.
            let selector = kept.get("selector").unwrap_or(&Value::Null);
            for (key, value) in labels {
                if !own.contains_key(key) || mentions(selector, key) || key.starts_with("app.kubernetes.io/")
                {
                    own.insert(key.clone(), value.clone());
                }
            }
        }
        let has_node_ports = object["spec"]["type"] != "ClusterIP";
        let ports = object.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
        for port in ports.into_iter().flatten().filter_map(Value::as_object_mut) {
            let number = port.get("port").map(Value::to_string).unwrap_or_default();
            let Some(former) = kept.get("ports").and_then(|ports| ports.get(number)) else { continue };
            if has_node_ports && former["nodePort"].is_u64() {
                port.entry("nodePort").or_insert(former["nodePort"].clone());
            }
            port.extend(former.get("targetPort").map(|target| ("targetPort".into(), target.clone())));
        }
    }
}

fn mentions(selector: &Value, key: &str) -> bool {
    selector["matchLabels"].get(key).is_some()
        || selector["matchExpressions"].as_array().into_iter().flatten().any(|term| term["key"] == key)
}

/// A Deployment keeps its selector, which cannot change, and the pod labels that it or any Service selects by. A
/// Service keeps its node ports, and its selector and target ports until the pods are ours.
pub fn to_keep(kind: Kind, spec: &Value, services: &[Value]) -> String {
    let kept = match kind {
        Kind::Deployment => {
            let labels = spec["template"]["metadata"]["labels"].as_object().cloned().unwrap_or_default();
            let selectors = services.iter().filter_map(|service| service["spec"]["selector"].as_object());
            let selecting: Vec<_> = selectors
                .filter(|selector| selector.iter().all(|(key, value)| labels.get(key) == Some(value)))
                .collect();
            let is_selected_by = |key: &str| {
                mentions(&spec["selector"], key)
                    || selecting.iter().any(|selector| selector.contains_key(key))
            };
            json!({"selector": spec["selector"], "podLabels": labels.into_iter().filter(|(key, _)| is_selected_by(key)).collect::<Value>()})
        }
        Kind::Service => {
            let ports = spec["ports"].as_array().into_iter().flatten();
            let mut kept = json!({"ports": ports.map(|port| (port["port"].to_string(), port.clone())).collect::<Value>()});
            if spec["selector"].is_object() {
                kept["selector"] = spec["selector"].clone();
            }
            kept
        }
        _ => json!({}),
    };
    kept.to_string()
}
