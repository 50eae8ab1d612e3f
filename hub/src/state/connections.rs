//! The agents' connections: each cluster's current stream, with its last heartbeat and its outbox.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use flotilla_planner::{ConnectionState, UnreachableCause};
use flotilla_proto::{AppId, ClusterName, Heartbeat, Instruction};
use tokio::sync::Notify;

/// As many as a cluster may have relays. Any older ticket belongs to a relay that has stopped waiting.
const MAX_SUMMONSES: usize = 64;

/// Identifies one stream of a cluster, so that a stream that was replaced can no longer act for it.
#[derive(Clone, Debug)]
pub struct StreamId {
    pub cluster: ClusterName,
    number: u64,
}

/// What an agent says about itself when it connects.
pub struct AgentInfo {
    pub version: String,
    /// Whether it connected through an address that the hub no longer advertises.
    pub by_former_address: bool,
    pub capabilities: Arc<BTreeSet<String>>,
}

/// What a stream is to send next.
pub enum Outgoing {
    Instruction(Instruction),
    Nothing,
    /// The stream is no longer its cluster's current one, and must close.
    Ended,
}

/// Why the hub accepts nothing more from a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamError {
    Ended,
    TooManyApps,
}

impl StreamError {
    pub const fn message(self) -> &'static str {
        match self {
            Self::Ended => "the cluster was removed, replaced or unapproved, or has opened another stream",
            Self::TooManyApps => "the agent reported too many apps",
        }
    }
}

pub(crate) struct AgentStream {
    number: u64,
    pub agent: AgentInfo,
    /// How far the agent's clock is ahead of the hub's.
    pub clock_skew_seconds: i64,
    pub last_heartbeat: Option<Heartbeat>,
    /// How many apps have this cluster in `AppEntry::copies`.
    pub slots: usize,
    /// How many of those apps run on the cluster.
    pub running_apps: usize,
    /// Only the latest instruction for each app, so that a slow agent cannot make it grow.
    outbox: BTreeMap<AppId, Arc<Instruction>>,
    /// The tickets of the relays for which the agent is to dial.
    summonses: VecDeque<Bytes>,
    /// Notified when there is something to send, and when the stream has ended.
    pub outbox_changed: Arc<Notify>,
}

impl AgentStream {
    /// Returns whether the agent has reported all its slots, which it does before its first heartbeat.
    pub fn has_listed_slots(&self) -> bool {
        self.last_heartbeat.is_some()
    }

    pub fn has_outgoing(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// The caller must see to it that the stream is woken.
    pub fn push_outgoing(&mut self, instruction: Arc<Instruction>) {
        self.outbox.insert(instruction.app.clone(), instruction);
    }

    pub fn push_summons(&mut self, ticket: Bytes) {
        if self.summonses.len() >= MAX_SUMMONSES {
            self.summonses.pop_front();
        }
        self.summonses.push_back(ticket);
        self.outbox_changed.notify_one();
    }

    pub fn pop_summons(&mut self) -> Option<Bytes> {
        self.summonses.pop_front()
    }

    pub fn pop_outgoing(&mut self) -> Option<Instruction> {
        let (_, instruction) = self.outbox.pop_first()?;
        Some(Arc::unwrap_or_clone(instruction))
    }
}

struct ClusterConnection {
    /// The time of the last heartbeat with working watches. Before the first, when the agent could first have connected.
    last_healthy: Instant,
    stream: Option<AgentStream>,
}

/// Has an entry for each MemberCluster, whether or not its agent is connected.
pub(crate) struct Connections {
    clusters: BTreeMap<ClusterName, ClusterConnection>,
    streams_opened: u64,
    /// Those of the agent that connected last.
    last_capabilities: Arc<BTreeSet<String>>,
    lost_after: Duration,
}

impl Connections {
    pub fn new(lost_after: Duration) -> Self {
        Self { clusters: BTreeMap::new(), streams_opened: 0, last_capabilities: Arc::default(), lost_after }
    }

    /// Gives the cluster a full `--lost-after` from now before it counts as unreachable. Adds the cluster if it is new.
    pub fn reset_lost_after_timer(&mut self, cluster: &ClusterName, now: Instant) {
        let new_connection = || ClusterConnection { last_healthy: now, stream: None };
        self.clusters.entry(cluster.clone()).or_insert_with(new_connection).last_healthy = now;
    }

    pub fn remove_cluster(&mut self, cluster: &ClusterName) {
        self.clusters.remove(cluster);
    }

    /// Registers a stream for a cluster that has none. Returns its id, and the signal that its outbox has changed.
    pub fn open_stream(
        &mut self,
        cluster: &ClusterName,
        mut agent: AgentInfo,
    ) -> Option<(StreamId, Arc<Notify>)> {
        // Most agents have the same capabilities, which take some KiB.
        if agent.capabilities == self.last_capabilities {
            agent.capabilities = self.last_capabilities.clone();
        }
        self.last_capabilities = agent.capabilities.clone();
        let connection = self.clusters.get_mut(cluster)?;
        self.streams_opened += 1;
        let outbox_changed = Arc::new(Notify::new());
        connection.stream = Some(AgentStream {
            number: self.streams_opened,
            agent,
            clock_skew_seconds: 0,
            last_heartbeat: None,
            slots: 0,
            running_apps: 0,
            outbox: BTreeMap::new(),
            summonses: VecDeque::new(),
            outbox_changed: outbox_changed.clone(),
        });
        Some((StreamId { cluster: cluster.clone(), number: self.streams_opened }, outbox_changed))
    }

    /// Removes the cluster's stream, and wakes its writer so that it closes.
    pub fn take_stream(&mut self, cluster: &ClusterName) -> Option<AgentStream> {
        let stream = self.clusters.get_mut(cluster)?.stream.take()?;
        stream.outbox_changed.notify_one();
        Some(stream)
    }

    pub fn stream_of(&self, cluster: &ClusterName) -> Option<&AgentStream> {
        self.clusters.get(cluster)?.stream.as_ref()
    }

    pub fn stream_of_mut(&mut self, cluster: &ClusterName) -> Option<&mut AgentStream> {
        self.clusters.get_mut(cluster)?.stream.as_mut()
    }

    /// Returns the stream, if it is still its cluster's current one.
    pub fn current_stream_mut(&mut self, stream_id: &StreamId) -> Result<&mut AgentStream, StreamError> {
        let current = self.stream_of_mut(&stream_id.cluster);
        current.filter(|stream| stream.number == stream_id.number).ok_or(StreamError::Ended)
    }

    /// Returns whether the cluster has opened a later stream than this one.
    pub fn is_replaced(&self, stream_id: &StreamId) -> bool {
        self.stream_of(&stream_id.cluster).is_some_and(|stream| stream.number != stream_id.number)
    }

    /// Returns how long ago the cluster last sent a heartbeat with working watches.
    pub fn time_since_healthy(&self, cluster: &ClusterName, now: Instant) -> Duration {
        let connection = self.clusters.get(cluster);
        connection.map_or(Duration::ZERO, |connection| now.saturating_duration_since(connection.last_healthy))
    }

    /// Returns the state of an approved cluster's connection.
    pub fn state_of(&self, cluster: &ClusterName, now: Instant) -> ConnectionState {
        match self.stream_of(cluster).and_then(|stream| stream.last_heartbeat.as_ref()) {
            Some(heartbeat) if heartbeat.watching => ConnectionState::Connected,
            _ if self.time_since_healthy(cluster, now) < self.lost_after => ConnectionState::Reconnecting,
            Some(_) => ConnectionState::Unreachable(UnreachableCause::ApiServer),
            None => ConnectionState::Unreachable(UnreachableCause::Agent),
        }
    }
}
