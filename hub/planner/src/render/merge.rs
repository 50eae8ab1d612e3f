//! Merges a partial object into another. This works on JSON, so that fields of later Kubernetes releases are kept.

use flotilla_crds::ChildPatch;
use serde_json::Value;

/// Merges maps key by key, and replaces everything else.
pub(super) fn merge(target: &mut Value, patch: Value) {
    merge_with_keys(target, patch, |_| None);
}

/// Works like `merge`, but also merges a PodSpec's lists by their keys, as a strategic merge patch does.
pub(super) fn merge_pod_spec(target: &mut Value, patch: Value) {
    merge_with_keys(target, patch, pod_list_keys);
}

/// Works like `merge_pod_spec`, on a whole object of any kind.
pub(super) fn merge_child(target: &mut Value, patch: Value) {
    merge_with_keys(target, patch, |list| match list {
        // A container's ports have the first key, and a Service's the second.
        "ports" => Some(&["containerPort", "port", "protocol"]),
        "secrets" => Some(&["name"]),
        _ => pod_list_keys(list),
    });
}

fn pod_list_keys(list: &str) -> Option<&'static [&'static str]> {
    match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" | "resourceClaims"
        | "schedulingGates" => Some(&["name"]),
        "volumeMounts" => Some(&["mountPath"]),
        "volumeDevices" => Some(&["devicePath"]),
        "ports" => Some(&["containerPort", "protocol"]),
        "hostAliases" => Some(&["ip"]),
        "topologySpreadConstraints" => Some(&["topologyKey", "whenUnsatisfiable"]),
        _ => None,
    }
}

/// Given a list's name, returns the fields that identify its items, or `None` if the list is replaced as a whole.
type ListKeys = fn(&str) -> Option<&'static [&'static str]>;

fn merge_with_keys(target: &mut Value, patch: Value, list_keys: ListKeys) {
    let (fields, patches) = match (target, patch) {
        (Value::Object(fields), Value::Object(patches)) => (fields, patches),
        (target, patch) => return *target = patch,
    };
    for (name, patch) in patches {
        match (list_keys(&name), fields.entry(&name).or_insert(Value::Null), patch) {
            // A custom kind may have a list of the same name whose items lack the keys. That list is replaced.
            (Some(keys), Value::Array(items), Value::Array(patches)) if !lacks_keys(items, keys) => {
                for patch in patches {
                    let is_same =
                        |item: &&mut Value| keys.iter().all(|key| key_of(item, key) == key_of(&patch, key));
                    match items.iter_mut().find(is_same) {
                        // A variable cannot have both `value` and `valueFrom`, and a volume cannot have two sources.
                        Some(item) if name == "env" => *item = patch,
                        Some(item) if name == "volumes" && adds_field(item, &patch, |_| true) => {
                            *item = patch
                        }
                        Some(item) => merge_with_keys(item, patch, list_keys),
                        None => items.push(patch),
                    }
                }
            }
            // A probe cannot have two handlers.
            (_, probe, patch) if name.ends_with("Probe") && adds_field(probe, &patch, is_probe_handler) => {
                probe
                    .as_object_mut()
                    .into_iter()
                    .for_each(|probe| probe.retain(|key, _| !is_probe_handler(key)));
                merge_with_keys(probe, patch, list_keys);
            }
            (_, field, patch) => merge_with_keys(field, patch, list_keys),
        }
    }
}

fn lacks_keys(items: &[Value], keys: &[&str]) -> bool {
    !items.is_empty() && items.iter().all(|item| keys.iter().all(|key| item.get(key).is_none()))
}

fn key_of(item: &Value, key: &str) -> Value {
    match &item[key] {
        Value::Null if key == "protocol" => "TCP".into(),
        value => value.clone(),
    }
}

fn is_probe_handler(key: &str) -> bool {
    ["exec", "grpc", "httpGet", "tcpSocket"].contains(&key)
}

/// Returns whether the patch has a relevant field that the target lacks.
fn adds_field(target: &Value, patch: &Value, is_relevant: fn(&str) -> bool) -> bool {
    let mut fields =
        patch.as_object().into_iter().flatten().filter(|(_, field)| !ChildPatch::is_deletion(field));
    fields.any(|(key, _)| is_relevant(key) && target.get(key).is_none())
}
