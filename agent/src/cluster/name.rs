//! Reads the cluster's name from its Nodes, so that one manifest can join many clusters.

use std::time::Duration;

use anyhow::Context;
use flotilla_daemon::{api, backoff::Backoff};
use flotilla_proto::ClusterName;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams};
use tracing::warn;

const NODES_TO_READ: u32 = 100;

/// Waits until a Node has the annotation. A provisioner may add it only after the Node has started to run pods.
pub async fn wait_for_name(client: &Client, annotation: &str) -> anyhow::Result<ClusterName> {
    let nodes = Api::<Node>::all(client.clone());
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    loop {
        match api::call(nodes.list_metadata(&ListParams::default().limit(NODES_TO_READ))).await {
            Ok(list) => match list.iter().find_map(|node| node.annotations().get(annotation)) {
                Some(name) => {
                    return name.parse().with_context(|| {
                        format!(
                            "cannot join under the Nodes' annotation {annotation}; set --cluster-name instead"
                        )
                    });
                }
                None => {
                    warn!(annotation, "no Node has the annotation that names this cluster; waiting for one")
                }
            },
            Err(error) => warn!(
                error = api::error_message(&error),
                "cannot list Nodes for this cluster's name; trying again"
            ),
        }
        backoff.sleep().await;
    }
}
