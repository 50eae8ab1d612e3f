//! All that the leader knows: its caches of the API server, and what the agents' streams have said.
//!
//! Nothing here does I/O or reads a clock. A change only notes which apps and clusters need a pass.

mod apps;
mod members;
mod secrets;
mod streams;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use apps::{Pass, StoredTombstone};
use flotilla_planner::{Deliverables, Fleet};
use flotilla_proto::{AppId, ClusterName};
pub use streams::{ENDED, Introduction, Outgoing, StreamId};

/// The watches that fill the world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cache {
    Apps,
    Revisions,
    Tombstones,
    Members,
    Secrets,
}

pub enum Wake {
    App(AppId),
    /// The cluster's status needs a pass within this time.
    Member(ClusterName, Duration),
}

pub struct World {
    lost_after: Duration,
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
    streams_opened: u64,
    wakes: Vec<Wake>,
}

impl World {
    pub fn new(lost_after: Duration) -> Self {
        Self {
            lost_after,
            broken: [Cache::Apps, Cache::Revisions, Cache::Tombstones, Cache::Members, Cache::Secrets].into(),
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

    fn distrust(&mut self, cache: Cache) {
        self.broken.insert(cache);
    }

    /// Passes were skipped while a cache was broken, so everything gets one when the last is mended.
    fn mend(&mut self, cache: Cache) {
        self.broken.remove(&cache);
        if self.is_whole() {
            self.wakes.extend(self.apps.keys().cloned().map(Wake::App));
            self.wakes.extend(self.members.keys().map(|name| Wake::Member(name.clone(), Duration::ZERO)));
        }
    }
}
