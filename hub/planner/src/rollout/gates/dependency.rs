//! On a cluster that has both, a new revision waits until the newest revision of each app in `dependsOn` is Ready.

use flotilla_crds::{RolloutPhase, State, condition::Reason};
use flotilla_proto::{ClusterName, Phase};

use crate::{
    model::{AppCopy, DependencyState, Explanation, direct_dependencies, explain_missing},
    rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate},
};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    let input = rollout.context.input;
    let (app, dependencies) = input.app.zip(input.dependencies)?;
    let why = direct_dependencies(app).find_map(|name| {
        let Some(state) = dependencies.get(name) else { return Some(explain_missing(name)) };
        let lack = why_not_ready(state, update.cluster)?;
        let waits = || Explanation::new(Reason::AwaitingDependency, format!("waits for {name}, {lack}"));
        Some(dependencies.cycle(&input.id.name, name).unwrap_or_else(waits))
    })?;
    rollout.is_new_to(update.cluster, update.revision).then(|| ClusterWait::because(why))
}

/// Completes the sentence "It waits for api, ...". Returns `None` if the app is Ready there, or is not placed there.
fn why_not_ready(DependencyState { app, copies }: &DependencyState, cluster: &ClusterName) -> Option<String> {
    let status =
        app.status.as_ref().ok().filter(|status| Some(status.observed_generation) == app.metadata.generation);
    let Some((status, newest)) = status.and_then(|status| Some((status, status.revision?))) else {
        return Some("whose spec the hub has yet to accept".into());
    };
    if status.assignments.is_empty() {
        return Some("which is placed on no cluster yet".into());
    }
    let row = status.row(cluster).filter(|row| row.state != State::Leaving)?;
    // A status may be left over from an earlier stream, so the current one must agree.
    let is_done = |copy: &AppCopy| copy.runs() && copy.health().phase == Phase::Done;
    let is_confirmed = copies.as_ref().is_none_or(|copies| copies.get(cluster).is_some_and(is_done));
    let is_ready = row.state == State::Ready || row.reason == Reason::Held.as_ref();
    if row.revision == Some(newest) && is_ready && is_confirmed {
        return None;
    }
    Some(match status.rollout.as_ref().map(|rollout| rollout.phase) {
        Some(RolloutPhase::RolledBack) => {
            format!("whose revision {newest} was rolled back; mend or undo that")
        }
        Some(RolloutPhase::Halted) => format!("whose revision {newest} has halted; mend or undo that"),
        _ => format!("whose revision {newest} is not Ready there yet"),
    })
}
