//! Points the agents' Service at the leader, with a label on its pod. Readiness cannot do that: every replica is ready.

use std::time::Duration;

use flotilla_daemon::{
    api,
    watch::{WatchFilter, reconcile_on_change},
    work_queue::Requeue,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tracing::warn;

use crate::context::HubContext;

const LABEL: &str = "flotilla.dev/leader";
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// Keeps the label on this pod and on no other. It watches the pods, because a deposed leader's write may arrive late.
pub(super) async fn keep_on_this_pod(hub: &HubContext) {
    let Some(this_pod) = &hub.options.pod_name else { return };
    let pods = Api::<Pod>::namespaced(hub.client.clone(), &hub.options.namespace);
    let move_label = async |labelled_pods: Vec<Pod>| {
        let labelled: Vec<_> = labelled_pods.iter().map(Pod::name_any).collect();
        // The label comes off the others first, so that the Service never selects two pods.
        let removals = labelled.iter().filter(|name| *name != this_pod).map(|name| (name, None));
        let addition = (!labelled.contains(this_pod)).then_some((this_pod, Some("true")));
        for (name, value) in removals.chain(addition) {
            let patch = Patch::Merge(json!({"metadata": {"labels": {LABEL: value}}}));
            let outcome = api::call(pods.patch_metadata(name, &PatchParams::default(), &patch)).await;
            let Err(error) = outcome else { continue };
            let is_other_pod_gone = name != this_pod && api::status_code(&error) == Some(404);
            if !is_other_pod_gone {
                let error = api::error_message(&error);
                warn!(pod = name, error, "cannot move the leader's label; trying again");
                return Requeue::WithBackoff;
            }
        }
        Requeue::No
    };
    let filter = WatchFilter::Labelled(LABEL.into());
    reconcile_on_change("the leader's label", pods.clone(), filter, MAX_RETRY_DELAY, move_label).await;
}
