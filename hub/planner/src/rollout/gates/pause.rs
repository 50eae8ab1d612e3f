//! While `rollout.paused` is true, no further cluster is updated.

use flotilla_crds::{Gate, condition::Reason};

use crate::{
    format::command,
    rollout::{
        active::ActiveRollout,
        answer::{Answer, ClusterWait},
        stages::CurrentStage,
        update_state::{ClusterUpdate, UpdateState},
    },
};

pub(super) fn is_paused(rollout: &ActiveRollout) -> bool {
    rollout.context.strategy.paused == Some(true)
}

pub(super) fn check_cluster(rollout: &ActiveRollout, _: &ClusterUpdate) -> Option<ClusterWait> {
    is_paused(rollout).then(|| ClusterWait::new(Reason::Paused, "the rollout is paused"))
}

/// A stage whose clusters have all been updated may still pass.
pub(super) fn check_stage(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let is_pending = |cluster| rollout.is_in_state(cluster, &UpdateState::Pending);
    if !is_paused(rollout) || !current.clusters_so_far().any(is_pending) {
        return Answer::Open;
    }
    let resume = command("rollout resume", rollout.context.input.id);
    Answer::wait(Gate::Resume, None, format!("is paused; run {resume}"))
}
