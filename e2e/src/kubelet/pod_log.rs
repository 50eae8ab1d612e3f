//! What a stand-in pod prints, and the kubelet's options for reading it.

use std::{
    convert::Infallible,
    io::Write,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use axum::body::Bytes;
use futures::{Stream, stream};
use jiff::{SignedDuration, Timestamp};

const CHUNK_BYTES: usize = 32 * 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How many lines of a flood there are for a reader that does not follow it.
const FLOOD_BACKLOG: u64 = 100;

#[derive(Clone)]
pub enum PodLog {
    /// A web server's access log, with a line every three seconds.
    Requests,
    /// `line 0`, `line 1` and so on, five a second.
    Counter,
    /// Lines of 1 KiB without end, as fast as they are read.
    Flood,
    /// These lines, all written as the pod starts.
    Lines(Arc<[Bytes]>),
}

impl PodLog {
    /// Returns a log that holds exactly these bytes.
    pub fn of(content: impl Into<Bytes>) -> Self {
        let content = content.into();
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        Self::Lines(lines.map(|line| content.slice_ref(line)).collect())
    }

    fn nanos_between_lines(&self) -> u64 {
        match self {
            Self::Requests => 3_000_000_000,
            Self::Counter => 200_000_000,
            Self::Flood | Self::Lines(_) => 1,
        }
    }

    fn write_line(&self, number: u64, to: &mut Vec<u8>) {
        const PATHS: [&str; 5] = ["/", "/products", "/cart", "/products/42", "/search?q=boats"];
        match self {
            Self::Requests => {
                let (client, path) = (number * 37 % 250 + 2, PATHS[number as usize % PATHS.len()]);
                let millis = number * 7 % 23 + 2;
                to.extend(format!("203.0.113.{client} \"GET {path} HTTP/1.1\" 200 {millis}ms\n").bytes());
            }
            Self::Counter => to.extend(format!("line {number}\n").bytes()),
            Self::Flood => {
                to.extend_from_slice(&[b'x'; 1023]);
                to.push(b'\n');
            }
            Self::Lines(lines) => to.extend_from_slice(&lines[number as usize]),
        }
    }
}

/// The query of a request to `/containerLogs`.
#[derive(Default)]
pub(super) struct ReadOptions {
    pub previous: bool,
    follow: bool,
    timestamps: bool,
    since: Option<Timestamp>,
    tail_lines: Option<u64>,
    limit_bytes: Option<usize>,
}

impl ReadOptions {
    pub fn parse(query: &str, now: Timestamp) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            match key {
                "previous" => options.previous = value.parse()?,
                "follow" => options.follow = value.parse()?,
                "timestamps" => options.timestamps = value.parse()?,
                "sinceSeconds" => {
                    options.since = now.checked_sub(SignedDuration::from_secs(value.parse()?)).ok();
                }
                "sinceTime" => options.since = Some(value.replace("%3A", ":").replace("%2B", "+").parse()?),
                "tailLines" => options.tail_lines = Some(value.parse()?),
                "limitBytes" => options.limit_bytes = Some(value.parse()?),
                _ => {}
            }
        }
        Ok(options)
    }
}

/// One run of a pod. Each line follows from its number, so nothing is stored.
pub(super) struct PodRun {
    pub log: PodLog,
    pub started: Timestamp,
    pub ended: OnceLock<Timestamp>,
}

impl PodRun {
    fn nanos_since_start(&self, time: Timestamp) -> u64 {
        time.duration_since(self.started).as_nanos().try_into().unwrap_or(0)
    }

    fn line_count(&self, now: Timestamp, follow: bool) -> u64 {
        let ended = self.ended.get().copied();
        match &self.log {
            PodLog::Lines(lines) => lines.len() as u64,
            PodLog::Flood if follow && ended.is_none() => u64::MAX,
            PodLog::Flood => FLOOD_BACKLOG,
            log => self.nanos_since_start(ended.unwrap_or(now)) / log.nanos_between_lines() + 1,
        }
    }

    fn first_line(&self, options: &ReadOptions, now: Timestamp) -> u64 {
        let by_time = options.since.map_or(0, |since| self.nanos_since_start(since));
        let by_tail = options.tail_lines.map_or(0, |tail| self.line_count(now, false).saturating_sub(tail));
        by_time.div_ceil(self.log.nanos_between_lines()).max(by_tail)
    }

    /// Returns the lines from `next` on that fit in a chunk, and advances `next` past them.
    fn chunk(&self, next: &mut u64, options: &ReadOptions, now: Timestamp) -> Vec<u8> {
        let (mut chunk, count) = (Vec::new(), self.line_count(now, options.follow));
        while *next < count && chunk.len() < CHUNK_BYTES {
            if options.timestamps {
                let time = self.started + Duration::from_nanos(*next * self.log.nanos_between_lines());
                // Writing to a vector cannot fail.
                let _ = write!(chunk, "{time:.9} ");
            }
            self.log.write_line(*next, &mut chunk);
            *next += 1;
        }
        chunk
    }

    pub fn read(self: Arc<Self>, options: ReadOptions) -> impl Stream<Item = Result<Vec<u8>, Infallible>> {
        let opened = Timestamp::now();
        let (first, bytes_left) =
            (self.first_line(&options, opened), options.limit_bytes.unwrap_or(usize::MAX));
        stream::unfold(
            (self, options, first, bytes_left),
            move |(run, options, mut next, bytes_left)| async move {
                loop {
                    let is_last = !options.follow || run.ended.get().is_some() || bytes_left == 0;
                    let mut chunk = run.chunk(
                        &mut next,
                        &options,
                        if options.follow { Timestamp::now() } else { opened },
                    );
                    chunk.truncate(bytes_left);
                    if !chunk.is_empty() {
                        let bytes_left = bytes_left - chunk.len();
                        return Some((Ok(chunk), (run, options, next, bytes_left)));
                    }
                    if is_last {
                        return None;
                    }
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            },
        )
    }
}
