//! A stage with `approval: true` waits for `flotilla rollout promote`.

use flotilla_crds::{Gate, Request, Stage};

use super::pause;
use crate::{
    format::{command, promote_command},
    rollout::{
        active::ActiveRollout,
        answer::Answer,
        stages::{CurrentStage, clusters_of},
    },
};

pub(in crate::rollout) fn is_required(stage: &Stage, is_expedited: bool) -> bool {
    stage.approval == Some(true) && !is_expedited
}

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let name = &current.stage.name;
    let mut remaining = current.clusters.iter().copied().chain(clusters_of(current.later)).peekable();
    // A stable revision reaches a cluster that gains the app with no approval. So narrowing the placement for the
    // length of a rollout must not get round one that a policy enforces.
    let guards_later_clusters = rollout.context.has_enforced_stages && remaining.peek().is_none();
    if !is_required(current.stage, current.is_expedited)
        || current.has_passed
        || rollout.progress.approved.contains(name)
        || (!guards_later_clusters && remaining.all(|cluster| rollout.is_updated(cluster)))
    {
        return Answer::Open;
    }

    // An id that was offered for another stage must not approve this one.
    if rollout.progress.asked_for.replace(name.clone()).as_ref() != Some(name) {
        rollout.approvals.withdraw(Request::Promote);
    }
    if rollout.approvals.consume(Request::Promote) {
        rollout.progress.approved.push(name.clone());
        rollout.record_promotion(Request::Promote, Some(name.clone()), None);
        return Answer::Open;
    }
    let id = rollout.context.input.id;
    let promote = promote_command(id, rollout.context.revision);
    let message = match pause::is_paused(rollout) {
        true => {
            format!("waits for approval, and is paused; run {promote} and {}", command("rollout resume", id))
        }
        false => format!("waits for approval; run {promote}"),
    };
    Answer::wait(Gate::Approval, None, message)
}
