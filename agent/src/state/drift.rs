//! Compares an app's desired children with those on the member, and decides which to write.

use std::time::{Duration, Instant};

use flotilla_daemon::rate_limiter::RateLimiter;
use flotilla_proto::Digest;

use super::{app_state::AppState, applied::AppliedChild};
use crate::{
    children::{ApplyOptions, ChildId, ObservedObject},
    kinds::{KeptUntil, Scaling, WorkloadStatus},
};

/// If another controller keeps undoing the agent's writes, repairs slow to one per interval after a burst.
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);
const REPAIR_BURST: u32 = 20;

/// A child that needs to be written.
#[derive(Debug, PartialEq, Eq)]
pub struct PendingWrite {
    pub child_id: ChildId,
    /// The object as it was last observed, if it was.
    pub observed: Option<ObservedObject>,
    pub options: ApplyOptions,
    /// The same content has been applied before, and someone has changed or deleted it since.
    pub is_repair: bool,
}

impl AppState {
    /// Returns the writes that are due, in the order of applying. A child that is terminating must go before it is
    /// written again.
    pub(crate) fn begin_writes(&mut self) -> Vec<PendingWrite> {
        self.saw_deletion_during_writes = false;
        self.out_of_sync_children()
            .filter(|child_id| !self.is_terminating(child_id))
            .map(|child_id| self.pending_write(child_id))
            .collect()
    }

    fn pending_write(&self, child_id: &ChildId) -> PendingWrite {
        let observed = self.observed.get(child_id).cloned();
        let options = self.apply_options(child_id);
        let is_repair = self
            .applied
            .get(child_id)
            .is_some_and(|applied| observed.is_none() || applied.options == options);
        PendingWrite { child_id: child_id.clone(), observed, options, is_repair }
    }

    /// Counts one repair against the rate limit, or returns how long it must wait.
    pub(crate) fn try_acquire_repair(&mut self, now: Instant) -> Result<(), Duration> {
        self.repair_limiter.get_or_insert(RateLimiter::new(REPAIR_INTERVAL, REPAIR_BURST)).try_acquire(now)
    }

    pub(crate) fn out_of_sync_children(&self) -> impl Iterator<Item = &ChildId> {
        let out_of_sync =
            self.desired().iter().filter(|(child_id, digest)| !self.is_in_sync(child_id, *digest));
        out_of_sync.map(|(child_id, _)| child_id)
    }

    /// Returns whether the child is on the member, and unchanged since it was applied with this digest.
    fn is_in_sync(&self, child_id: &ChildId, desired_digest: Digest) -> bool {
        let Some(observed) = self.observed.get(child_id) else { return false };
        let expected = || AppliedChild::new(desired_digest, self.apply_options(child_id), observed);
        observed.is_applied_by_agent
            && !observed.is_hand_edited
            && !observed.is_terminating
            && self.applied.get(child_id).is_some_and(|applied| *applied == expected())
    }

    pub(crate) fn is_terminating(&self, child_id: &ChildId) -> bool {
        self.observed.get(child_id).is_some_and(|observed| observed.is_terminating)
    }

    fn apply_options(&self, child_id: &ChildId) -> ApplyOptions {
        let row = child_id.kind.row();
        let kept = self.observed.get(child_id).and_then(|observed| observed.kept.clone());
        // A workload always keeps its fields. Whether the rollout has ended depends on the workload's own options.
        let still_keeps_fields = || {
            row.adoption.kept_until == KeptUntil::Removal
                || child_id.kind.is_workload()
                || !self.has_rollout_ended()
        };
        ApplyOptions {
            autoscaled: row.scaling == Scaling::HasReplicas && self.is_autoscaled(),
            kept: kept.filter(|_| still_keeps_fields()),
        }
    }

    /// Returns whether every desired workload is in sync, and runs only pods of its current template.
    fn has_rollout_ended(&self) -> bool {
        let mut desired_workloads = self.desired().iter().filter(|(child_id, _)| child_id.kind.is_workload());
        desired_workloads.all(|(child_id, digest)| self.is_in_sync(child_id, *digest))
            && self.workloads().all(WorkloadStatus::is_rolled_out)
    }

    /// Returns whether the replica count is left to an autoscaler.
    pub(crate) fn is_autoscaled(&self) -> bool {
        if self.desired().iter().any(|(child_id, _)| child_id.kind.row().scaling == Scaling::Autoscaler) {
            // The app's own autoscaler does nothing at zero replicas, so the agent must set the count to start it.
            // Someone else's may have scaled to zero on purpose.
            return self.workloads().all(|workload| workload.desired_replicas > 0);
        }
        self.is_autoscaler_target
    }

    /// Returns the status of each desired workload that is on the member.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = &WorkloadStatus> {
        self.desired().iter().filter_map(|(child_id, _)| self.observed.get(child_id)?.workload.as_ref())
    }
}
