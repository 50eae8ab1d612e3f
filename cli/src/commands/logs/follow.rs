//! Keeps `logs --follow` going: replaces a lost session, and starts a follower for each cluster that gets the app.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use flotilla_proto::grpc::wire::{LogsQuery, SessionCluster};
use tokio::{sync::watch, task::JoinSet, time::Instant};

use super::{
    follower::{ClusterFollower, Ending, HubView, query_since},
    format::LogItem,
    lines::Times,
    reader::ClusterReader,
};
use crate::{
    client::{
        ApiClient,
        session::{Session, SessionRequest, explain_loss},
    },
    commands::cluster_choice::left_out_notice,
    view::printer::Printer,
};

/// After a failover every cluster is away until its agent has found the new leader, which is not worth a warning.
const RECONNECT_GRACE: Duration = Duration::from_secs(5);

pub struct FleetFollower {
    query: LogsQuery,
    times: Times,
    max_clusters: usize,
    printer: Printer<LogItem>,
    started: Instant,
    /// It holds `None` while the hub is away.
    hub: watch::Sender<Option<HubView>>,
    followers: JoinSet<(String, Ending)>,
    clusters: HashMap<String, ClusterState>,
    /// When each cluster last left. If it comes back, what it printed until then is not read again.
    left_at: HashMap<String, Instant>,
    most_left_out: usize,
    has_read: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClusterState {
    /// It had the app at the start, but is away or over the limit.
    Waiting,
    /// It got the app later, and has not been followed yet.
    Joined,
    Followed,
    /// Its follower has ended, and asking again would not help.
    Done,
}

impl FleetFollower {
    pub fn new(query: LogsQuery, times: Times, max_clusters: usize, printer: Printer<LogItem>) -> Self {
        Self {
            query,
            times,
            max_clusters,
            printer,
            started: Instant::now(),
            hub: watch::Sender::new(None),
            followers: JoinSet::new(),
            clusters: HashMap::new(),
            left_at: HashMap::new(),
            most_left_out: 0,
            has_read: false,
        }
    }

    /// Returns only when nothing is left to follow, with whether any log was read.
    pub async fn run(
        mut self,
        client: &ApiClient,
        request: &SessionRequest,
        mut session: Session,
    ) -> Result<bool> {
        let mut quiet_until = self.started;
        let mut is_start = true;
        loop {
            self.hub.send_replace(Some(HubView::of(&session, quiet_until)));
            self.start_followers(&session.clusters, std::mem::take(&mut is_start)).await;
            tokio::select! {
                change = session.changed() => if let Err(status) = change {
                    self.hub.send_replace(None);
                    drop(session);
                    let lost_at = Instant::now();
                    self.note(explain_loss(&status)?).await;
                    session = client.reopen_session(request).await?;
                    quiet_until = Instant::now() + RECONNECT_GRACE;
                    self.note(format!(
                        "The hub is back after {}s. Each log resumes where it stopped, unless its pod is gone.",
                        lost_at.elapsed().as_secs()
                    )).await;
                },
                Some(ended) = self.followers.join_next() => {
                    let (cluster, ending) = ended?;
                    if self.record_ending(cluster, ending) {
                        return Ok(self.has_read);
                    }
                }
            }
        }
    }

    /// Returns whether the command is over. It is not when the app has left its last cluster, since it may be moving.
    fn record_ending(&mut self, cluster: String, ending: Ending) -> bool {
        self.has_read |= ending.has_log;
        if ending.has_left {
            self.clusters.remove(&cluster);
            self.left_at.insert(cluster, Instant::now());
            return false;
        }
        self.clusters.insert(cluster, ClusterState::Done);
        self.followers.is_empty()
    }

    /// A cluster keeps its place until it loses the app, however the order changes.
    async fn start_followers(&mut self, offered: &[SessionCluster], is_start: bool) {
        let names: HashSet<_> = offered.iter().map(|cluster| &cluster.name).collect();
        self.clusters.retain(|name, state| *state == ClusterState::Followed || names.contains(name));
        let mut left_out = 0;
        for SessionCluster { name, unavailable } in offered {
            let is_new = !is_start && !self.clusters.contains_key(name);
            let first_state = if is_start { ClusterState::Waiting } else { ClusterState::Joined };
            let query = match *self.clusters.entry(name.clone()).or_insert(first_state) {
                ClusterState::Followed | ClusterState::Done => continue,
                ClusterState::Waiting => self.query.clone(),
                ClusterState::Joined => match self.left_at.get(name) {
                    Some(left_at) => query_since(
                        &LogsQuery { tail_lines: Some(0), ..self.query.clone() },
                        left_at.elapsed(),
                    ),
                    None => query_since(&self.query, self.started.elapsed()),
                },
            };
            if !unavailable.is_empty() {
                if is_new {
                    self.note(format!("warning: {name}: {unavailable}")).await;
                }
            } else if self.followers.len() >= self.max_clusters {
                left_out += 1;
            } else {
                if !is_start {
                    self.note(format!("Now following {name} too.")).await;
                }
                self.clusters.insert(name.clone(), ClusterState::Followed);
                let reader = ClusterReader::new(name, self.times, self.printer.clone());
                let follower = ClusterFollower::new(reader, query, self.hub.subscribe(), is_start);
                let name = name.clone();
                self.followers.spawn(async move { (name, follower.run().await) });
            }
        }
        if left_out > self.most_left_out && !is_start {
            self.note(left_out_notice(self.max_clusters, left_out)).await;
        }
        self.most_left_out = self.most_left_out.max(left_out);
    }

    async fn note(&self, line: String) {
        self.printer.print(LogItem::Note(line)).await;
    }
}
