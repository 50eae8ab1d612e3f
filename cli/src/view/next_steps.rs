//! The commands that a user may want to run next on an app. Each is in backticks, in a sentence that says what it does.

use flotilla_crds::{RolloutPhase, State, Stored, WebApp, condition::Reason};
use flotilla_planner::format::command;

use super::{failing_pods, gates, policy_waits};
use crate::app::WebAppExt;

const PLACEMENT_REASONS: [Reason; 10] = [
    Reason::NoClusters,
    Reason::TooFewClusters,
    Reason::UnknownCluster,
    Reason::NotJoined,
    Reason::CannotMove,
    Reason::Cordoned,
    Reason::Draining,
    Reason::Tainted,
    Reason::NamespaceNotAdmitted,
    Reason::AwaitingReplacement,
];

/// Returns the steps for what fails a rollout or holds it up: pods, policies, hooks and checks.
pub fn for_faults(app: &Stored<WebApp>) -> Vec<String> {
    [failing_pods::next_steps(app), policy_waits::next_steps(app), gates::next_steps(app)].concat()
}

/// Returns those steps, and the ones for a rollback, the placement, holds and unreachable clusters.
pub fn all(app: &Stored<WebApp>) -> Vec<String> {
    let id = app.id();
    let mut steps = for_faults(app);
    if app.has_reason(Reason::RolledBack)
        && app.rollout().is_some_and(|rollout| rollout.phase == RolloutPhase::RolledBack)
    {
        steps.push(format!("{} puts the spec back to what runs", command("rollout undo", &id)));
    }
    if PLACEMENT_REASONS.into_iter().any(|reason| app.has_reason(reason)) {
        steps.push(format!("{} shows why each cluster is chosen or not", command("explain", &id)));
    }
    let first_in = |state| {
        let mut problems = app.status.iter().flat_map(|status| &status.problems);
        problems.find(|problem| problem.state == state)?.clusters.first()
    };
    if let Some(cluster) = first_in(State::Held) {
        steps.push(format!("`{} --release` ends that hold", failing_pods::command_on("hold", &id, cluster)));
    }
    if let Some(cluster) = first_in(State::Unreachable) {
        steps.push(format!("`flotilla doctor` tells a cluster administrator what to check on {cluster}"));
    }
    steps
}
