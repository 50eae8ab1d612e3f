//! Merges partial objects. It works on JSON, so that fields of later Kubernetes releases come through.

use serde_json::Value;

/// Maps merge, and all else is replaced.
pub(super) fn merge(into: &mut Value, change: Value) {
    merge_with(into, change, |_| None);
}

/// The same, but lists merge by the keys that Kubernetes gives them in a PodSpec.
pub(super) fn merge_pod(into: &mut Value, change: Value) {
    merge_with(into, change, |list| match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" | "resourceClaims"
        | "schedulingGates" => Some(&["name"]),
        "volumeMounts" => Some(&["mountPath"]),
        "volumeDevices" => Some(&["devicePath"]),
        "ports" => Some(&["containerPort", "protocol"]),
        "hostAliases" => Some(&["ip"]),
        "topologySpreadConstraints" => Some(&["topologyKey", "whenUnsatisfiable"]),
        _ => None,
    });
}

type Keys = fn(&str) -> Option<&'static [&'static str]>;

fn merge_with(into: &mut Value, change: Value, keys: Keys) {
    let (Value::Object(fields), Value::Object(_)) = (&mut *into, &change) else { return *into = change };
    let Value::Object(changes) = change else { return };
    for (name, change) in changes {
        match (keys(&name), fields.entry(&name).or_insert(Value::Null), change) {
            (Some(by), Value::Array(items), Value::Array(changes)) => {
                for change in changes {
                    match items
                        .iter_mut()
                        .find(|item| by.iter().all(|key| key_of(item, key) == key_of(&change, key)))
                    {
                        // A variable has a value or a source, never both.
                        Some(item) if name == "env" => *item = change,
                        // Nor has a volume two sources.
                        Some(item) if name == "volumes" && brings_new(item, &change, |_| true) => {
                            *item = change
                        }
                        Some(item) => merge_with(item, change, keys),
                        None => items.push(change),
                    }
                }
            }
            (_, field, change) if name.ends_with("Probe") && brings_new(field, &change, is_handler) => {
                field.as_object_mut().into_iter().for_each(|probe| probe.retain(|key, _| !is_handler(key)));
                merge_with(field, change, keys);
            }
            (_, field, change) => merge_with(field, change, keys),
        }
    }
}

fn key_of(item: &Value, key: &str) -> Value {
    match &item[key] {
        Value::Null if key == "protocol" => "TCP".into(),
        value => value.clone(),
    }
}

fn is_handler(key: &str) -> bool {
    ["exec", "grpc", "httpGet", "tcpSocket"].contains(&key)
}

fn brings_new(before: &Value, change: &Value, counts: fn(&str) -> bool) -> bool {
    change.as_object().into_iter().flatten().any(|(key, _)| counts(key) && before.get(key).is_none())
}
