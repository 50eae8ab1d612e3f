//! Follows one container's log through broken reads and restarts, until its pod has ended or is gone.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::api::LogParams;
use tokio::{sync::watch, time::timeout};
use tonic::{Code, Status};

use super::{
    cursor::Cursor,
    source::{ContainerId, LogSource, from_time},
};
use crate::access::pod::Instance;

/// The pause before a read is resumed doubles from the first of these to the second, while reads bring nothing.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// What the pod's status last said. Its sender is dropped when the pod is gone.
#[derive(Clone, PartialEq)]
pub struct ContainerView {
    /// The error says why the container has not run yet.
    pub instance: Result<Instance, String>,
    pub has_pod_ended: bool,
}

pub struct ContainerFollower {
    source: Arc<LogSource>,
    id: ContainerId,
    /// Where a read starts while the cursor has no place.
    start: LogParams,
    began: Timestamp,
    cursor: Cursor,
    bytes_left: usize,
    /// Some output has been sent since the last chunk that was marked as the last.
    is_read_open: bool,
    /// The user has been told that the log cannot be read, and it has not been read since.
    has_reported_failure: bool,
    pause: Duration,
}

impl ContainerFollower {
    /// The log of a pod that is newer than the query is read from its start.
    pub fn new(source: Arc<LogSource>, id: ContainerId, is_new_pod: bool) -> Self {
        let start = if is_new_pod { LogParams::default() } else { source.options_for(&id) };
        Self {
            start: LogParams { timestamps: true, limit_bytes: None, ..start },
            began: Timestamp::now(),
            cursor: Cursor::new(source.options.timestamps),
            bytes_left: source
                .options
                .limit_bytes
                .and_then(|limit| limit.try_into().ok())
                .unwrap_or(usize::MAX),
            is_read_open: false,
            has_reported_failure: false,
            pause: MIN_PAUSE,
            source,
            id,
        }
    }

    pub async fn run(mut self, mut views: watch::Receiver<ContainerView>) -> Result<(), Status> {
        let (mut last_restarts, mut has_reported_wait) = (None, false);
        while self.bytes_left > 0 {
            let ContainerView { instance, has_pod_ended } = views.borrow_and_update().clone();
            let is_complete = match instance {
                Ok(instance) => {
                    if let Some(before) = last_restarts.replace(instance.restarts) {
                        self.catch_up(instance.restarts.saturating_sub(before)).await?;
                    }
                    self.read_latest(instance, has_pod_ended).await?
                }
                Err(reason) => {
                    if !std::mem::replace(&mut has_reported_wait, true) {
                        self.source.reply.notice(&reason).await?;
                    }
                    // All that it will log is later than the query, even if its first run ends before it is seen.
                    last_restarts.get_or_insert(0);
                    self.start.tail_lines = None;
                    true
                }
            };
            if is_complete {
                self.end_read().await?;
                if has_pod_ended || views.changed().await.is_err() {
                    break;
                }
            } else if let Ok(Err(_pod_is_gone)) = timeout(self.pause, views.changed()).await {
                break;
            }
        }
        self.end_read().await
    }

    /// After a restart, reads what is left of the run before. The kubelet keeps no earlier one.
    async fn catch_up(&mut self, new_restarts: u32) -> Result<(), Status> {
        if new_restarts == 0 {
            return Ok(());
        }
        // Nearly always that run has been read to its end, so a failure here is not worth a notice.
        self.read(true).await.ok();
        self.end_read().await?;
        self.start.tail_lines = None;
        let id = &self.id;
        let sentence = match new_restarts {
            1 => format!("{id} has restarted"),
            _ => format!("{id} has restarted {new_restarts} times, so some of its lines may be missing"),
        };
        self.source.reply.notice(&sentence).await
    }

    /// Returns whether there is nothing more to read until the container's status changes.
    async fn read_latest(&mut self, instance: Instance, has_pod_ended: bool) -> Result<bool, Status> {
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        let Err(status) = self.read(false).await else {
            // A read also ends when a kubelet restarts, so its end counts only if the container had stopped before.
            return Ok(!instance.is_running);
        };
        // A pod that has just been deleted is no failure.
        let is_gone = status.code() == Code::NotFound && self.is_read_open;
        if !is_gone && !std::mem::replace(&mut self.has_reported_failure, true) {
            self.source.report_failure(&self.id, &status).await?;
        }
        Ok(has_pod_ended && status.code() != Code::Unavailable)
    }

    async fn read(&mut self, previous: bool) -> Result<(), Status> {
        let source = self.source.clone();
        let _room = match timeout(MIN_PAUSE, source.room()).await {
            Ok(room) => room,
            Err(_) => {
                let sentence =
                    format!("{} must wait, because the agent is reading too many other logs", self.id);
                source.reply.notice(&sentence).await?;
                source.room().await
            }
        };
        let mut params = LogParams { previous, follow: !previous, ..self.start.clone() };
        let waited = Timestamp::now().duration_since(self.began).as_secs().max(0);
        params.since_seconds = params.since_seconds.map(|seconds| seconds.saturating_add(waited));
        if let Some(time) = self.cursor.resume() {
            params = from_time(params, time);
        }
        let opened_at = Timestamp::now();
        let mut body = source.open(&self.id, params).await?;
        self.has_reported_failure = false;
        if self.start.tail_lines == Some(0) {
            // To ask for no earlier lines again would lose those that are written between two reads.
            self.start = from_time(self.start.clone(), opened_at);
        }
        while self.bytes_left > 0
            && let Some(chunk) = body.next().await?
        {
            let mut output = self.cursor.advance(&chunk);
            output.truncate(self.bytes_left);
            self.bytes_left -= output.len();
            if !output.is_empty() {
                (self.is_read_open, self.pause) = (true, MIN_PAUSE);
                source.send(&self.id, output.into()).await?;
            }
        }
        Ok(())
    }

    async fn end_read(&mut self) -> Result<(), Status> {
        if std::mem::take(&mut self.is_read_open) {
            self.cursor.close_line();
            self.source.send_end(&self.id).await?;
        }
        Ok(())
    }
}
