//! Reads one cluster's answer to a query for logs, and prints it.

use std::time::Duration;

use flotilla_proto::grpc::wire::{LogsQuery, output::Output, query::Query};
use tokio::time::timeout;
use tonic::Status;

use super::{
    format::LogItem,
    lines::{LineAssembler, Times},
};
use crate::{client::session::Relays, view::printer::Printer};

/// Without `--follow`, a cluster that is silent for this long is named, and after `GIVE_UP_AFTER` more it is dropped.
const SLOW_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(25);

pub struct ClusterReader {
    pub cluster: String,
    pub assembler: LineAssembler,
    /// Some container's log has arrived, though it may have been empty.
    pub has_log: bool,
    has_notice: bool,
    printer: Printer<LogItem>,
}

impl ClusterReader {
    pub fn new(cluster: &str, times: Times, printer: Printer<LogItem>) -> Self {
        let assembler = LineAssembler::new(cluster, times);
        Self { cluster: cluster.into(), assembler, has_log: false, has_notice: false, printer }
    }

    pub async fn note(&self, line: String) {
        self.printer.print(LogItem::Note(line)).await;
    }

    pub async fn warn(&self, message: &str) {
        self.note(format!("warning: {}: {message}", self.cluster)).await;
    }

    /// This must not be cancelled if the query may be resumed, since it moves the position before it prints.
    pub async fn print(&mut self, output: Output) {
        match output {
            Output::Log(chunk) => {
                self.has_log = true;
                for lines in self.assembler.push(chunk) {
                    self.printer.print(LogItem::Lines(lines)).await;
                }
            }
            Output::Notice(notice) => {
                self.has_notice = true;
                self.note(format!("{}: {notice}", self.cluster)).await;
            }
            _ => {}
        }
    }

    pub async fn finish(&mut self) {
        for lines in self.assembler.finish() {
            self.printer.print(LogItem::Lines(lines)).await;
        }
    }

    /// Reads a query that does not follow. Returns `false` if the cluster only said why it has no log to give.
    pub async fn read_once(&mut self, relays: &Relays, query: LogsQuery) -> Result<bool, Status> {
        let result = self.read_to_end(relays, query).await;
        self.finish().await;
        result.map(|()| self.has_log || !self.has_notice)
    }

    async fn read_to_end(&mut self, relays: &Relays, query: LogsQuery) -> Result<(), Status> {
        let mut relay = self.patiently(relays.start(&self.cluster, Query::Logs(query))).await?;
        while let Some(output) = self.patiently(relay.next()).await? {
            self.print(output).await;
        }
        Ok(())
    }

    /// Only the wait for the cluster is timed, so a reader that stalls is not taken for a slow cluster.
    async fn patiently<T>(&self, step: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let mut step = std::pin::pin!(step);
        if let Ok(result) = timeout(SLOW_AFTER, &mut step).await {
            return result;
        }
        self.note(format!("Still waiting for {}.", self.cluster)).await;
        timeout(GIVE_UP_AFTER, step).await.unwrap_or_else(|_| {
            let seconds = (SLOW_AFTER + GIVE_UP_AFTER).as_secs();
            Err(Status::deadline_exceeded(format!("it sent nothing for {seconds}s")))
        })
    }
}
