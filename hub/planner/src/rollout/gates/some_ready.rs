//! A stage passes only if the revision is Ready on at least one of its clusters. Skipped clusters prove nothing.

use flotilla_crds::Gate;
use flotilla_proto::ClusterName;

use super::failures;
use crate::{
    format::short_list,
    rollout::{active::ActiveRollout, answer::Answer, stages::CurrentStage, update_state::UpdateState},
};

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    if current.has_passed || current.clusters.is_empty() {
        Answer::Open
    } else {
        among(rollout, current.clusters)
    }
}

pub(in crate::rollout) fn among(rollout: &ActiveRollout, clusters: &[&ClusterName]) -> Answer {
    if clusters.iter().any(|cluster| rollout.is_in_state(cluster, &UpdateState::Ready)) {
        return Answer::Open;
    }
    // With no Ready cluster to outweigh it, one failure is enough, whatever `maxFailures` allows.
    let states = clusters.iter().filter_map(|&cluster| Some((cluster, rollout.states.get(cluster)?)));
    if let Some(failure) = failures::more_than(0, states) {
        return Answer::Fail(failure);
    }
    let message = match clusters {
        [] => "waits for the app to have a cluster".into(),
        _ => format!(
            "waits, because none of its clusters ({}) can be reached and updated",
            short_list(clusters)
        ),
    };
    Answer::wait(Gate::Reachability, None, message)
}
