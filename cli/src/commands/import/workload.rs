//! Converts a Deployment and its pod template into the fields of a WebApp's spec.

use anyhow::{Result, ensure};
use flotilla_crds::without_nulls;
use serde_json::{Value, json};

use super::{
    fields::{
        drop_if_default, escape_variables, list_or_null, take, take_fields, take_list, take_metadata_map,
    },
    notes::ImportNotes,
    portable,
};

/// The name that a WebApp's main container always has.
const MAIN_CONTAINER: &str = "app";

/// The fields of the main container that a WebApp's spec has under the same name.
const MAIN_CONTAINER_FIELDS: [&str; 11] = [
    "image",
    "imagePullPolicy",
    "command",
    "args",
    "env",
    "envFrom",
    "resources",
    "securityContext",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
];

pub struct ConvertedWorkload {
    /// It may contain nulls, which stand for fields that are not set.
    pub spec: Value,
    /// The name that the main container had in the Deployment.
    pub original_container_name: Value,
}

pub fn convert_deployment(mut deployment: Value, notes: &mut ImportNotes) -> Result<ConvertedWorkload> {
    let mut pod = take(&mut deployment, "/spec/template/spec");
    ensure!(pod.is_object(), "it has no pod template");
    notes.add_about(&deployment, portable::remove_duplicate_keys(&mut pod));

    let mut sidecars = take_list(&mut pod, "/containers");
    ensure!(!sidecars.is_empty(), "it has no container");
    let main_index = sidecars.iter().position(|container| container["name"] == MAIN_CONTAINER).unwrap_or(0);
    let mut main_container = sidecars.remove(main_index);

    let original_container_name = take(&mut main_container, "/name");
    if original_container_name != MAIN_CONTAINER {
        let note = format!("the container {original_container_name} will be named \"{MAIN_CONTAINER}\"");
        notes.add_about(&deployment, [note]);
        for part in [&mut main_container, &mut pod, &mut deployment].into_iter().chain(&mut sidecars) {
            rename_container_references(part, &original_container_name);
        }
    }

    let mut spec = take_main_container_fields(&mut main_container);
    move_pod_fields(pod, main_container, sidecars, &mut spec);
    move_deployment_fields(&mut deployment, &mut spec);
    notes.add_remaining_fields(&deployment);
    Ok(ConvertedWorkload { spec, original_container_name })
}

/// Starts a spec with the fields of the main container that a WebApp has at its top level.
fn take_main_container_fields(container: &mut Value) -> Value {
    let mut spec = take_fields(container, "", &MAIN_CONTAINER_FIELDS);
    if let Some(args) = spec.get_mut("args") {
        escape_variables(args);
    }
    if let Some(env) = spec.get_mut("env").and_then(Value::as_array_mut) {
        env.iter_mut().filter_map(|entry| entry.get_mut("value")).for_each(escape_variables);
    }
    // A WebApp adds a readiness probe unless it is told not to.
    if spec["readinessProbe"].is_null() {
        spec["defaultReadinessProbe"] = json!(false);
    }

    let mut ports = take_list(container, "/ports");
    spec["ports"] = ports
        .iter()
        .map(|port| take_fields(&mut port.clone(), "", &["name", "containerPort", "protocol"]))
        .collect();
    // `spec.ports` cannot bind a port on the host, so such ports also stay in the container.
    ports.retain(|port| !port["hostPort"].is_null() || !port["hostIP"].is_null());
    container["ports"] = list_or_null(ports);
    spec
}

/// Moves the pod's fields into the spec. Those that have no field there, and the rest of the main container, go into
/// `podSpec`.
fn move_pod_fields(mut pod: Value, main_container: Value, sidecars: Vec<Value>, spec: &mut Value) {
    spec["imagePullSecrets"] = take(&mut pod, "/imagePullSecrets");
    // `serviceAccount` is the deprecated name of the same field.
    let account_names = [take(&mut pod, "/serviceAccountName"), take(&mut pod, "/serviceAccount")];
    if let Some(name) = account_names.into_iter().find(|name| !name.is_null()) {
        spec["serviceAccount"] = json!({"create": false, "name": name});
    }

    let mut containers = sidecars;
    let mut main_container = without_nulls(main_container);
    if main_container != json!({}) {
        main_container["name"] = json!(MAIN_CONTAINER);
        containers.insert(0, main_container);
    }
    pod["containers"] = list_or_null(containers);
    let pod = without_nulls(pod);
    if pod != json!({}) {
        spec["podSpec"] = pod;
    }
}

fn move_deployment_fields(deployment: &mut Value, spec: &mut Value) {
    // Flotilla sets the selector itself.
    take(deployment, "/spec/selector");
    drop_if_default(deployment, "/spec/progressDeadlineSeconds", json!(600));
    spec["replicas"] = take(deployment, "/spec/replicas");
    spec["podLabels"] = take_metadata_map(deployment, "/spec/template/metadata/labels");
    spec["podAnnotations"] = take_metadata_map(deployment, "/spec/template/metadata/annotations");

    let mut settings =
        take_fields(deployment, "/spec", &["strategy", "minReadySeconds", "revisionHistoryLimit"]);
    let strategy = &mut settings["strategy"];
    if strategy["type"] != "Recreate" && strategy["rollingUpdate"]["maxUnavailable"].is_null() {
        // This is Kubernetes' default. It is written out because a WebApp's default is different.
        strategy["rollingUpdate"]["maxUnavailable"] = json!("25%");
    }
    settings["labels"] = take_metadata_map(deployment, "/metadata/labels");
    settings["annotations"] = take_metadata_map(deployment, "/metadata/annotations");
    spec["deployment"] = settings;
}

/// Gives the main container's new name to everything in `value` that refers to it: the downward API, an autoscaler's
/// metric or an AppArmor annotation.
pub fn rename_container_references(value: &mut Value, original_name: &Value) {
    let apparmor_key = |name: &str| format!("container.apparmor.security.beta.kubernetes.io/{name}");
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| rename_container_references(item, original_name))
        }
        Value::Object(fields) => {
            if let Some(profile) = fields.remove(&apparmor_key(original_name.as_str().unwrap_or_default())) {
                fields.insert(apparmor_key(MAIN_CONTAINER), profile);
            }
            for (key, field) in fields {
                if matches!(key.as_str(), "containerName" | "container") && field == original_name {
                    *field = json!(MAIN_CONTAINER);
                }
                rename_container_references(field, original_name);
            }
        }
        _ => {}
    }
}
