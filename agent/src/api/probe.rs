//! The member cluster itself: whether its API server answers, and what it has to offer.

use std::{collections::BTreeMap, time::Duration};

use flotilla_daemon::api;
use flotilla_proto::MemberFacts;
use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use crate::agent::Agent;

const SURVEY_EVERY: Duration = Duration::from_secs(300);
const SURVEY_RETRY: Duration = Duration::from_secs(30);

/// Each probe ends in a heartbeat. A watch whose server has gone silent takes minutes to notice by itself.
pub async fn probe(agent: &Agent) {
    let mut lost_after = agent.line.lost_after.subscribe();
    let mut has_failed = false;
    loop {
        let (started, period) = (Instant::now(), *lost_after.borrow_and_update() / 3);
        let ask = async {
            let request = http::Request::get("/readyz").body(Vec::new()).map_err(kube::Error::HttpError)?;
            agent.client.request_text(request).await
        };
        let answer = api::call_within(period, ask).await;
        let is_back = agent.ledger(|ledger| ledger.probed(answer.is_ok()));
        match answer {
            Ok(_) if is_back && has_failed => {
                info!("the API server answers again");
                agent.rewatch.notify_one();
                has_failed = false;
            }
            Err(error) if !has_failed => {
                warn!(
                    error = flotilla_proto::truncate_message(&api::cause(&error)),
                    "the API server is not ready"
                );
                has_failed = true;
            }
            _ => {}
        }
        tokio::select! {
            () = sleep_until(started + period) => {}
            _ = lost_after.changed() => {}
        }
    }
}

pub async fn survey(agent: &Agent) {
    loop {
        match facts(&agent.client).await {
            Ok(facts) => {
                agent.ledger(|ledger| ledger.surveyed(facts));
                sleep(SURVEY_EVERY).await;
            }
            Err(error) => {
                warn!(error = api::cause(&error), "cannot count the nodes");
                sleep(SURVEY_RETRY).await;
            }
        }
    }
}

/// A page of nodes, without the bulk of each.
#[derive(Deserialize)]
struct Nodes {
    metadata: kube::core::ListMeta,
    items: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
struct NodeStatus {
    #[serde(default)]
    allocatable: BTreeMap<String, String>,
}

async fn facts(client: &Client) -> kube::Result<MemberFacts> {
    let kubernetes_version = api::call(client.apiserver_version()).await?.git_version;
    let (mut nodes, mut cores, mut bytes) = (0, 0.0, 0.0);
    let mut params = ListParams::default().limit(100);
    loop {
        let request = Request::new("/api/v1/nodes").list(&params).map_err(kube::Error::BuildRequest)?;
        let page: Nodes = api::call(client.request(request)).await?;
        for node in page.items {
            let offers = |resource| {
                node.status.allocatable.get(resource).and_then(|text| quantity(text)).unwrap_or(0.0)
            };
            (nodes, cores, bytes) = (nodes + 1, cores + offers("cpu"), bytes + offers("memory"));
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => break,
        }
    }
    let [allocatable_millicores, allocatable_memory_bytes] =
        [cores * 1e3, bytes].map(|sum: f64| sum.round() as u64);
    Ok(MemberFacts { kubernetes_version, nodes, allocatable_millicores, allocatable_memory_bytes })
}

pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |suffixes: &[&str]| suffixes.iter().position(|suffix| *suffix == &text[number.len()..]);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|at| 1024f64.powi(at as i32));
    let decimal =
        power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|at| 1000f64.powi(at as i32 - 3));
    Some(number.parse::<f64>().ok()? * binary.or(decimal)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        let read = ["4", "3500m", "16Gi", "2G", "1e3", "7Zi", ""].map(quantity);
        assert_eq!(read, [Some(4.0), Some(3.5), Some(17_179_869_184.0), Some(2e9), Some(1e3), None, None]);
    }
}
