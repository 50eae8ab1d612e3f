//! A cluster is not updated while it is on hold.

use flotilla_crds::condition::Reason;

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    let until = rollout.context.holds.active_until(rollout.context.input, update.cluster)?;
    Some(ClusterWait { until: Some(until), ..ClusterWait::new(Reason::Held, "it is held") })
}
