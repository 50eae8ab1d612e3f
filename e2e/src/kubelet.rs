//! A stand-in for the kubelet. It runs nothing, and only marks each pod as running and ready.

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
const NEVER_READY: &str = ":never-ready";

pub async fn stand_in(client: Client) {
    // Each failure starts a new list, which brings back the pods that are still pending.
    loop {
        let pending = watcher::Config::default().fields("status.phase=Pending");
        let mut pods = watcher(Api::<Pod>::all(client.clone()), pending).applied_objects().boxed();
        while let Some(Ok(pod)) = pods.next().await {
            if start(&client, &pod).await.is_err() {
                break;
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn start(client: &Client, pod: &Pod) -> kube::Result<()> {
    let mut images =
        pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| container.image.as_ref());
    if images.any(|image| image.ends_with(NEVER_READY)) {
        return Ok(());
    }
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now())});
    let patch = Patch::Merge(json!({"status": {"phase": "Running", "conditions": [ready]}}));
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)
}
