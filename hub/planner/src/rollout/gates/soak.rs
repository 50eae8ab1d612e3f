//! A stage with a `soak` passes only after its clusters have been Ready for that long without a break.

use flotilla_crds::{Gate, Stage, duration::HumanDuration};
use jiff::Timestamp;

use crate::rollout::{
    active::ActiveRollout, answer::Answer, stages::CurrentStage, update_state::UpdateState,
};

pub(in crate::rollout) fn duration(stage: &Stage, is_expedited: bool) -> Option<HumanDuration> {
    stage.soak.filter(|_| !is_expedited)
}

/// Resets the soak while a cluster of the stage is updating or lacks a reading. An earlier gate is closed then, so
/// `check` is not asked.
pub(in crate::rollout) fn reset_while_updating(rollout: &mut ActiveRollout, current: &CurrentStage) {
    let restarts_soak = |cluster: &&_| match rollout.states.get(cluster) {
        Some(UpdateState::Verifying(verification)) => verification.restarts_soak(),
        state => state == Some(&UpdateState::Updating),
    };
    if current.clusters.iter().any(restarts_soak) {
        rollout.progress.healthy_since = None;
    }
}

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let Some(soak) = duration(current.stage, current.is_expedited).filter(|_| !current.has_passed) else {
        return Answer::Open;
    };
    let input = rollout.context.input;
    let ready =
        || current.clusters.iter().filter(|cluster| rollout.is_in_state(cluster, &UpdateState::Ready));

    // The soak counts from the end of the last readiness flap, and only while most of its clusters are connected.
    let mut connected_since: Vec<_> =
        ready().filter_map(|cluster| Some(input.member(cluster)?.history.since)).collect();
    connected_since.sort();
    let Some(&most_connected_since) = connected_since.get(connected_since.len() / 2) else {
        return Answer::Open;
    };
    let recoveries = ready().filter_map(|cluster| input.live_copy(cluster)?.readiness.recovered_at());
    let start = rollout.progress.healthy_since.unwrap_or(input.now).max(most_connected_since);
    let start = recoveries.fold(start, Timestamp::max);
    rollout.progress.healthy_since = Some(start);

    let until = soak.after(start);
    if rollout.context.requeue.is_due(until) {
        return Answer::Open;
    }
    Answer::wait(Gate::Soak, Some(until), format!("soaks until {until:.0}"))
}
