//! A stage waits for its updated clusters, and those of the earlier stages, to be Ready.

use flotilla_crds::Gate;

use crate::{
    format::short_list,
    rollout::{active::ActiveRollout, answer::Answer, stages::CurrentStage, update_state::UpdateState},
};

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let not_ready: Vec<_> = current
        .clusters_so_far()
        .filter(|cluster| {
            matches!(rollout.states.get(cluster), Some(UpdateState::Updating | UpdateState::Reconnecting))
        })
        .collect();
    if not_ready.is_empty() {
        return Answer::Open;
    }
    rollout.awaited_clusters = Some(not_ready.len());
    Answer::wait(Gate::Clusters, None, format!("waits for {} to be Ready", short_list(not_ready)))
}
