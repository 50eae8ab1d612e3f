//! Reads what some containers have logged so far.
//!
//! The logs are opened at the same time, so that an unreachable kubelet holds up no other. They are then passed on one
//! after another, so that each container's lines stay together.

use futures::future::try_join_all;
use kube::api::LogParams;
use tokio::{sync::Mutex, time::timeout};
use tonic::Status;

use super::source::{ContainerId, LogSource, MAX_CONTAINERS};
use crate::access::{member_api::CALL_TIMEOUT, pod::Run, selection::PodSelection};

pub async fn read(source: &LogSource, selection: PodSelection) -> Result<(), Status> {
    let mut left_out = selection.omitted;
    let mut containers = Vec::new();
    let mut notices = Vec::new();
    let has_pods = !selection.pods.is_empty();
    for pod in selection.pods {
        let Some(container) = pod.container(&selection.filter.container) else { continue };
        let run = if source.options.previous { pod.previous_run(container) } else { Some(Run::Latest) };
        match (pod.instance(container), run) {
            // Most pods have never restarted, and a notice for each would bury the crash.
            (Ok(_), None) => {}
            _ if containers.len() + notices.len() == MAX_CONTAINERS => left_out += 1,
            (Ok(_), Some(run)) => {
                containers.push((ContainerId { pod: pod.name().into(), container: container.into() }, run))
            }
            (Err(reason), _) => notices.push(reason),
        }
    }
    if has_pods && containers.is_empty() && notices.is_empty() {
        notices.push("no container has crashed or restarted, so there is no previous log".into());
    }
    if left_out > 0 {
        source.report_left_out(left_out).await?;
    }
    for notice in notices {
        source.reply.notice(&notice).await?;
    }
    let turn = Mutex::new(());
    try_join_all(containers.iter().map(|(id, run)| read_container(source, id, *run, &turn))).await.map(drop)
}

async fn read_container(
    source: &LogSource,
    id: &ContainerId,
    run: Run,
    turn: &Mutex<()>,
) -> Result<(), Status> {
    let _room = source.room().await;
    let options = LogParams { previous: run == Run::BeforeLatest, ..source.options_for(id) };
    let mut body = match source.open(id, options).await {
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
