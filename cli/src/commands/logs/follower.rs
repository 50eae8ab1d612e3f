//! Follows one cluster's logs, and resumes its query after each interruption.

use std::{collections::HashMap, time::Duration};

use flotilla_proto::grpc::wire::{LogsQuery, query::Query};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tonic::{Code, Status};

use super::reader::ClusterReader;
use crate::client::session::{ReconnectDelay, Relays, Session, describe_status, is_connection_lost};

/// A query that has lasted this long counts as working, even if the pods have nothing to say.
const SETTLED_AFTER: Duration = Duration::from_secs(15);

/// What the current session says.
pub struct HubView {
    relays: Relays,
    /// For each of the app's clusters, why it cannot be asked. The text is empty if it can.
    unavailable: HashMap<String, String>,
    /// Until then, a cluster that is away is not reported.
    quiet_until: Instant,
}

impl HubView {
    pub fn of(session: &Session, quiet_until: Instant) -> Self {
        let unavailable =
            session.clusters.iter().map(|cluster| (cluster.name.clone(), cluster.unavailable.clone()));
        Self { relays: session.relays(), unavailable: unavailable.collect(), quiet_until }
    }
}

enum Reach {
    Ready(Relays),
    HubAway,
    Away { reason: String, quiet_until: Instant },
    Left,
}

fn reach(hub: &Option<HubView>, cluster: &str) -> Reach {
    let Some(hub) = hub else { return Reach::HubAway };
    match hub.unavailable.get(cluster) {
        None => Reach::Left,
        Some(reason) if reason.is_empty() => Reach::Ready(hub.relays.clone()),
        Some(reason) => Reach::Away { reason: reason.clone(), quiet_until: hub.quiet_until },
    }
}

pub struct Ending {
    /// The cluster no longer has the app. Otherwise its query has finished, or was refused.
    pub has_left: bool,
    pub has_log: bool,
}

pub struct ClusterFollower {
    reader: ClusterReader,
    query: LogsQuery,
    hub: watch::Receiver<Option<HubView>>,
    /// False for a cluster that came later, whose agent may not have the app yet.
    expects_app: bool,
    first_asked: Option<Instant>,
    /// The start of the interruption that the user was told about, and the reason given last.
    outage: Option<(Instant, String)>,
    backoff: ReconnectDelay,
}

impl ClusterFollower {
    pub fn new(
        reader: ClusterReader,
        query: LogsQuery,
        hub: watch::Receiver<Option<HubView>>,
        expects_app: bool,
    ) -> Self {
        Self {
            reader,
            query,
            hub,
            expects_app,
            first_asked: None,
            outage: None,
            backoff: ReconnectDelay::default(),
        }
    }

    pub async fn run(mut self) -> Ending {
        let has_left = loop {
            let Some(relays) = self.wait_until_reachable().await else {
                self.reader.note(format!("{} no longer has the app.", self.reader.cluster)).await;
                break true;
            };
            let has_one_pod = self.query.filter.as_ref().is_some_and(|filter| !filter.pod.is_empty());
            let is_first_query = self.first_asked.is_none() && self.expects_app;
            match self.read(&relays).await {
                Ok(QueryEnd::Finished) if has_one_pod => break false,
                Ok(_) => {}
                // The loss of the hub is reported once, and not for each cluster.
                Err(status) if is_connection_lost(&status) => {}
                Err(status) if is_final(status.code(), has_one_pod || is_first_query) => {
                    self.reader.warn(&describe_status(&status)).await;
                    break false;
                }
                Err(status) => self.report_outage(describe_status(&status)).await,
            }
            self.backoff.wait().await;
        };
        self.reader.finish().await;
        Ending { has_left, has_log: self.reader.has_log }
    }

    /// Returns `None` if the cluster no longer has the app.
    async fn wait_until_reachable(&mut self) -> Option<Relays> {
        loop {
            let current = reach(&self.hub.borrow_and_update(), &self.reader.cluster);
            match current {
                Reach::Ready(relays) => return Some(relays),
                Reach::Left => return None,
                Reach::HubAway => {}
                Reach::Away { reason, quiet_until } if Instant::now() >= quiet_until => {
                    self.report_outage(reason).await;
                }
                Reach::Away { quiet_until, .. } => tokio::select! {
                    () = sleep_until(quiet_until) => continue,
                    changed = self.hub.changed() => if changed.is_ok() { continue },
                },
            }
            self.hub.changed().await.ok()?;
        }
    }

    async fn read(&mut self, relays: &Relays) -> Result<QueryEnd, Status> {
        let query = match self.first_asked {
            Some(first_asked) => LogsQuery {
                resume: self.reader.assembler.resume(),
                ..query_since(&self.query, first_asked.elapsed())
            },
            None => self.query.clone(),
        };
        let asked = Instant::now();

        let (mut hub, cluster) = (self.hub.clone(), self.reader.cluster.clone());
        let mut unreachable = std::pin::pin!(async {
            let _ = hub.wait_for(|hub| !matches!(reach(hub, &cluster), Reach::Ready(_))).await;
        });
        let mut relay = tokio::select! {
            relay = relays.start(&cluster, Query::Logs(query)) => relay?,
            () = &mut unreachable => return Ok(QueryEnd::Unreachable),
        };
        // A query that no agent has received is sent again as it was, with its tail.
        self.first_asked.get_or_insert(asked);
        let mut settled = std::pin::pin!(sleep(SETTLED_AFTER));
        let mut is_working = false;
        loop {
            let output = tokio::select! {
                output = relay.next() => match output? {
                    Some(output) => Some(output),
                    None => return Ok(QueryEnd::Finished),
                },
                () = &mut settled, if !is_working => None,
                () = &mut unreachable => return Ok(QueryEnd::Unreachable),
            };
            if !std::mem::replace(&mut is_working, true) {
                self.report_recovery().await;
            }
            // A query that keeps failing right after its first line must not be retried ever faster.
            if settled.deadline() <= Instant::now() {
                self.backoff = ReconnectDelay::default();
            }
            if let Some(output) = output {
                self.reader.print(output).await;
            }
        }
    }

    async fn report_outage(&mut self, reason: String) {
        let (_, reported) = self.outage.get_or_insert_with(|| (Instant::now(), String::new()));
        if *reported != reason {
            reported.clone_from(&reason);
            self.reader.warn(&format!("{reason}; its lines are missing until it is back")).await;
        }
    }

    async fn report_recovery(&mut self) {
        if let Some((since, _)) = self.outage.take() {
            let (cluster, seconds) = (&self.reader.cluster, since.elapsed().as_secs());
            let line = format!(
                "{cluster} is back after {seconds}s. Each log resumes where it stopped, unless its pod is gone."
            );
            self.reader.note(line).await;
        }
    }
}

enum QueryEnd {
    Finished,
    /// The hub or the cluster has gone away, or the cluster has lost the app.
    Unreachable,
}

/// Returns whether asking again would be refused in the same way. What is not found may yet appear, unless it
/// `must_exist` already, in which case its name is probably mistyped.
fn is_final(code: Code, must_exist: bool) -> bool {
    match code {
        Code::InvalidArgument | Code::Unimplemented => true,
        Code::NotFound | Code::PermissionDenied | Code::FailedPrecondition => must_exist,
        _ => false,
    }
}

/// Returns the query for what `original`, had it been sent `elapsed` ago, would have gone on to print. It has no tail,
/// which would drop lines of the pods that started in that time.
pub fn query_since(original: &LogsQuery, elapsed: Duration) -> LogsQuery {
    let since_then = elapsed.as_secs().cast_signed() + 1;
    let since_seconds = match original.tail_lines {
        Some(_) => Some(since_then),
        None => original.since_seconds.map(|seconds| seconds + since_then),
    };
    LogsQuery { since_seconds, tail_lines: None, ..original.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_query_covers_all_the_time_since_the_first() {
        for (tail_lines, since_seconds, expected) in [
            (Some(10), None, Some(31)),
            (Some(0), Some(600), Some(31)),
            (None, Some(600), Some(631)),
            (None, None, None),
        ] {
            let original = LogsQuery { tail_lines, since_seconds, ..LogsQuery::default() };
            let later = query_since(&original, Duration::from_millis(30_500));
            assert_eq!((later.tail_lines, later.since_seconds), (None, expected));
        }
    }
}
