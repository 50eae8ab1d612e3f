//! Reads and removes the fields of a raw manifest. Paths are JSON pointers, such as `/spec/replicas`.

use flotilla_proto::GroupKind;
use serde_json::{Map, Value};

pub const DEPLOYMENT: &str = "Deployment.apps";
pub const CRON_JOB: &str = "CronJob.batch";
pub const JOB: &str = "Job.batch";
pub const STATEFUL_SET: &str = "StatefulSet.apps";
pub const AUTOSCALER: &str = "HorizontalPodAutoscaler.autoscaling";
pub const BUDGET: &str = "PodDisruptionBudget.policy";
pub const INGRESS: &str = "Ingress.networking.k8s.io";
pub const HTTP_ROUTE: &str = "HTTPRoute.gateway.networking.k8s.io";

/// The longest duration that a spec may have.
const MAX_TIMEOUT_SECONDS: u64 = 87_600 * 3600;

/// Returns an object's type as `Kind.group`, or `Kind` alone in the core group.
pub fn group_kind(object: &Value) -> String {
    GroupKind::of(object).map(|kind| kind.to_string()).unwrap_or_default()
}

pub fn is_kind(object: &Value, kind: &str) -> bool {
    group_kind(object) == kind
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Formats an object's kind and name, as in `Deployment shop`.
pub fn kind_and_name(object: &Value) -> String {
    let name = object["metadata"]["name"].as_str().or(object["metadata"]["generateName"].as_str());
    format!("{} {}", text(&object["kind"]), name.unwrap_or("with no name"))
}

pub fn is_same_object(left: &Value, right: &Value) -> bool {
    name(left) == name(right) && group_kind(left) == group_kind(right)
}

/// Returns whether the object was read from an API server, directly or through `kubectl get`.
pub fn is_from_cluster(object: &Value) -> bool {
    !object["metadata"]["uid"].is_null() || !object["metadata"]["resourceVersion"].is_null()
}

/// Returns where a workload has its pod template.
pub fn template_path(workload: &Value) -> &'static str {
    if is_kind(workload, CRON_JOB) { "/spec/jobTemplate/spec/template" } else { "/spec/template" }
}

/// Returns the pod template, if the object is a workload.
pub fn template(object: &Value) -> Option<&Value> {
    object.pointer(template_path(object)).filter(|template| template["spec"]["containers"].is_array())
}

pub fn template_mut(object: &mut Value) -> Option<&mut Value> {
    object.pointer_mut(template_path(object)).filter(|template| template["spec"]["containers"].is_array())
}

pub fn pod_spec(workload: &Value) -> &Value {
    template(workload).map_or(&Value::Null, |template| &template["spec"])
}

pub fn pod_labels(workload: &Value) -> &Value {
    template(workload).map_or(&Value::Null, |template| &template["metadata"]["labels"])
}

/// Returns the position of the container that a workload is about. The others are its sidecars.
pub fn main_container_index(workload: &Value) -> usize {
    let annotations =
        template(workload).map_or(&Value::Null, |template| &template["metadata"]["annotations"]);
    let preferred = [text(&annotations["kubectl.kubernetes.io/default-container"]), "app", name(workload)];
    let position = |name| items(&pod_spec(workload)["containers"]).position(|item| item["name"] == name);
    preferred.into_iter().find_map(position).unwrap_or(0)
}

pub fn main_container(workload: &Value) -> &Value {
    &pod_spec(workload)["containers"][main_container_index(workload)]
}

/// Returns the `timeout` of a Job's hook in seconds, if the Job or its pod has a deadline.
pub fn hook_timeout(job: &Value) -> Option<u64> {
    let deadline =
        [&job["spec"], pod_spec(job)].iter().find_map(|spec| spec["activeDeadlineSeconds"].as_u64());
    deadline.map(|seconds| seconds.clamp(1, MAX_TIMEOUT_SECONDS))
}

pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}

/// Returns whether a WebApp, or a Service, can have this name.
pub fn is_app_name(name: &str) -> bool {
    is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase())
}

/// Removes and returns the field at `path`, or returns null if there is none.
pub fn take(object: &mut Value, path: &str) -> Value {
    let (parent_path, key) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = object.pointer_mut(parent_path).and_then(Value::as_object_mut);
    parent.and_then(|fields| fields.remove(key)).unwrap_or_default()
}

/// Removes the field at `path`, and returns its items if it is a list.
pub fn take_list(object: &mut Value, path: &str) -> Vec<Value> {
    if let Value::Array(items) = take(object, path) { items } else { Vec::new() }
}

/// Removes the given keys from the object at `parent_path`, and returns an object with those that were set.
pub fn take_fields(object: &mut Value, parent_path: &str, keys: &[&str]) -> Value {
    keys.iter()
        .map(|key| (*key, take(object, &format!("{parent_path}/{key}"))))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// Returns an object with those of the given keys that are set.
pub fn copy_fields(object: &Value, keys: &[&str]) -> Value {
    keys.iter().filter_map(|key| Some((*key, object.get(key)?.clone()))).collect()
}

/// Keeps those entries of the map at `path` for which `keep` is true, and removes the map if none is left.
pub fn retain_entries(object: &mut Value, path: &str, mut keep: impl FnMut(&str, &Value) -> bool) {
    let Some(entries) = object.pointer_mut(path).and_then(Value::as_object_mut) else { return };
    entries.retain(|key, value| keep(key, value));
    if entries.is_empty() {
        take(object, path);
    }
}

/// Visits every value at a path, in which `*` stands for each item of a list.
pub fn for_each_at(value: &mut Value, path: &str, visit: &mut impl FnMut(&mut Value)) {
    let path = path.trim_start_matches('/');
    match path.split_once('/').unwrap_or((path, "")) {
        ("", _) => visit(value),
        ("*", rest) => items_mut(value).for_each(|item| for_each_at(item, rest, visit)),
        (key, rest) => value.get_mut(key).into_iter().for_each(|field| for_each_at(field, rest, visit)),
    }
}

/// Returns the items of a list, or none if the value is not a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn items_mut(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}

/// Returns the entries of a map, or none if the value is not a map.
pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// Returns the text of a string, and the empty text for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns null in place of an empty list, or of a map that has only nulls.
pub fn or_null(value: impl Into<Value>) -> Value {
    let value = value.into();
    let has_only_nulls = |fields: &Map<String, Value>| fields.values().all(Value::is_null);
    let is_empty =
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(has_only_nulls);
    if is_empty { Value::Null } else { value }
}

/// Returns null in place of the value that a field would have anyway.
pub fn unless(value: &Value, default: impl Into<Value>) -> Value {
    if *value == default.into() { Value::Null } else { value.clone() }
}
