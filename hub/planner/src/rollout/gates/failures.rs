//! A rollout fails once more than `maxFailures` clusters have failed, in any stage.

use flotilla_proto::ClusterName;

use crate::{
    format::short_list,
    rollout::{
        active::ActiveRollout,
        answer::{Answer, StageFailure},
        stages::CurrentStage,
        update_state::UpdateState,
    },
};

pub(super) fn check(rollout: &mut ActiveRollout, _: &CurrentStage) -> Answer {
    let context = rollout.context;
    let allowed = context.strategy.max_failures.map_or(0, |limit| limit.of(context.wanted.len()));
    let states = rollout.states.iter().map(|(&cluster, state)| (cluster, state));
    more_than(allowed, states).map_or(Answer::Open, Answer::Fail)
}

/// Returns the failure if more than `allowed` of these clusters have failed. It gives the first one's cause.
pub(super) fn more_than<'a>(
    allowed: usize,
    states: impl Iterator<Item = (&'a ClusterName, &'a UpdateState)>,
) -> Option<StageFailure> {
    let failed = states.filter_map(|(cluster, state)| match state {
        UpdateState::Failed(cause) => Some((cluster.clone(), cause)),
        _ => None,
    });
    let (clusters, causes): (Vec<_>, Vec<_>) = failed.unzip();
    let cause = causes.first().filter(|_| clusters.len() > allowed)?;
    let message = format!("failed on {}: {cause}", short_list(&clusters));
    Some(StageFailure::new(clusters, message))
}
