//! All that the leader knows: its caches of the API server, and what the agents' streams have said.
//!
//! Nothing here does I/O or reads a clock. A change only notes which apps and clusters need a pass.

mod apps;
mod budget;
mod census;
mod members;
mod namespaces;
mod secrets;
mod streams;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

pub use apps::{Pass, StoredTombstone};
use budget::Budget;
pub use census::{Census, Milestone};
use flotilla_crds::blocks::StringMap;
use flotilla_planner::{Deliverables, Fleet, Turnout};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
pub use streams::{ENDED, Introduction, Outgoing, StreamId};

/// The watches that fill the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cache {
    Apps,
    Revisions,
    Tombstones,
    Members,
    Secrets,
    Namespaces,
}

/// Silences are measured on the steady clock. What is stored or shown is on the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub steady: Instant,
    pub wall: Timestamp,
}

impl Now {
    /// For the world's callers.
    pub fn read() -> Self {
        Self { steady: Instant::now(), wall: Timestamp::now() }
    }
}

pub enum Wake {
    /// The app needs a pass within this time.
    App(AppId, Duration),
    /// The cluster's status needs a pass within this time.
    Member(ClusterName, Duration),
    /// Over half of the fleet has been lost, or that has ended.
    Outage(bool),
    Reached(Milestone),
}

impl Wake {
    fn app(id: AppId) -> Self {
        Self::App(id, Duration::ZERO)
    }
}

pub struct World {
    budget: Budget,
    turnout: Turnout,
    /// The time between two apps' failovers, and when the next may start.
    failover_interval: Duration,
    next_failover: Option<Instant>,
    /// The caches that may be missing something.
    broken: BTreeSet<Cache>,
    apps: BTreeMap<AppId, apps::AppEntry>,
    members: BTreeMap<ClusterName, members::MemberEntry>,
    /// The version of the last event on a MemberCluster.
    members_watched_to: Option<String>,
    /// The planner's view of `members`.
    fleet: Fleet,
    /// By namespace.
    secrets: BTreeMap<String, Deliverables>,
    /// Each namespace's labels.
    namespaces: BTreeMap<String, StringMap>,
    streams_opened: u64,
    wakes: Vec<Wake>,
}

impl World {
    pub fn new(lost_after: Duration, failovers_per_minute: u32) -> Self {
        Self {
            budget: Budget::NEW,
            turnout: Turnout::new(lost_after),
            failover_interval: Duration::from_secs(60) / failovers_per_minute.max(1),
            next_failover: None,
            namespaces: BTreeMap::new(),
            broken: [
                Cache::Apps,
                Cache::Revisions,
                Cache::Tombstones,
                Cache::Members,
                Cache::Secrets,
                Cache::Namespaces,
            ]
            .into(),
            apps: BTreeMap::new(),
            members: BTreeMap::new(),
            members_watched_to: None,
            fleet: Fleet::new(),
            secrets: BTreeMap::new(),
            streams_opened: 0,
            wakes: Vec::new(),
        }
    }

    /// Until this holds, an object that is not cached may still exist, so nothing may be decided.
    pub fn is_whole(&self) -> bool {
        self.broken.is_empty()
    }

    pub fn take_wakes(&mut self) -> Vec<Wake> {
        std::mem::take(&mut self.wakes)
    }

    fn wake_namespace(&mut self, namespace: &str) {
        let from_first = self.apps.range(AppId::new(namespace, "")..).map(|(id, _)| id);
        self.wakes.extend(from_first.take_while(|id| *id.namespace == *namespace).cloned().map(Wake::app));
    }

    fn distrust(&mut self, cache: Cache) {
        self.broken.insert(cache);
    }

    /// Passes were skipped while a cache was broken, so everything gets one when the last is mended.
    fn mend(&mut self, cache: Cache) {
        self.broken.remove(&cache);
        if self.is_whole() {
            self.wakes.extend(self.apps.keys().cloned().map(Wake::app));
            self.wakes.extend(self.members.keys().map(|name| Wake::Member(name.clone(), Duration::ZERO)));
        }
    }
}
