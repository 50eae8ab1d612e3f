//! Polls the member's Kubernetes version and the capacity of its nodes, for the MemberCluster's status.

use std::{collections::BTreeMap, time::Duration};

use flotilla_daemon::api;
use flotilla_proto::{MemberFacts, quantity};
use kube::{
    Client,
    api::ListParams,
    core::{ListMeta, Request},
};
use serde::Deserialize;
use tokio::time::sleep;
use tracing::warn;

use crate::agent::Agent;

const POLL_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_secs(30);
const NODES_PER_PAGE: u32 = 100;

pub async fn poll_member_facts(agent: &Agent) {
    loop {
        match read_facts(&agent.client).await {
            Ok(facts) => {
                agent.with_state(|state| state.set_member_facts(facts));
                sleep(POLL_INTERVAL).await;
            }
            Err(error) => {
                warn!(error = api::error_message(&error), "cannot count the nodes");
                sleep(RETRY_DELAY).await;
            }
        }
    }
}

/// A page of nodes. Nodes are large, so only their allocatable resources are parsed.
#[derive(Deserialize)]
struct NodePage {
    metadata: ListMeta,
    items: Vec<NodeSummary>,
}

#[derive(Deserialize)]
struct NodeSummary {
    #[serde(default)]
    status: NodeStatusSummary,
}

#[derive(Default, Deserialize)]
struct NodeStatusSummary {
    #[serde(default)]
    allocatable: BTreeMap<String, String>,
}

impl NodeSummary {
    fn allocatable(&self, resource: &str) -> f64 {
        self.status.allocatable.get(resource).and_then(|text| quantity::parse(text)).unwrap_or(0.0)
    }
}

async fn read_facts(client: &Client) -> kube::Result<MemberFacts> {
    let kubernetes_version = api::call(client.apiserver_version()).await?.git_version;
    let (mut nodes, mut cores, mut memory_bytes) = (0, 0.0, 0.0);
    let mut params = ListParams::default().limit(NODES_PER_PAGE);
    loop {
        let request = Request::new("/api/v1/nodes").list(&params).map_err(kube::Error::BuildRequest)?;
        let page: NodePage = api::call(client.request(request)).await?;
        for node in page.items {
            nodes += 1;
            cores += node.allocatable("cpu");
            memory_bytes += node.allocatable("memory");
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => break,
        }
    }
    Ok(MemberFacts {
        kubernetes_version,
        nodes,
        allocatable_millicores: f64::round(cores * 1000.0) as u64,
        allocatable_memory_bytes: f64::round(memory_bytes) as u64,
    })
}
