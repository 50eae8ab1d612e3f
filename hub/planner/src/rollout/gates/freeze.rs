//! A cluster gets no new revision while a FleetPolicy's freeze is in force on it.

use flotilla_proto::ClusterName;

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    wait_for(rollout, update.cluster, update.revision)
}

pub(in crate::rollout) fn wait_for(
    rollout: &ActiveRollout,
    cluster: &ClusterName,
    revision: i64,
) -> Option<ClusterWait> {
    let context = rollout.context;
    let active = context.policies.freeze_on(&context.input.member(cluster)?.labels, context.input.now)?;
    if rollout.unfrozen == Some(revision) || !rollout.is_new_to(cluster, revision) {
        return None;
    }
    // The message names the next freeze once this one has ended.
    context.requeue.schedule(active.freeze.until.0);
    Some(ClusterWait::frozen(&active))
}
