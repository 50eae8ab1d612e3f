//! Fetches one app's pods, Events and last log lines from one cluster, with the viewer's rights.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flotilla_proto::{
    AppId, ClusterName,
    grpc::wire::{Events, LogsQuery, PodFilter, Pods, output::Output, query::Query},
};
use futures::future::join_all;
use tokio::time::timeout;
use tonic::Status;

use crate::client::{
    ApiClient,
    session::{Relays, SessionRequest, describe_status},
};

pub const MAX_PODS_WITH_LOGS: usize = 3;
pub const TAIL_LINES: i64 = 50;
const MAX_LOG_BYTES: usize = 64 * 1024;
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

/// Each part fails alone, with a message for the viewer.
pub struct Inspection {
    pub pods: Result<Pods, String>,
    pub events: Result<Events, String>,
    pub logs: Vec<LogTail>,
}

#[derive(Default)]
pub struct LogTail {
    pub pod: String,
    /// It is from the container's previous run.
    pub is_previous: bool,
    pub bytes: Vec<u8>,
    /// Why the log is missing or incomplete.
    pub notice: Option<String>,
}

/// Each call creates one LogRequest.
pub async fn inspect(client: &ApiClient, app: &AppId, cluster: &ClusterName) -> Result<Inspection> {
    let request = SessionRequest::Read { app: app.clone(), clusters: vec![cluster.clone()], selector: None };
    let session = client.open_session(&request).await?;
    let offered = session.clusters.first().with_context(|| format!("{app} is not on {cluster}"))?;
    ensure!(offered.unavailable.is_empty(), "{cluster}: {}", offered.unavailable);

    let (relays, cluster) = (&session.relays(), cluster.as_str());
    let pods_and_logs = async {
        let pods = relays.pods(cluster).await;
        // The agent lists the pods in trouble first.
        let first_pods = pods.iter().flat_map(|list| &list.pods).take(MAX_PODS_WITH_LOGS);
        let mut reads = Vec::new();
        for pod in first_pods {
            if pod.restarts > 0 {
                reads.push(read_tail(relays, cluster, pod.name.clone(), true));
            }
            reads.push(read_tail(relays, cluster, pod.name.clone(), false));
        }
        (pods, join_all(reads).await)
    };
    let ((pods, logs), events) = tokio::join!(pods_and_logs, relays.events(cluster));
    let describe = |status| describe_status(&status);
    Ok(Inspection { pods: pods.map_err(describe), events: events.map_err(describe), logs })
}

async fn read_tail(relays: &Relays, cluster: &str, pod: String, is_previous: bool) -> LogTail {
    let query = LogsQuery {
        filter: Some(PodFilter { pod: pod.clone(), ..PodFilter::default() }),
        previous: is_previous,
        tail_lines: Some(TAIL_LINES),
        limit_bytes: Some(MAX_LOG_BYTES as i64),
        ..LogsQuery::default()
    };
    let mut tail = LogTail { pod, is_previous, ..LogTail::default() };
    let read = async {
        let mut relay = relays.start(cluster, Query::Logs(query)).await?;
        while let Some(output) = relay.next().await? {
            match output {
                Output::Log(chunk) => tail.bytes.extend_from_slice(&chunk.data),
                Output::Notice(notice) => tail.notice = Some(notice),
                _ => {}
            }
            // A member need not keep to the limit that it was asked for.
            if tail.bytes.len() >= MAX_LOG_BYTES {
                tail.bytes.truncate(MAX_LOG_BYTES);
                tail.notice = Some(format!("It is cut off after {} KiB.", MAX_LOG_BYTES / 1024));
                break;
            }
        }
        Ok::<_, Status>(())
    };
    match timeout(LOG_TIMEOUT, read).await {
        Ok(Ok(())) => {}
        Ok(Err(status)) => tail.notice = Some(describe_status(&status)),
        Err(_) => tail.notice = Some("The cluster did not send it in time.".into()),
    }
    tail
}
