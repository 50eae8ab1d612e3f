//! A fake kubelet. It runs nothing, and only marks each pod as running and ready.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::json;

/// A pod whose image has this tag is left pending.
const NEVER_READY_TAG: &str = ":never-ready";
/// A registry at which nothing listens. A pod with an image from it gets `ImagePullBackOff`, as with a real
/// kubelet.
pub const UNPULLABLE_REGISTRY: &str = "localhost:1";

pub async fn run_fake(client: Client) {
    // Each failure starts a new list, which brings back the pods that are still pending.
    loop {
        let pending = watcher::Config::default().fields("status.phase=Pending");
        let mut pods = watcher(Api::<Pod>::all(client.clone()), pending).applied_objects().boxed();
        while let Some(Ok(pod)) = pods.next().await {
            if set_pod_status(&client, &pod).await.is_err() {
                break;
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn set_pod_status(client: &Client, pod: &Pod) -> kube::Result<()> {
    let containers = || {
        pod.spec
            .iter()
            .flat_map(|spec| &spec.containers)
            .map(|container| (&container.name, container.image.as_deref().unwrap_or_default()))
    };
    if containers().any(|(_, image)| image.ends_with(NEVER_READY_TAG)) {
        return Ok(());
    }
    let status = match containers().find(|(_, image)| image.starts_with(UNPULLABLE_REGISTRY)) {
        Some((name, image)) => {
            let waiting =
                json!({"reason": "ImagePullBackOff", "message": format!("Back-off pulling image {image:?}")});
            let container = json!({"name": name, "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
            json!({"containerStatuses": [container]})
        }
        None => {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())});
            json!({"phase": "Running", "conditions": [ready]})
        }
    };
    let patch = Patch::Merge(json!({"status": status}));
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
}
