//! The Events that tell how a revision fares, and what users do to its rollout.

use std::collections::BTreeSet;

use flotilla_crds::{
    RolloutPhase, RolloutStatus, WebAppStatus,
    condition::Reason,
    decision::{Promotion, Unfrozen},
};
use flotilla_proto::truncate_message;

use crate::model::Event;

/// `image` is that of the spec, if the spec is valid.
pub(super) fn for_app(previous: &WebAppStatus, next: &WebAppStatus, image: Option<&str>) -> Vec<Event> {
    let of_changes =
        [gate_skipped, unfrozen, promoted, stage_reached, rolled_back].map(|event| event(previous, next));
    [started(previous, next, image)].into_iter().chain(of_changes).flatten().collect()
}

/// An app's first revision is announced by its placement.
fn started(previous: &WebAppStatus, next: &WebAppStatus, image: Option<&str>) -> Option<Event> {
    let RolloutStatus { revision, phase, .. } = next.rollout.as_ref()?;
    let is_new =
        previous.revision.is_some_and(|previous| previous != *revision) && next.revision == Some(*revision);
    let note = match phase {
        _ if !is_new => return None,
        RolloutPhase::RolledBack | RolloutPhase::Halted => return None,
        _ if previous.stable_revision == Some(*revision) => {
            format!("The spec is back at the stable revision {revision}")
        }
        _ => format!("Revision {revision} starts to roll out"),
    };
    Some(Event::normal("RolloutStarted", format!("{note}, with spec.image {}", image?)))
}

fn promoted(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let [before, now] =
        [previous, next].map(|status| (&status.handled.promote, &status.handled.promote_full));
    let promotion @ Promotion { stage, .. } =
        next.decision.as_ref()?.releases.promotions.last().filter(|_| before != now)?;
    let note = truncate_message(&promotion.to_string());
    Some(if stage.is_some() {
        Event::normal("Promoted", note)
    } else {
        Event::warning("PromotedInFull", note)
    })
}

fn gate_skipped(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let revision = next.revision?;
    let skipped = |status: &WebAppStatus| {
        let memories = status.decision.iter().flat_map(|decision| &decision.releases.gates);
        BTreeSet::from_iter(
            memories.filter(|memory| memory.revision == revision).flat_map(|memory| memory.skipped.clone()),
        )
    };
    let gate = skipped(next).difference(&skipped(previous)).next()?.clone();
    Some(Event::warning(
        Reason::GateSkipped.as_ref(),
        format!("A user skipped {gate} for revision {revision}"),
    ))
}

fn unfrozen(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let is_new = next.handled.unfreeze != previous.handled.unfreeze;
    let Unfrozen { revision, reason } =
        next.decision.as_ref()?.releases.unfrozen.as_ref().filter(|_| is_new)?;
    let note = format!("A user let revision {revision} through the freezes: {reason}");
    Some(Event::warning(Reason::Unfrozen.as_ref(), note))
}

fn stage_reached(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let rollout = next
        .rollout
        .as_ref()
        .filter(|rollout| rollout.stages.len() > 1 && rollout.phase == RolloutPhase::Progressing)?;
    let is_new = previous
        .rollout
        .as_ref()
        .is_none_or(|previous| (previous.revision, &previous.stage) != (rollout.revision, &rollout.stage));
    let stage = rollout.stage.as_ref().filter(|_| is_new)?;
    Some(Event::normal(
        "StageReached",
        format!("Revision {} has reached the stage {stage}", rollout.revision),
    ))
}

fn rolled_back(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    Some(Event::warning(Reason::RolledBack.as_ref(), new_rollback(previous, next)?.message.clone()))
}

/// This goes by the rollout's phase, because another stall can hide a rollback from the conditions.
pub(super) fn new_rollback<'a>(
    previous: &'a WebAppStatus,
    next: &'a WebAppStatus,
) -> Option<&'a RolloutStatus> {
    let [previous, next] = [previous, next]
        .map(|status| status.rollout.as_ref().filter(|rollout| rollout.phase == RolloutPhase::RolledBack));
    next.filter(|next| previous.is_none_or(|previous| previous.revision != next.revision))
}
