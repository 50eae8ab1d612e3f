//! What every step of a rollout reads.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{IntOrPercent, QuotaResource, Rollout, RolloutStatus, WebAppSpec, WebAppStatus};
use flotilla_proto::{ClusterName, Slot};

use crate::{
    model::{
        Assignments, ClusterMap, Explanation, Holds, NamespacePolicies, ReconcileInput, RequeueAt,
        Restriction, Share,
    },
    render::RevisionSet,
};

pub(crate) struct RolloutContext<'a> {
    pub input: &'a ReconcileInput<'a>,
    pub spec: &'a WebAppSpec,
    /// `spec.rollout`, or its default.
    pub strategy: Rollout,
    pub previous_status: &'a WebAppStatus,
    pub policies: &'a NamespacePolicies,
    pub has_enforced_stages: bool,
    /// Why the policies cannot be applied in full.
    pub policy_fault: Option<&'a str>,
    pub quota_hold: Option<&'a QuotaHold>,
    pub previous: &'a Assignments,
    pub revisions: &'a RevisionSet<'a>,
    pub holds: Holds,
    pub requeue: &'a RequeueAt,
    /// The spec's revision, which is the one to roll out.
    pub revision: i64,
    /// The revision to roll back to. `None` if there has been no stable revision, or if it is no longer stored.
    pub stable_revision: Option<i64>,
    /// The clusters that the placement has chosen. Only these take part in the stages.
    pub wanted: &'a ClusterMap<Share>,
    /// Leaving clusters that must not be updated.
    pub disqualified: &'a BTreeSet<ClusterName>,
    pub unknown_copies: &'a BTreeMap<ClusterName, Slot>,
    pub restriction: Restriction,
}

/// The spec's revision needs more of these resources than a quota leaves.
pub(crate) struct QuotaHold {
    pub resources: Vec<QuotaResource>,
    pub why: Explanation,
}

impl RolloutContext<'_> {
    /// Returns the previous `status.rollout`, if it is about the same revision.
    pub(super) fn previous_rollout(&self) -> Option<&RolloutStatus> {
        self.previous_status.rollout.as_ref().filter(|previous| previous.revision == self.revision)
    }

    pub(super) fn has_stages(&self) -> bool {
        self.strategy.stages.as_ref().is_some_and(|stages| !stages.is_empty())
    }

    /// Returns how many clusters may update at once. A stage's `maxConcurrent` replaces the rollout's.
    pub(super) fn max_concurrent(&self, of_stage: Option<IntOrPercent>) -> usize {
        of_stage
            .or(self.strategy.max_concurrent)
            .map_or(usize::MAX, |limit| limit.of(self.wanted.len()).max(1))
    }
}
