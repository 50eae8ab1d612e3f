//! The world by stream: what each connected agent has said, and what it is still to be sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use flotilla_proto::{AppId, ClusterName, Digest, Heartbeat, Instruction, Report};
use tokio::sync::Notify;

use super::{Now, Wake, World};

/// Bounds what one member can make the hub remember.
const MAX_SLOTS: usize = 50_000;

pub const ENDED: &str = "the cluster was removed, replaced or unapproved, or has opened another stream";

/// Names one stream of a cluster, so that a stream that was replaced can no longer speak for it.
#[derive(Clone, Debug)]
pub struct StreamId {
    pub cluster: ClusterName,
    number: u64,
}

/// What an agent says of itself as it connects.
pub struct Introduction {
    pub version: String,
    pub by_former_address: bool,
    pub capabilities: Arc<BTreeSet<String>>,
}

pub(super) struct Stream {
    number: u64,
    pub agent: Introduction,
    /// How far the agent's clock is ahead, in seconds.
    pub clock_skew: i64,
    /// `None` until the agent has listed all its slots.
    pub heartbeat: Option<Heartbeat>,
    /// The apps that have a copy for this cluster.
    apps: BTreeSet<AppId>,
    /// How many of those copies run.
    pub running: usize,
    /// A slow agent costs the latest instruction for each app, and no more.
    outbox: BTreeMap<AppId, Instruction>,
    /// Signalled when there is something to send, and when the stream is to end.
    wake: Arc<Notify>,
}

pub enum Outgoing {
    Instruction(Instruction),
    Nothing,
    Ended,
}

impl World {
    /// `None` unless this is the fingerprint of the cluster's approved identity. An earlier stream of the cluster ends.
    pub fn open_stream(
        &mut self,
        cluster: &ClusterName,
        identity: Digest,
        agent: Introduction,
        now: Now,
    ) -> Option<(StreamId, Arc<Notify>)> {
        self.members.get(cluster)?.admitted().filter(|admitted| admitted.fingerprint() == identity)?;
        self.end_stream(cluster, now);
        self.streams_opened += 1;
        let (number, wake) = (self.streams_opened, Arc::new(Notify::new()));
        let (apps, outbox) = Default::default();
        let stream = Stream {
            number,
            agent,
            clock_skew: 0,
            heartbeat: None,
            apps,
            running: 0,
            outbox,
            wake: wake.clone(),
        };
        self.members.get_mut(cluster)?.stream = Some(stream);
        self.review_member(cluster, now);
        Some((StreamId { cluster: cluster.clone(), number }, wake))
    }

    pub fn close_stream(&mut self, id: &StreamId, now: Now) {
        if self.stream(id).is_some() {
            self.end_stream(&id.cluster, now);
            self.review_member(&id.cluster, now);
        }
    }

    /// Forgets all that the stream said: only the current stream is evidence.
    pub(super) fn end_stream(&mut self, cluster: &ClusterName, now: Now) {
        let Some(stream) = self.members.get_mut(cluster).and_then(|entry| entry.stream.take()) else {
            return;
        };
        stream.wake.notify_one();
        for id in stream.apps {
            if let Some(entry) = self.apps.get_mut(&id) {
                entry.copies.remove(cluster);
                self.wakes.extend(entry.book_pass(&id, &self.fleet, &mut self.budget, now));
            }
        }
    }

    /// Whether the cluster has opened a later stream than this one.
    pub(crate) fn is_replaced(&self, id: &StreamId) -> bool {
        let current = self.members.get(&id.cluster).and_then(|entry| entry.stream.as_ref());
        current.is_some_and(|stream| stream.number != id.number)
    }

    fn stream(&mut self, id: &StreamId) -> Option<&mut Stream> {
        self.members.get_mut(&id.cluster)?.stream.as_mut().filter(|stream| stream.number == id.number)
    }

    pub fn take_heartbeat(
        &mut self,
        id: &StreamId,
        heartbeat: Heartbeat,
        now: Now,
    ) -> Result<(), &'static str> {
        let watching = heartbeat.watching;
        let before = self.stream(id).ok_or(ENDED)?.heartbeat.replace(heartbeat.clone());
        if let Some(entry) = self.members.get_mut(&id.cluster).filter(|_| watching) {
            entry.last_well = now.steady;
        }
        if before.as_ref() != Some(&heartbeat) {
            self.review_member(&id.cluster, now);
            let are_first_facts = before.is_none_or(|before| before.member.is_none());
            self.wakes.extend(are_first_facts.then(|| Wake::Member(id.cluster.clone(), Duration::ZERO)));
            self.recount(&id.cluster);
        }
        Ok(())
    }

    pub fn take_clock_skew(&mut self, id: &StreamId, seconds: i64) {
        // The time that a heartbeat takes to arrive is no news.
        if let Some(stream) = self.stream(id).filter(|stream| stream.clock_skew.abs_diff(seconds) > 2) {
            stream.clock_skew = seconds;
            self.recount(&id.cluster);
        }
    }

    /// A report names no cluster, so a stream can speak only for its own.
    pub fn take_report(&mut self, id: &StreamId, mut report: Report, now: Now) -> Result<(), &'static str> {
        let app = report.app.clone();
        let stream = self.stream(id).ok_or(ENDED)?;
        stream.apps.insert(app.clone());
        if stream.apps.len() > MAX_SLOTS {
            return Err("the agent reported too many apps");
        }

        let entry = self.apps.entry(app.clone()).or_default();
        self.wakes.extend(entry.book_pass(&app, &self.fleet, &mut self.budget, now));
        flotilla_planner::Copy::share_contents(&mut report, entry.copies.values());
        let copy = entry.copies.entry(id.cluster.clone()).or_default();
        let ran = copy.runs();
        copy.take_report(report, now.wall);
        let runs = copy.runs();
        if copy.is_empty() {
            entry.copies.remove(&id.cluster);
            self.stream(id).ok_or(ENDED)?.apps.remove(&app);
        }
        if runs != ran {
            let stream = self.stream(id).ok_or(ENDED)?;
            stream.running = stream.running + usize::from(runs) - usize::from(ran);
            self.recount(&id.cluster);
        }
        Ok(())
    }

    /// Queues an instruction whose decision is committed. If it no longer fits, a pass is already due.
    pub fn send(&mut self, cluster: &ClusterName, instruction: Instruction) {
        let stream = self.members.get_mut(cluster).and_then(|entry| entry.stream.as_mut());
        let Some(stream) = stream.filter(|stream| stream.heartbeat.is_some()) else { return };
        let app = instruction.app.clone();
        stream.apps.insert(app.clone());
        let copy = self.apps.entry(app.clone()).or_default().copies.entry(cluster.clone()).or_default();
        if copy.note_sent(&instruction) {
            stream.outbox.insert(app, instruction);
            stream.wake.notify_one();
        }
    }

    pub fn next_outgoing(&mut self, id: &StreamId) -> Outgoing {
        let Some(stream) = self.stream(id) else { return Outgoing::Ended };
        stream
            .outbox
            .pop_first()
            .map_or(Outgoing::Nothing, |(_, instruction)| Outgoing::Instruction(instruction))
    }
}
