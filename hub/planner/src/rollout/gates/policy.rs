//! A cluster gets no new revision while a policy is invalid, nor one that needs more than a quota leaves.

use flotilla_crds::condition::Reason;

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

/// What the policy was meant to say is not known, and it may have been a freeze or a check.
pub(super) fn check_validity(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    let fault =
        rollout.context.policy_fault.filter(|_| rollout.is_new_to(update.cluster, update.revision))?;
    Some(ClusterWait::new(Reason::InvalidPolicy, fault))
}

pub(super) fn check_quota(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    let context = rollout.context;
    // The stable revision was let in when it was new.
    let hold = context.quota_hold.filter(|_| {
        rollout.is_new_to(update.cluster, update.revision) && context.stable_revision != Some(update.revision)
    })?;
    let replicas = context.wanted.get(update.cluster)?.most_replicas();
    let [now, then] = [rollout.assignments.revision_of(update.cluster)?, update.revision]
        .map(|revision| context.revisions.usage(update.cluster, revision, replicas));
    let needs_more = hold.resources.iter().any(|&resource| then.of(resource) > now.of(resource));
    needs_more.then(|| ClusterWait::because(hold.why.clone()))
}
