//! Converts the app's Deployment and its pod template into the fields of a WebApp's spec.

use flotilla_crds::{WebAppSpec, without_nulls};
use serde_json::{Value, json};

use super::labels::CommonLabels;
use crate::commands::import::fields::{
    copy_fields, is_dns_label, items, main_container_index, or_null, pod_labels, pod_spec, take, take_fields,
    take_list, text, unless,
};

const MAX_PORTS: usize = 64;
pub const MAX_VARIABLES: usize = 1024;
const MAX_MIN_READY_SECONDS: i64 = 86_400;

/// The fields of the main container that a WebApp's spec has under the same name.
const MAIN_CONTAINER_FIELDS: [&str; 10] = [
    "image",
    "imagePullPolicy",
    "command",
    "args",
    "envFrom",
    "resources",
    "securityContext",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
];

/// Starts a spec. It may contain nulls, which stand for fields that are not set.
pub fn convert_deployment(deployment: &Value, labels: &CommonLabels) -> Value {
    let mut pod = pod_spec(deployment).clone();
    let mut containers = take_list(&mut pod, "/containers");
    let main_index = main_container_index(deployment);
    let main = &mut containers[main_index];
    let mut spec = take_main_container_fields(main);

    // Only with `containerName` does the order in `podSpec` place the main container.
    if main["name"] != WebAppSpec::DEFAULT_CONTAINER_NAME || main_index > 0 {
        spec["containerName"] = main["name"].clone();
    }
    if main_index == 0 && *main == json!({"name": main["name"]}) {
        containers.remove(0);
    }
    spec["imagePullSecrets"] = take(&mut pod, "/imagePullSecrets");
    if is_dns_label(text(&pod["serviceAccountName"])) {
        spec["serviceAccount"] = json!({"create": false, "name": take(&mut pod, "/serviceAccountName")});
    }
    pod["containers"] = or_null(containers);
    spec["podSpec"] = or_null(pod);

    spec["replicas"] = unless(&deployment["spec"]["replicas"], 1);
    spec["commonLabels"] = labels.to_field();
    spec["podLabels"] = labels.own(pod_labels(deployment));
    spec["podAnnotations"] = or_null(deployment["spec"]["template"]["metadata"]["annotations"].clone());
    spec["deployment"] = deployment_settings(deployment, labels);
    spec
}

fn take_main_container_fields(container: &mut Value) -> Value {
    let mut spec = take_fields(container, "", &MAIN_CONTAINER_FIELDS);
    if items(&container["env"]).count() <= MAX_VARIABLES {
        spec["env"] = take(container, "/env");
    }

    let mut ports = take_list(container, "/ports");
    let named: Vec<_> = ports
        .iter()
        .take(MAX_PORTS)
        .map(|port| copy_fields(port, &["name", "containerPort", "protocol"]))
        .collect();
    // A WebApp that has a TCP port adds a readiness probe unless it is told not to.
    if spec["readinessProbe"].is_null() && named.iter().any(|port| port["protocol"].is_null()) {
        spec["defaultReadinessProbe"] = json!(false);
    }
    // A port that `spec.ports` cannot say in full, such as one on the host, also stays in the container.
    ports.retain(|port| !named.contains(port));
    spec["ports"] = named.into();
    if !ports.is_empty() {
        container["ports"] = ports.into();
    }
    spec
}

pub fn deployment_settings(deployment: &Value, labels: &CommonLabels) -> Value {
    let mut settings =
        copy_fields(&deployment["spec"], &["strategy", "progressDeadlineSeconds", "revisionHistoryLimit"]);
    settings["minReadySeconds"] = json!(
        deployment["spec"]["minReadySeconds"].as_i64().filter(|&seconds| seconds <= MAX_MIN_READY_SECONDS)
    );
    if settings["strategy"]["type"] != "Recreate" {
        // Where Kubernetes' default is 25%, a WebApp's is 0.
        let mut limits = take(&mut settings, "/strategy/rollingUpdate");
        limits["maxUnavailable"] = unless(limits.get("maxUnavailable").unwrap_or(&json!("25%")), 0);
        settings["strategy"] = or_null(json!({"rollingUpdate": or_null(limits)}));
    }
    settings["labels"] = labels.own(&deployment["metadata"]["labels"]);
    settings["annotations"] = deployment["metadata"]["annotations"].clone();
    or_null(without_nulls(settings))
}
