//! Decides which revision each cluster runs.
//!
//! A new revision goes through the stages in order (`advance`), as far as the `gates` allow. If it fails, the rollout is
//! rolled back or halted (`recover`).

mod active;
mod advance;
mod answer;
mod context;
mod evaluate;
mod gates;
mod recover;
mod stages;
mod state;
mod step;
mod timeouts;
mod update;
mod update_state;

use std::collections::{BTreeMap, BTreeSet};

use active::ActiveRollout;
pub use answer::ClusterWait;
pub(crate) use context::RolloutContext;
use flotilla_crds::{
    Decision, Request, RolloutStatus, Stage, WebAppSpec,
    decision::{RolloutHistory, RolloutProgress},
    duration::HumanDuration,
};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use state::RolloutState;
pub(crate) use state::is_same_position;

use crate::model::{
    Approvals, Assignments, ReconcileInput, Restriction, Share, group_by_value, suggests_restore,
};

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
}

/// Sets the revision of each share in `assignments`.
pub(crate) fn roll_out(
    context: &RolloutContext,
    assignments: &mut Assignments,
    decision: &mut Decision,
    approvals: &mut Approvals,
) -> RolloutOutcome {
    let mut progress = resume_or_start(context, &mut decision.releases, approvals);
    let may_be_restored = context.unknown_copies.values().any(|slot| suggests_restore(slot, decision));
    progress.follows_unknown &= may_be_restored;
    // The decisions that a restore has lost may include an abort of this very rollout.
    let is_frozen =
        context.restriction == Restriction::NoChanges || (may_be_restored && !progress.follows_unknown);

    let stored_timers = std::mem::take(&mut progress.unready);
    let mut rollout = ActiveRollout::new(context, decision, assignments, approvals, progress, &stored_timers);
    let state = if is_frozen {
        // Nothing is sent while the rollout is frozen, so no deadline may run.
        rollout.unready.clear();
        RolloutState::Frozen
    } else {
        rollout.step(&mut decision.releases)
    };
    state.offer_requests(rollout.approvals);
    let status = state.into_status(context);

    let ActiveRollout { progress, unready, waits, .. } = rollout;
    decision.releases.progress = Some(RolloutProgress { unready: stored_timers, ..progress });
    let deadline = timeouts::deadline(context.spec);
    let within_deadline = unready.iter().filter(|(_, since)| context.input.now < deadline.after(**since));
    RolloutOutcome {
        status,
        waits,
        within_deadline: within_deadline.map(|(cluster, _)| cluster.clone()).collect(),
        unready: group_by_value(&unready).collect(),
    }
}

/// Continues the stored rollout, unless the spec has a new revision or the user has asked for a retry.
fn resume_or_start(
    context: &RolloutContext,
    history: &mut RolloutHistory,
    approvals: &mut Approvals,
) -> RolloutProgress {
    let revision = context.revision;
    let (is_first, unready) = match history.progress.take() {
        None => (true, Vec::new()),
        // Clusters that are still updating to the superseded revision count against `maxConcurrent`.
        Some(superseded) if superseded.revision != revision => (false, superseded.unready),
        Some(_) if approvals.consume(Request::Retry) => {
            history.failed.retain(|failure| failure.revision != revision);
            (false, Vec::new())
        }
        Some(progress) => return progress,
    };
    state::ROLLOUT_REQUESTS.into_iter().for_each(|request| approvals.withdraw(request));
    RolloutProgress {
        revision,
        started: context.input.now,
        follows_unknown: true,
        is_return: history.were_stable.contains(&revision),
        changes_something: !is_first,
        unready,
        ..RolloutProgress::default()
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
    wanted: &BTreeMap<ClusterName, Share>,
    assignments: &Assignments,
    mut progress: RolloutProgress,
) -> Vec<StagePlan> {
    let strategy = spec.rollout.clone().unwrap_or_default();
    let stages = stages::assign(input, &strategy, wanted, assignments, &mut progress);
    let to_plan = |stages::StageClusters { stage, clusters }| StagePlan {
        needs_approval: gates::approval::is_required(&stage, progress.is_return),
        soak: gates::soak::duration(&stage, progress.is_return),
        clusters: clusters.into_iter().cloned().collect(),
        stage,
    };
    stages.into_iter().map(to_plan).collect()
}
