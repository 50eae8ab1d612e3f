//! A stage does not start while a cluster of an earlier stage has stopped being Ready with the revision, or passing
//! its checks.

use flotilla_crds::Gate;
use flotilla_proto::ClusterName;

use super::verification;
use crate::{
    format::short_list,
    rollout::{
        active::ActiveRollout,
        answer::Answer,
        stages::{CurrentStage, clusters_of},
        update_state::UpdateState,
    },
};

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    if current.has_passed || current.clusters.iter().any(|cluster| rollout.is_updated(cluster)) {
        return Answer::Open;
    }
    let in_doubt: Vec<_> =
        clusters_of(current.earlier).filter(|cluster| is_in_doubt(rollout, cluster)).collect();
    if in_doubt.is_empty() {
        return verification::among(rollout, clusters_of(current.earlier));
    }
    Answer::wait(Gate::Clusters, None, format!("waits for {} to be Ready again", short_list(in_doubt)))
}

/// Returns whether the cluster has the revision, and has since disconnected, lost ready pods or met a fault.
fn is_in_doubt(rollout: &ActiveRollout, cluster: &ClusterName) -> bool {
    let readiness = rollout.context.input.live_copy(cluster).map(|copy| &copy.readiness);
    let has_regressed =
        readiness.is_some_and(|readiness| readiness.is_in_flap() || readiness.stuck_since().is_some());
    rollout.is_updated(cluster)
        && (rollout.is_in_state(cluster, &UpdateState::Reconnecting)
            || (rollout.is_in_state(cluster, &UpdateState::Updating) && has_regressed))
}
