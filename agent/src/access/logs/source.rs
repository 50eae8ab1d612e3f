//! What the reads of one query for logs share: its options, its share of the agent's connections, and its reply.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use flotilla_proto::grpc::wire::{self, output::Output};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{api::LogParams, client::Body};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};
use tonic::Status;

use crate::access::{
    member_api::{MemberApi, to_status},
    reply::{MAX_CHUNK_BYTES, Reply},
};

/// How many containers one query reads.
pub const MAX_CONTAINERS: usize = 20;
/// Each query may always read one log. All queries together may read this many more. That bounds the memory, since the
/// HTTP client may buffer 400 KiB for each log whose reader has stalled.
pub const MAX_SHARED_READS: usize = 96;
/// A kubelet sends each line by itself. Waiting this long for more saves a message for each.
const GATHER_TIME: Duration = Duration::from_millis(2);
const MAX_RESUME_POSITIONS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerId {
    pub pod: String,
    pub container: String,
}

impl std::fmt::Display for ContainerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.pod, self.container)
    }
}

pub struct LogSource {
    api: MemberApi,
    pub reply: Reply,
    /// The query's options, for a container that it does not resume.
    pub options: LogParams,
    pub resume: HashMap<ContainerId, Timestamp>,
    own_read: Semaphore,
    shared_reads: Arc<Semaphore>,
}

impl LogSource {
    pub fn new(
        api: MemberApi,
        query: wire::LogsQuery,
        shared_reads: Arc<Semaphore>,
        reply: Reply,
    ) -> Result<Self, Status> {
        let wire::LogsQuery { previous, since_seconds, tail_lines, timestamps, limit_bytes, resume, .. } =
            query;
        for (name, value, least) in
            [("--since", since_seconds, 1), ("--tail", tail_lines, 0), ("the limit on bytes", limit_bytes, 1)]
        {
            if value.is_some_and(|value| value < least) {
                return Err(Status::invalid_argument(format!("{name} must be at least {least}")));
            }
        }
        let parse = |wire::LogPosition { pod, container, time }| match time.parse() {
            Ok(time) => Ok((ContainerId { pod, container }, time)),
            Err(_) => {
                Err(Status::invalid_argument(format!("cannot resume from {time:?}, which is not a time")))
            }
        };
        let resume = resume.into_iter().take(MAX_RESUME_POSITIONS).map(parse).collect::<Result<_, _>>()?;
        let options = LogParams {
            previous,
            since_seconds,
            tail_lines,
            timestamps,
            limit_bytes,
            ..LogParams::default()
        };
        Ok(Self { api, reply, options, resume, own_read: Semaphore::new(1), shared_reads })
    }

    /// Returns the query's options for one container.
    pub fn options_for(&self, id: &ContainerId) -> LogParams {
        match self.resume.get(id) {
            Some(&time) => from_time(self.options.clone(), time),
            None => self.options.clone(),
        }
    }

    /// Waits until one more log may be opened.
    pub async fn room(&self) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            permit = self.own_read.acquire() => permit.ok(),
            permit = self.shared_reads.acquire() => permit.ok(),
        }
    }

    pub async fn open(&self, id: &ContainerId, params: LogParams) -> Result<LogBody, Status> {
        let params = LogParams { container: Some(id.container.clone()), ..params };
        let body = self.api.open(self.api.pods().logs(&id.pod, &params)).await?;
        Ok(LogBody { body, unread: Bytes::new(), end: None })
    }

    /// Sends the bytes of a log, in as many chunks as it takes.
    pub async fn send(&self, id: &ContainerId, mut data: Bytes) -> Result<(), Status> {
        while !data.is_empty() {
            self.send_chunk(id, data.split_to(data.len().min(MAX_CHUNK_BYTES)), false).await?;
        }
        Ok(())
    }

    pub async fn send_end(&self, id: &ContainerId) -> Result<(), Status> {
        self.send_chunk(id, Bytes::new(), true).await
    }

    async fn send_chunk(&self, id: &ContainerId, data: Bytes, is_last: bool) -> Result<(), Status> {
        let ContainerId { pod, container } = id.clone();
        self.reply.send(Output::Log(wire::LogChunk { pod, container, data, is_last })).await
    }

    pub async fn report_failure(&self, id: &ContainerId, status: &Status) -> Result<(), Status> {
        self.reply.notice(&format!("cannot read {id}: {}", status.message())).await
    }

    pub async fn report_left_out(&self, count: usize) -> Result<(), Status> {
        let pods = if count == 1 { "pod is" } else { "pods are" };
        let sentence = format!(
            "{count} more {pods} left out, as at most {MAX_CONTAINERS} are read at once; choose with --pod or --process"
        );
        self.reply.notice(&sentence).await
    }
}

/// Makes a read start at a time, whatever else the options say of its start.
pub fn from_time(params: LogParams, time: Timestamp) -> LogParams {
    // kube panics on a time that it cannot round down.
    let time = time.max(Timestamp::UNIX_EPOCH);
    LogParams { since_time: Some(time), since_seconds: None, tail_lines: None, ..params }
}

/// An open log.
pub struct LogBody {
    body: Body,
    /// What did not fit in the last chunk.
    unread: Bytes,
    end: Option<Result<(), Status>>,
}

impl LogBody {
    /// Returns the next chunk, or `None` at the end. A failure comes after all the bytes that arrived before it.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        self.fill().await;
        if self.unread.is_empty() {
            return self.end.clone().unwrap_or(Ok(())).map(|()| None);
        }
        let mut chunk = Vec::new();
        let gather = async {
            while !self.unread.is_empty() && chunk.len() < MAX_CHUNK_BYTES {
                let room = MAX_CHUNK_BYTES - chunk.len();
                chunk.extend_from_slice(&self.unread.split_to(self.unread.len().min(room)));
                self.fill().await;
            }
        };
        timeout_at(Instant::now() + GATHER_TIME, gather).await.ok();
        Ok(Some(chunk.into()))
    }

    /// Waits until there are unread bytes, or the log has ended.
    async fn fill(&mut self) {
        while self.unread.is_empty() && self.end.is_none() {
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => self.end = Some(Err(to_status(&error))),
                None => self.end = Some(Ok(())),
            }
        }
    }
}
