//! Points the agents' Service at the leader. Every replica is ready, so readiness cannot do that; a label does.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use flotilla_daemon::{
    api, lock,
    queue::{Next, Queue},
    watch::{Change, Only, follow},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tracing::warn;

use crate::run::Hub;

const LABEL: &str = "flotilla.dev/leader";

/// Keeps the label on this pod alone. It is watched, because a deposed leader's write may land late.
pub async fn keep(hub: &Hub) {
    let Some(own) = &hub.options.pod_name else { return };
    let pods = Api::<Pod>::namespaced(hub.client.clone(), &hub.options.namespace);
    let (labelled, queue) = (Mutex::new(BTreeSet::new()), Queue::new(Duration::from_secs(2)));

    let watch = follow(
        "the leader's label",
        pods.clone(),
        Only::Labelled(LABEL.into()),
        |pod| pod.name_any(),
        |change| {
            let mut labelled = lock(&labelled);
            match change {
                Change::Listed(names) => *labelled = names.into_iter().collect(),
                Change::Applied(name) => _ = labelled.insert(name),
                Change::Deleted(name) => _ = labelled.remove(&name),
                Change::Broken => return,
            }
            queue.add(());
        },
    );
    let mend = queue.work(1, async |()| {
        let labelled = lock(&labelled).clone();
        let others = labelled.iter().filter(|name| *name != own).map(|name| (name, None));
        for (name, value) in others.chain((!labelled.contains(own)).then_some((own, Some("true")))) {
            let patch = Patch::Merge(json!({"metadata": {"labels": {LABEL: value}}}));
            match api::call(pods.patch_metadata(name, &PatchParams::default(), &patch)).await {
                Err(error) if name == own || api::code(&error) != Some(404) => {
                    warn!(
                        pod = name,
                        error = api::cause(&error),
                        "cannot move the leader's label; trying again"
                    );
                    return Next::Retry;
                }
                _ => {}
            }
        }
        Next::Rest
    });
    tokio::join!(watch, mend);
}
