//! Finds the places where a spec refers to a Secret by name.

use std::collections::BTreeSet;

use flotilla_crds::WebAppSpec;
use serde_json::{Value, json};

/// Returns the Secrets that a spec refers to, on any cluster.
pub fn secrets_named_in(spec: &WebAppSpec) -> BTreeSet<String> {
    named_in_json(&json!(spec))
}

pub(super) fn named_in_json(spec: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut add = |name: &Value| names.extend(name.as_str().map(str::to_owned));
    list(spec, "secrets").for_each(&mut add);
    let layers: Vec<_> = list(spec, "overrides").chain([spec]).collect();
    for patch in layers.iter().flat_map(|layer| list(layer, "patches")) {
        let spec = &patch["patch"]["spec"];
        for pod_spec in [&spec["template"]["spec"], &spec["jobTemplate"]["spec"]["template"]["spec"]] {
            for_each_pod_secret_ref(&mut pod_spec.clone(), &mut |name| add(name));
            list(pod_spec, "imagePullSecrets").for_each(|item| add(&item["name"]));
        }
        list(spec, "tls").for_each(|item| add(&item["secretName"]));
    }
    // A process has the same fields for its pod as the app does.
    let processes = layers.iter().flat_map(|layer| list(layer, "workers").chain(list(layer, "cronJobs")));
    let hooks = list(&spec["hooks"], "before").chain(list(&spec["hooks"], "after"));
    for layer in layers.iter().copied().chain(processes).chain(hooks) {
        let mut pod_fields = json!([layer["env"], layer["envFrom"], layer["podSpec"]]);
        for_each_pod_secret_ref(&mut pod_fields, &mut |name| add(name));
        let lists = [
            (&layer["imagePullSecrets"], "name"),
            (&layer["podSpec"]["imagePullSecrets"], "name"),
            (&layer["ingress"]["tls"], "secretName"),
        ];
        for (items, key) in lists {
            items.as_array().into_iter().flatten().for_each(|item| add(&item[key]));
        }
    }
    names
}

fn list<'a>(parent: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    parent[field].as_array().into_iter().flatten()
}

/// Visits the name of each Secret that a pod reads through its environment or a volume.
pub(crate) fn for_each_pod_secret_ref(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_pod_secret_ref(item, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if !matches!(key.as_str(), "secretKeyRef" | "secretRef" | "secret" | "nodePublishSecretRef") {
                    for_each_pod_secret_ref(field, visit);
                    continue;
                }
                for (key, name) in field.as_object_mut().into_iter().flatten() {
                    if key == "name" || key == "secretName" {
                        visit(name);
                    }
                }
            }
        }
        _ => {}
    }
}
