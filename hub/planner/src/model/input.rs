//! The input of one reconcile.

use std::sync::Arc;

use flotilla_crds::{Stored, Usage, WebApp, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName, Phase, RunId, Stamp};
use jiff::Timestamp;

use super::{
    availability::FleetAvailability, copy::AppCopy, dependencies::Dependencies, dns::DnsInput,
    fleet_view::FleetView, kept_secret::KeptSecret, member::MemberState, policy::Policy,
    secrets::DeliverableSecrets, tombstone::Tombstone,
};
use crate::revision::StoredRevision;

/// All that a reconcile of one app may read. The caches that it comes from must be synced.
#[derive(Clone, Copy)]
pub struct ReconcileInput<'a> {
    pub id: &'a AppId,
    /// `None` if the WebApp does not exist. There may still be a tombstone or orphans.
    pub app: Option<&'a Stored<WebApp>>,
    pub revisions: &'a [StoredRevision],
    pub tombstone: Option<&'a Tombstone>,
    /// The Secrets in the app's namespace that are labelled for delivery.
    pub secrets: &'a DeliverableSecrets,
    /// The values that the hub keeps for this app's revisions.
    pub kept_secrets: &'a [KeptSecret],
    /// `None` if the hub has not seen the app's namespace.
    pub namespace_labels: Option<&'a StringMap>,
    /// Every FleetPolicy, sorted by name.
    pub policies: &'a [Arc<Policy>],
    /// What the namespace's other apps count for. It is read only if a quota applies, and is `None` until all are counted.
    pub usage_of_others: Option<Usage>,
    /// `None` if they are not known, as in the webhook. No rollout waits for them then.
    pub dependencies: Option<&'a Dependencies>,
    pub dns: &'a DnsInput,
    pub fleet: &'a FleetView<'a>,
    pub availability: &'a FleetAvailability,
    /// Failovers are rate limited across apps. This is true when the app may fail over now.
    pub has_failover_turn: bool,
    /// The stamp of the last decision that this process committed for the app.
    pub last_committed: Option<Stamp>,
    /// Set when the caller has done the reads that [`NeedsLiveRead`] asks for.
    pub live_read: Option<LiveRead>,
    /// A new random number for each reconcile.
    pub random: u64,
    pub now: Timestamp,
}

/// The next step is too risky to base on caches. Read the WebApp, its CRD and the Lease from the API server, and
/// reconcile again with a [`LiveRead`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeedsLiveRead;

/// Confirms that the WebApp in the input, or its absence, is current and that this hub is still the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveRead {
    /// Whether the WebApp is being deleted only because its CRD is, or was.
    pub deleted_with_crd: bool,
}

impl<'a> ReconcileInput<'a> {
    pub(crate) fn member(&self, cluster: &ClusterName) -> Option<&'a MemberState> {
        self.fleet.member(cluster)
    }

    /// Returns the cluster's copy, or `None` if the cluster is not connected and its copy is therefore not known.
    pub(crate) fn live_copy(&self, cluster: &ClusterName) -> Option<&'a AppCopy> {
        self.fleet.live_copy(cluster)
    }

    /// Returns whether the app can take traffic on the cluster, or `None` if the cluster is not connected.
    pub(crate) fn is_serving(&self, cluster: &ClusterName) -> Option<bool> {
        let copy = self.live_copy(cluster)?;
        Some(copy.runs() && (copy.health().phase == Phase::Done || copy.health().ready_replicas > 0))
    }

    /// Returns whether the member admits the app's namespace, or `None` if that depends on labels that are not known.
    pub(crate) fn is_admitted_by(&self, member: &MemberState) -> Option<bool> {
        member.spec.admits(&self.id.namespace, self.namespace_labels)
    }

    /// Returns the first stamp of a new, random run.
    pub(crate) fn new_run_stamp(&self) -> Stamp {
        Stamp::first(RunId(self.random))
    }
}
