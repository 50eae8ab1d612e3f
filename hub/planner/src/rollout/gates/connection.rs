//! A cluster is updated only while it is connected, so that the other gates still hold when the instruction arrives.

use flotilla_crds::condition::Reason;

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    // A cluster that runs nothing yet cannot be disturbed by a late instruction.
    let is_open = update.member.is_available() || rollout.has_no_revision(update.cluster);
    (!is_open).then(|| ClusterWait::new(Reason::AwaitingAgent, "waiting for the agent to connect"))
}
