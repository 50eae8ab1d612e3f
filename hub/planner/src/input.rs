//! What goes into a pass over one app.

use flotilla_crds::{Stored, WebApp, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName, Phase, RunId, Stamp};
use jiff::Timestamp;

use crate::{Copies, Copy, Deliverables, Fleet, Link, Memo, StoredRevision, Tombstone, Turnout};

/// All that a pass may look at. The caches behind it must be whole.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub id: &'a AppId,
    pub app: Option<&'a Stored<WebApp>>,
    pub revisions: &'a [StoredRevision],
    pub tombstone: Option<&'a Tombstone>,
    /// The Secrets on offer in the app's namespace.
    pub secrets: &'a Deliverables,
    /// Of the app's namespace, if that has been seen.
    pub namespace_labels: Option<&'a StringMap>,
    pub fleet: &'a Fleet,
    pub turnout: &'a Turnout,
    /// Apps fail over at a limited rate, and it is this one's turn.
    pub has_failover_turn: bool,
    pub copies: &'a Copies,
    /// The last decision for this app that this process committed.
    pub committed: Option<Stamp>,
    pub memo: &'a Memo,
    /// Given when the caller has done what [`NeedsLiveRead`] asks.
    pub verified: Option<Verified>,
    /// Fresh for each pass.
    pub random: u64,
    pub now: Timestamp,
}

/// The pass cannot rest on caches. Read the WebApp, its CRD and the Lease live, and plan again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeedsLiveRead;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    /// The WebApp is being deleted only because its CRD is, or was.
    pub deleted_with_crd: bool,
}

impl Input<'_> {
    /// What a cluster holds, if that is known for sure.
    pub(crate) fn live_copy(&self, cluster: &ClusterName) -> Option<&Copy> {
        let live = self.fleet.get(cluster)?.link == Link::Live;
        live.then(|| self.copies.get(cluster).unwrap_or(Copy::EMPTY))
    }

    /// `None` while nobody can vouch for the cluster.
    pub(crate) fn is_serving(&self, cluster: &ClusterName) -> Option<bool> {
        let copy = self.live_copy(cluster)?;
        Some(copy.runs() && (copy.health.phase == Phase::Done || copy.health.ready_replicas > 0))
    }

    pub(crate) fn fresh_stamp(&self) -> Stamp {
        Stamp::first(RunId(self.random))
    }
}
