//! A fake kubelet. It runs nothing, and only marks each pod as running and ready, and a Job's pod as ended.
//! [`StandInNode`] serves the logs of the pods that have been given one.

mod node;
mod pod_log;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

pub use self::{
    node::{PREVIOUS_LOG, StandInNode},
    pod_log::PodLog,
};

/// A pod whose image has this tag is left pending.
const NEVER_READY_TAG: &str = ":never-ready";
/// A Job's pod whose image has this tag runs until a test sets its status to [`ended`]. Any other succeeds.
const KEEPS_RUNNING_TAG: &str = ":keeps-running";
const JOB_RUN_TIME: Duration = Duration::from_millis(500);
/// A registry at which nothing listens. A pod with an image from it gets `ImagePullBackOff`, as with a real
/// kubelet.
pub const UNPULLABLE_REGISTRY: &str = "localhost:1";

pub async fn run_fake(client: Client, node: Arc<StandInNode>) {
    // Each failure starts a new list, which brings back the pods that are still pending.
    loop {
        let pending = watcher::Config::default().fields("status.phase=Pending");
        let mut pods = watcher(Api::<Pod>::all(client.clone()), pending).applied_objects().boxed();
        while let Some(Ok(pod)) = pods.next().await {
            if start_pod(&client, &node, &pod).await.is_err() {
                break;
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn start_pod(client: &Client, node: &StandInNode, pod: &Pod) -> kube::Result<()> {
    let log = node.log_of(pod);
    if log.is_some() && pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()) {
        // The watch then brings the pod back.
        return node.bind(pod).await;
    }
    let has_tag = |tag| containers(pod).any(|(_, image)| image.ends_with(tag));
    if has_tag(NEVER_READY_TAG) {
        return Ok(());
    }
    if let Some(container) = containers(pod).find(|(_, image)| image.starts_with(UNPULLABLE_REGISTRY)) {
        let message = format!("Back-off pulling image {:?}", container.1);
        let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": message}});
        return set_status(client, pod, json!({"containerStatuses": [container_status(container, &state)]}))
            .await;
    }
    let mut status = running();
    let is_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
    if is_job {
        // A hook that has no container state counts as one that cannot start.
        status["containerStatuses"] = container_statuses(pod, &json!({"running": {"startedAt": now()}}));
    }
    if let Some(log) = log {
        node.start_run(pod, log);
        let state = json!({"running": {"startedAt": now()}});
        let ready_status = |container| {
            let mut status = container_status(container, &state);
            status["ready"] = json!(true);
            status
        };
        status["containerStatuses"] = containers(pod).map(ready_status).collect();
    }
    set_status(client, pod, status).await?;
    if is_job && !has_tag(KEEPS_RUNNING_TAG) {
        let (client, pod) = (client.clone(), pod.clone());
        tokio::spawn(async move {
            tokio::time::sleep(JOB_RUN_TIME).await;
            // No list brings back a running pod, so this tries until the pod has ended or gone.
            while let Err(error) = set_status(&client, &pod, ended(&pod, 0, "")).await
                && !matches!(&error, kube::Error::Api(status) if status.code < 500)
            {
                tokio::time::sleep(JOB_RUN_TIME).await;
            }
        });
    }
    Ok(())
}

/// Returns the status of a pod that runs and is ready.
pub fn running() -> Value {
    json!({"phase": "Running", "conditions": [ready_condition("True")]})
}

/// Returns the status of a pod whose containers have exited with this code and termination message.
pub fn ended(pod: &Pod, exit_code: i32, message: &str) -> Value {
    let (phase, reason) = if exit_code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
    let state = json!({"terminated": {"exitCode": exit_code, "reason": reason, "message": message, "finishedAt": now()}});
    let statuses = container_statuses(pod, &state);
    json!({"phase": phase, "conditions": [ready_condition("False")], "containerStatuses": statuses})
}

/// Returns the name and the image of each container.
fn containers(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.map(|container| (container.name.as_str(), container.image.as_deref().unwrap_or_default()))
}

fn container_statuses(pod: &Pod, state: &Value) -> Value {
    containers(pod).map(|container| container_status(container, state)).collect()
}

fn container_status((name, image): (&str, &str), state: &Value) -> Value {
    json!({"name": name, "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": state})
}

fn ready_condition(status: &str) -> Value {
    json!({"type": "Ready", "status": status, "lastTransitionTime": now()})
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

async fn set_status(client: &Client, pod: &Pod, status: Value) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"status": status}));
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
}
