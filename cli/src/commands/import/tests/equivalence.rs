//! Says whether rendered apps are equivalent to manifests. It shares no code with the import that it checks.
//!
//! Each side is reduced to what a cluster would do with it: a selector becomes the names that it selects, and a
//! reference to a ConfigMap becomes its content.

use std::collections::BTreeMap;

use flotilla_planner::preview;
use flotilla_proto::{AppId, ClusterName};
use serde_json::{Value, json};

const NAME_LABEL: &str = "app.kubernetes.io/name";

pub fn render(apps: &[Value]) -> Vec<Value> {
    let render_one = |app: &Value| {
        let id = AppId::new("default", app["metadata"]["name"].as_str().unwrap());
        let spec = serde_json::from_value(app["spec"].clone()).unwrap();
        [preview::children, preview::hook_jobs]
            .map(|render| render(&id, &spec, [].into(), &ClusterName::new("a"), &[].into()).unwrap())
            .concat()
    };
    apps.iter().flat_map(render_one).collect()
}

#[track_caller]
pub fn assert_equivalent(input: &[Value], apps: &[Value]) {
    let rendered = render(apps);
    let by_title = |objects: &[Value]| -> BTreeMap<_, _> {
        objects.iter().map(|object| (title(object), meaning(object, objects))).collect()
    };
    let (mut expected, mut actual) = (by_title(input), by_title(&rendered));
    assert_eq!(actual.len(), rendered.len(), "two apps have the same object");
    // A ConfigMap that is on one side only is content-named config, whose content is compared in the pods.
    let is_read =
        |name: &str| input.iter().any(|object| object["spec"].to_string().contains(&format!("\"{name}\"")));
    expected
        .retain(|key, _| actual.contains_key(key) || !key.strip_prefix("ConfigMap ").is_some_and(is_read));
    actual.retain(|key, _| expected.contains_key(key) || !key.starts_with("ConfigMap "));
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
    for (key, mut actual) in actual {
        for path in ["/metadata/labels", "/pod/metadata/labels"] {
            if expected[&key].pointer(path).is_none_or(|labels| labels[NAME_LABEL].is_null()) {
                remove(&mut actual, path, NAME_LABEL);
            }
        }
        assert_eq!(without_empty(actual), without_empty(expected[&key].clone()), "{key}\n{:#}", json!(apps));
    }
}

fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

fn remove(value: &mut Value, parent: &str, key: &str) -> Option<Value> {
    value.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

fn list<'a>(value: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn set_default(value: &mut Value, key: &str, default: Value) {
    if value[key].is_null() {
        value[key] = default;
    }
}

fn without_empty(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, field)| (key, without_empty(field)));
            let is_empty = |field: &Value| field.is_null() || *field == json!({}) || *field == json!([]);
            fields
                .filter(|(key, field)| !is_empty(field) || ["emptyDir", "selector"].contains(&key.as_str()))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(without_empty).collect(),
        other => other,
    }
}

fn pod_template(object: &Value) -> Option<&Value> {
    object.pointer("/spec/template").or(object.pointer("/spec/jobTemplate/spec/template"))
}

fn meaning(object: &Value, all: &[Value]) -> Value {
    let mut object = object.clone();
    let kind = object["kind"].as_str().unwrap().to_owned();
    let pod = remove(&mut object, "/spec", "template").or(remove(
        &mut object,
        "/spec/jobTemplate/spec",
        "template",
    ));
    remove(&mut object, "/spec/jobTemplate", "metadata");
    remove(&mut object, "/metadata", "namespace");
    if let Some(pod) = pod {
        remove(&mut object, "/spec", "selector");
        object["pod"] = pod;
        describe_pod(&mut object["pod"]["spec"], all);
    }
    for path in ["/metadata/labels", "/metadata/annotations", "/pod/metadata/labels"] {
        if let Some(Value::Object(entries)) = object.pointer_mut(path) {
            entries
                .retain(|key, _| !key.starts_with("flotilla.dev/") && key != "app.kubernetes.io/managed-by");
        }
    }
    if kind == "Job" {
        // What counts is how long one pod may run.
        let deadline = remove(&mut object, "/spec", "activeDeadlineSeconds");
        set_default(&mut object["pod"]["spec"], "activeDeadlineSeconds", deadline.unwrap_or(json!(600)));
        set_default(&mut object["spec"], "backoffLimit", json!(6));
        remove(&mut object, "/spec", "podReplacementPolicy");
        remove(&mut object, "/spec", "ttlSecondsAfterFinished");
    }
    let is_autoscaled =
        all.iter().any(|other| other["spec"]["scaleTargetRef"]["name"] == object["metadata"]["name"]);
    let spec = &mut object["spec"];
    match kind.as_str() {
        "Deployment" => {
            set_default(spec, "replicas", json!(1));
            set_default(&mut spec["strategy"], "type", json!("RollingUpdate"));
            if spec["strategy"]["type"] != "Recreate" {
                set_default(&mut spec["strategy"]["rollingUpdate"], "maxSurge", json!("25%"));
                set_default(&mut spec["strategy"]["rollingUpdate"], "maxUnavailable", json!("25%"));
            }
            if is_autoscaled {
                spec["replicas"] = Value::Null;
            }
        }
        "Service" => {
            set_default(spec, "type", json!("ClusterIP"));
            for port in list(spec, "ports") {
                set_default(port, "targetPort", port["port"].clone());
                set_default(port, "protocol", json!("TCP"));
            }
            spec["selector"] = json!({"matchLabels": spec["selector"]});
        }
        "HorizontalPodAutoscaler" => set_default(spec, "minReplicas", json!(1)),
        _ => {}
    }
    resolve_selectors(&mut object, all, kind == "ServiceMonitor");
    object
}

fn describe_pod(pod: &mut Value, all: &[Value]) {
    let data_of = |name: &Value| {
        let map =
            all.iter().find(|object| object["kind"] == "ConfigMap" && object["metadata"]["name"] == *name);
        map.map_or(name.clone(), |map| map["data"].clone())
    };
    let by_name = |items: Option<Value>, key: &str| -> Value {
        let items = items.iter().flat_map(|items| items.as_array().unwrap());
        items.map(|item| (item[key].as_str().unwrap().to_owned(), item.clone())).collect()
    };
    remove(pod, "", "serviceAccount");
    let volumes = by_name(remove(pod, "", "volumes"), "name");
    for container in list(pod, "containers") {
        list(container, "ports").for_each(|port| set_default(port, "protocol", json!("TCP")));
        for source in list(container, "envFrom") {
            source["configMapRef"] = data_of(&source["configMapRef"]["name"]);
        }
        // A variable expands only those that come before it.
        let mut earlier = Vec::<String>::new();
        for entry in list(container, "env") {
            let value = entry["value"].to_string();
            entry["expands"] =
                json!(earlier.iter().filter(|name| value.contains(&format!("$({name})"))).count());
            earlier.push(entry["name"].as_str().unwrap().into());
        }
        container["env"] = by_name(remove(container, "", "env"), "name");
        for mount in list(container, "volumeMounts") {
            let map_name = &volumes[mount["name"].as_str().unwrap()]["configMap"]["name"];
            if let Some(key) = mount["subPath"].as_str().filter(|_| map_name.is_string()) {
                *mount = json!({"mountPath": mount["mountPath"], "content": data_of(map_name)[key]});
            }
        }
        container["volumeMounts"] = by_name(remove(container, "", "volumeMounts"), "mountPath");
    }
    let mounted = pod.to_string();
    let is_needed = |(name, volume): &(&String, &Value)| {
        volume["configMap"].is_null() || mounted.contains(&format!("\"{name}\""))
    };
    pod["volumes"] = volumes
        .as_object()
        .unwrap()
        .iter()
        .filter(is_needed)
        .map(|(name, volume)| (name.clone(), volume.clone()))
        .collect();
}

fn resolve_selectors(value: &mut Value, all: &[Value], selects_services: bool) {
    if let Some(required) = value["matchLabels"].as_object() {
        let is_selected = |object: &&Value| {
            let target = if selects_services {
                Some(*object).filter(|_| object["kind"] == "Service")
            } else {
                pod_template(object)
            };
            target.is_some_and(|target| {
                required.iter().all(|(key, label)| target["metadata"]["labels"][key] == *label)
            })
        };
        let selected: std::collections::BTreeSet<_> = all.iter().filter(is_selected).map(title).collect();
        *value = json!({"selects": selected});
        return;
    }
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| resolve_selectors(field, all, selects_services))
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| resolve_selectors(item, all, selects_services))
        }
        _ => {}
    }
}
