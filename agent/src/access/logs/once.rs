//! Reads what some containers have logged so far.
//!
//! The logs are opened at the same time, so that an unreachable kubelet holds up no other. They are then passed on one
//! after another, so that each container's lines stay together.

use futures::future::try_join_all;
use tokio::{sync::Mutex, time::timeout};
use tonic::Status;

use super::source::{ContainerId, LogSource, MAX_CONTAINERS};
use crate::access::{member_api::CALL_TIMEOUT, selection::Selection};

pub async fn read(source: &LogSource, selection: Selection) -> Result<(), Status> {
    let left_out = selection.pods.len().saturating_sub(MAX_CONTAINERS) + selection.omitted;
    let mut containers = Vec::new();
    let mut notices = Vec::new();
    for pod in selection.pods.into_iter().take(MAX_CONTAINERS) {
        let Some(container) = pod.container(&selection.filter.container) else { continue };
        match pod.instance(container) {
            Ok(_) => containers.push(ContainerId { pod: pod.name().into(), container: container.into() }),
            Err(reason) => notices.push(reason),
        }
    }
    if left_out > 0 {
        source.report_left_out(left_out).await?;
    }
    for notice in notices {
        source.reply.notice(&notice).await?;
    }
    let turn = Mutex::new(());
    try_join_all(containers.iter().map(|id| read_container(source, id, &turn))).await.map(drop)
}

async fn read_container(source: &LogSource, id: &ContainerId, turn: &Mutex<()>) -> Result<(), Status> {
    let _room = source.room().await;
    let mut body = match source.open(id, source.options_for(id)).await {
        Ok(body) => body,
        Err(status) => return source.report_failure(id, &status).await,
    };
    let _turn = turn.lock().await;
    let failure = loop {
        match timeout(CALL_TIMEOUT, body.next()).await {
            Ok(Ok(Some(chunk))) => source.send(id, chunk).await?,
            Ok(Ok(None)) => return source.send_end(id).await,
            Ok(Err(status)) => break status,
            Err(_) => break Status::unavailable(format!("its kubelet was silent for {CALL_TIMEOUT:?}")),
        }
    };
    source.send_end(id).await?;
    source.reply.notice(&format!("the rest of {id} is missing: {}", failure.message())).await
}
