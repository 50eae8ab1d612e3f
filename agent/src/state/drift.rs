//! Compares an app's desired children with those on the member, and decides which to write.

use std::time::{Duration, Instant};

use flotilla_daemon::rate_limiter::RateLimiter;
use flotilla_proto::{AppId, Digest};

use super::{
    app_state::{AppState, ScaleTarget},
    applied::AppliedChild,
    kind_status::KindStatus,
};
use crate::{
    children::{ApplyOptions, ChildId, ObservedObject},
    kinds::{KeptFields, KeptUntil, WorkloadStatus},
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

/// The objects that one round of writes is for. Trouble with one group never holds up the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteScope {
    ChildSet,
    /// The objects that are written for the hooks alone.
    Prepared,
}

impl AppState {
    pub(super) fn in_scope(&self, scope: WriteScope) -> &[(ChildId, Digest)] {
        match scope {
            WriteScope::ChildSet => self.desired(),
            WriteScope::Prepared => self.prepared(),
        }
    }

    pub(crate) fn begin_writes(&mut self) -> Vec<PendingWrite> {
        self.begin_writes_in(WriteScope::ChildSet)
    }

    /// Returns the writes that are due, in the order of applying. A child that is terminating must go before it is
    /// written again.
    pub(crate) fn begin_writes_in(&mut self, scope: WriteScope) -> Vec<PendingWrite> {
        self.saw_deletion_during_writes = false;
        self.out_of_sync(self.in_scope(scope))
            .filter(|child_id| !self.is_terminating(child_id) && self.can_write(child_id))
            .map(|child_id| self.pending_write(child_id))
            .collect()
    }

    /// Returns whether the child's kind is watched, and the record would lead a restarted agent to the child.
    pub(super) fn can_write(&self, child_id: &ChildId) -> bool {
        self.is_kind_synced(child_id.kind)
            && self.record.as_ref().is_some_and(|record| record.inventory.covers(child_id))
    }

    fn pending_write(&self, child_id: &ChildId) -> PendingWrite {
        let observed = self.observed.get(child_id).map(|observed| (**observed).clone());
        let options = self.apply_options(child_id);
        let is_repair = self
            .applied
            .get(child_id)
            .is_some_and(|applied| observed.is_none() || applied.options == options);
        PendingWrite { child_id: child_id.clone(), observed, options, is_repair }
    }

    /// Counts one repair against the rate limit, or returns how long it must wait.
    pub(crate) fn try_acquire_repair(&mut self, scope: WriteScope, now: Instant) -> Result<(), Duration> {
        let limiter = match scope {
            WriteScope::ChildSet => &mut self.repair_limiter,
            WriteScope::Prepared => &mut self.progress().prepare_limiter,
        };
        limiter.get_or_insert(RateLimiter::new(REPAIR_INTERVAL, REPAIR_BURST)).try_acquire(now)
    }

    pub(crate) fn out_of_sync_children(&self) -> impl Iterator<Item = &ChildId> {
        self.out_of_sync(self.desired())
    }

    pub(crate) fn out_of_sync<'a>(
        &'a self,
        wanted: &'a [(ChildId, Digest)],
    ) -> impl Iterator<Item = &'a ChildId> {
        let out_of_sync = wanted.iter().filter(|(child_id, digest)| !self.is_in_sync(child_id, *digest));
        out_of_sync.map(|(child_id, _)| child_id).filter(|child_id| self.skip_cause(child_id).is_none())
    }

    /// Returns whether the child is on the member, and unchanged since it was applied with this digest.
    fn is_in_sync(&self, child_id: &ChildId, desired_digest: Digest) -> bool {
        let Some(observed) = self.observed.get(child_id) else { return false };
        let expected = || AppliedChild::new(desired_digest, self.apply_options(child_id), observed);
        matches!(self.kind_status(child_id.kind), KindStatus::Synced | KindStatus::Relisting)
            && observed.is_applied_by_agent
            && !observed.is_hand_edited
            && !observed.is_terminating
            && self.applied.get(child_id).is_some_and(|applied| **applied == expected())
    }

    pub(crate) fn is_terminating(&self, child_id: &ChildId) -> bool {
        self.observed.get(child_id).is_some_and(|observed| observed.is_terminating)
    }

    fn apply_options(&self, child_id: &ChildId) -> ApplyOptions {
        let kept = self.fields_still_kept(child_id);
        ApplyOptions {
            autoscaled: self.is_autoscaled(child_id),
            kept: if child_id.kind.row().selects_pods { self.with_substitutions(kept) } else { kept },
        }
    }

    fn fields_still_kept(&self, child_id: &ChildId) -> Option<String> {
        let observed = self.observed.get(child_id)?;
        let kept = observed.kept.clone()?;
        // A workload always keeps its fields. Whether the rollout has ended depends on the workload's own options.
        let Some(workload) = &observed.workload else {
            let is_for_good = child_id.kind.row().adoption.kept_until == KeptUntil::Removal;
            return (is_for_good || !self.has_rollout_ended()).then_some(kept);
        };
        let all_pods_have_labels = !workload.keeps_template && workload.is_rolled_out();
        match KeptFields::from_annotation(&kept) {
            Some(fields) if fields.template.is_some() && all_pods_have_labels => {
                Some(KeptFields { template: None, ..fields }.to_annotation())
            }
            _ => Some(kept),
        }
    }

    /// Adds to an object's kept fields how to select the pods of each workload that may lack Flotilla's labels.
    fn with_substitutions(&self, kept: Option<String>) -> Option<String> {
        let substitution_for = |(child_id, _)| {
            let fields = KeptFields::from_annotation(self.observed.get(child_id)?.kept.as_ref()?)?;
            fields.template?.substitution(fields.pod_labels?)
        };
        let substitutions: Vec<_> = self.workloads().filter_map(substitution_for).collect();
        let fields = kept.as_deref().and_then(KeptFields::from_annotation).unwrap_or_default();
        if substitutions.is_empty() && fields.substitutions.is_empty() {
            return kept;
        }
        Some(KeptFields { substitutions, ..fields }.to_annotation())
    }

    /// Returns whether every desired workload is in sync, and runs only pods of its current template.
    fn has_rollout_ended(&self) -> bool {
        let mut desired_workloads = self.desired().iter().filter(|(child_id, _)| child_id.kind.is_workload());
        !self.is_placeholder()
            && desired_workloads
                .all(|(id, digest)| self.is_in_sync(id, *digest) || self.skip_cause(id).is_some())
            && self.workloads().all(|(_, workload)| workload.is_rolled_out())
    }

    /// Returns whether a child's replica count is left to an autoscaler.
    pub(crate) fn is_autoscaled(&self, child_id: &ChildId) -> bool {
        let outlines = self.record.iter().flat_map(|record| record.outlines());
        let mut autoscalers = outlines.flat_map(|outline| &outline.autoscalers);
        // An optional autoscaler of a kind that the member lacks scales nothing.
        let is_in_charge = |id: &ChildId| id.kind.is_base() || self.skip_cause(id).is_none();
        if let Some(own) = autoscalers.find(|own| own.target == *child_id && is_in_charge(&own.id)) {
            // Most autoscalers do nothing at zero replicas, so the agent must set the count to start one of the app's.
            // Someone else's may have scaled to zero on purpose.
            return own.scales_to_zero
                || self.observed.get(child_id).is_none_or(|observed| observed.replicas != Some(0));
        }
        !self.scale_targets.is_empty() && self.scale_targets.contains(&self.as_scale_target(child_id))
    }

    pub(crate) fn as_scale_target(&self, child_id: &ChildId) -> ScaleTarget {
        let id = AppId::new(self.namespace.as_deref().unwrap_or_default(), &child_id.name);
        ScaleTarget { id, kind: child_id.kind.name().into() }
    }

    /// Returns each desired workload that is on the member, with its status.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = (&ChildId, &WorkloadStatus)> {
        self.desired().iter().filter_map(|(id, _)| Some((id, self.observed.get(id)?.workload.as_ref()?)))
    }
}
