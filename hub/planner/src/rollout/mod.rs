//! Decides which revision each cluster runs.
//!
//! A new revision goes through the stages in order (`advance`), as far as the `gates` allow. If it fails, the rollout is
//! rolled back or halted (`recover`).

mod active;
mod advance;
mod answer;
mod assign_tasks;
mod context;
mod evaluate;
mod gate_memory;
mod gate_rows;
mod gate_set;
mod gates;
mod recover;
mod requests;
mod singletons;
mod stages;
mod state;
mod step;
mod timeouts;
mod update;
mod update_state;
mod verify;

use std::collections::{BTreeMap, BTreeSet};

use active::ActiveRollout;
pub use answer::ClusterWait;
pub(crate) use context::{QuotaHold, RolloutContext};
use flotilla_crds::{
    Decision, RolloutPhase, RolloutStatus, Stage, State, WebAppSpec, condition::Reason,
    decision::RolloutProgress, duration::HumanDuration,
};
use flotilla_proto::ClusterName;
use gate_memory::GateMemories;
use gate_set::GateSet;
use jiff::Timestamp;
pub(crate) use requests::adopts_after_conflict;
use state::RolloutState;
pub(crate) use state::differs_only_by_reports;

use crate::{
    model::{
        Approvals, Assignments, ClusterMap, Explanation, Holds, ReconcileInput, Restriction, Share,
        group_by_value, suggests_restore,
    },
    tasks::TaskPlan,
};

const PROMOTIONS_KEPT: usize = 32;

#[derive(Default)]
pub(crate) struct RolloutOutcome {
    pub status: Option<RolloutStatus>,
    /// Why each cluster that lacks the revision it should get does not have it yet.
    pub waits: BTreeMap<ClusterName, ClusterWait>,
    /// The updated clusters that are not Ready, grouped by when they were updated. Reports keep changing this, so it is
    /// written to the status as an observation.
    pub unready: Vec<(Timestamp, Vec<ClusterName>)>,
    /// Those of them whose deadline has not passed.
    pub within_deadline: BTreeSet<ClusterName>,
    /// The hooks and checks that each cluster is to have. `None` leaves every cluster with those that it has.
    pub tasks: Option<BTreeMap<ClusterName, TaskPlan>>,
    /// The clusters that a hook or a check keeps from being Ready.
    pub gate_states: BTreeMap<ClusterName, (State, Explanation)>,
    /// The rollout takes no step on routine progress until this many more clusters are Ready. With 0 it takes none at
    /// all, and with `None` any report may make it take one.
    pub awaited_clusters: Option<usize>,
    /// Why a hook, a policy or a dependency needs the user to act.
    pub stall: Option<Explanation>,
}

/// Sets the revision of each share in `assignments`.
pub(crate) fn roll_out(
    context: &RolloutContext,
    assignments: &mut Assignments,
    decision: &mut Decision,
    approvals: &mut Approvals,
) -> RolloutOutcome {
    let mut memories =
        GateMemories::with_new_outcomes(std::mem::take(&mut decision.releases.gates), context.input);
    let mut progress =
        requests::resume_or_start(context, &mut decision.releases, &mut memories, assignments, approvals);
    let gate_set = GateSet::new(context, &memories);
    let may_be_restored = context.unknown_copies.values().any(|slot| suggests_restore(slot, decision));
    progress.follows_unknown &= may_be_restored;
    // The decisions that a restore has lost may include an abort of this very rollout.
    let is_frozen =
        context.restriction == Restriction::NoChanges || (may_be_restored && !progress.follows_unknown);

    let stored_timers = std::mem::take(&mut progress.unready);
    let mut rollout =
        ActiveRollout::new(context, &gate_set, decision, assignments, approvals, progress, &stored_timers);
    rollout.memories = memories;
    rollout.unfrozen = requests::unfreeze(context, &mut decision.releases, rollout.approvals);
    let state = if is_frozen {
        // Nothing is sent while the rollout is frozen, so no deadline may run.
        rollout.unready.clear();
        RolloutState::Frozen
    } else {
        rollout.step(&mut decision.releases)
    };
    let gate_states = rollout.gate_states();
    requests::offer(&mut rollout, &state, &gate_states);
    let awaited_clusters = awaited_clusters(&rollout, &state);
    let mut status = state.into_status(context, context.has_stages() && !rollout.progress.is_full);
    if let Some(status) = status.as_mut().filter(|_| !is_frozen) {
        rollout.assign_tasks(status.phase == RolloutPhase::Progressing);
        rollout.add_gate_rows(status);
    }

    let ActiveRollout { progress, unready, waits, memories, tasks, stall, promotions, .. } = rollout;
    let kept = &mut decision.releases.promotions;
    kept.extend(promotions);
    kept.drain(..kept.len().saturating_sub(PROMOTIONS_KEPT));
    let stall = stall.or_else(|| gates::held_back::stall(&waits));
    let current = [Some(context.revision), context.stable_revision];
    decision.releases.gates = memories.into_stored(current, &decision.releases.were_stable, assignments);
    decision.releases.progress = Some(RolloutProgress { unready: stored_timers, ..progress });
    let deadline = timeouts::deadline(context.spec);
    let within_deadline = unready.iter().filter(|(_, since)| context.input.now < deadline.after(**since));
    RolloutOutcome {
        status,
        waits,
        within_deadline: within_deadline.map(|(cluster, _)| cluster.clone()).collect(),
        unready: group_by_value(&unready).collect(),
        tasks: (!is_frozen).then_some(tasks),
        gate_states,
        awaited_clusters,
        stall,
    }
}

fn awaited_clusters(rollout: &ActiveRollout, state: &RolloutState) -> Option<usize> {
    let has_tasks = !rollout.gate_set.is_empty() || rollout.memories.unfinished().next().is_some();
    match state {
        _ if has_tasks || rollout.waits.values().any(|wait| wait.reason == Reason::AwaitingTurn) => None,
        RolloutState::Progressing { .. } => rollout.awaited_clusters,
        RolloutState::Complete { .. } | RolloutState::RolledBack { .. } => Some(0),
        RolloutState::Halted { .. } | RolloutState::Frozen => None,
    }
}

/// One stage of a rollout, as a preview shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagePlan {
    /// The stage as the spec gives it.
    pub stage: Stage,
    pub clusters: Vec<ClusterName>,
    /// Whether the approval gate applies to it.
    pub needs_approval: bool,
    /// The soak that applies to it.
    pub soak: Option<HumanDuration>,
}

/// Returns the stages that the rollout in `progress` has, with the gates that apply to each.
pub(crate) fn plan_stages(
    input: &ReconcileInput,
    spec: &WebAppSpec,
    wanted: &ClusterMap<Share>,
    assignments: &Assignments,
    holds: &Holds,
    mut progress: RolloutProgress,
) -> Vec<StagePlan> {
    let strategy = spec.rollout.clone().unwrap_or_default();
    let stages = stages::assign(input, &strategy, wanted, assignments, holds, &mut progress);
    let to_plan = |stages::StageClusters { stage, clusters }| StagePlan {
        needs_approval: gates::approval::is_required(&stage, progress.is_return),
        soak: gates::soak::duration(&stage, progress.is_return),
        clusters: clusters.into_iter().cloned().collect(),
        stage,
    };
    stages.into_iter().map(to_plan).collect()
}
