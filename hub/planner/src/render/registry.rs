//! Points the images of every workload at a cluster's registry mirror.

use flotilla_proto::GroupKind;
use serde_json::{Value, json};

use crate::revision::RendererVersion;

/// Returns the pod spec in an object of a built-in workload kind.
pub(super) fn pod_spec_of(object: &mut Value) -> Option<&mut Value> {
    let pointer = match GroupKind::of(object)?.to_string().as_str() {
        "Deployment.apps"
        | "StatefulSet.apps"
        | "DaemonSet.apps"
        | "Job.batch"
        | "ReplicaSet.apps"
        | "ReplicationController" => "/spec/template/spec",
        "CronJob.batch" => "/spec/jobTemplate/spec/template/spec",
        "PodTemplate" => "/template/spec",
        _ => return None,
    };
    object.pointer_mut(pointer).filter(|pod_spec| pod_spec.is_object())
}

pub(super) fn mirror_images(children: &mut [Value], registry: &str, version: RendererVersion) {
    for pod_spec in children.iter_mut().filter_map(pod_spec_of) {
        for list in ["containers", "initContainers"] {
            let containers = pod_spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            for image in containers.filter_map(|container| container.get_mut("image")) {
                if let Some(name) = image.as_str() {
                    *image = json!(in_registry(version.image_to_mirror(name), registry));
                }
            }
        }
    }
}

/// Replaces an image's registry. A bare name such as `nginx` is in Docker Hub's `library`, where mirrors keep it too.
pub(super) fn in_registry(image: &str, registry: &str) -> String {
    match image.split_once('/') {
        Some((host, repository)) if host.contains(['.', ':']) || host == "localhost" => {
            format!("{registry}/{repository}")
        }
        Some(_) => format!("{registry}/{image}"),
        None => format!("{registry}/library/{image}"),
    }
}
