//! The user's requests to a rollout: which are on offer, and what each of them changes.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    Gate, Request, SkippedGate, State, WebAppSpec, WebAppStatus,
    condition::{self, Reason},
    decision::{Promotion, RolloutHistory, RolloutProgress, Unfrozen},
};
use flotilla_proto::ClusterName;

use super::{
    active::ActiveRollout,
    context::RolloutContext,
    gate_memory::{GateMemories, has_unknown_outcome},
    gates::freeze,
    state::RolloutState,
};
use crate::{
    model::{Approvals, Assignments, Explanation},
    revision::hooks::hooks_of,
};

const ROLLOUT_REQUESTS: [Request; 6] = [
    Request::Promote,
    Request::Abort,
    Request::Retry,
    Request::Skip,
    Request::Unfreeze,
    Request::PromoteFull,
];

/// Continues the stored rollout, unless the spec has a new revision, or a retry or a skip restarts a failed one.
pub(super) fn resume_or_start(
    context: &RolloutContext,
    history: &mut RolloutHistory,
    memories: &mut GateMemories,
    assignments: &Assignments,
    approvals: &mut Approvals,
) -> RolloutProgress {
    let revision = context.revision;
    let (is_first, unready) = match history.progress.take() {
        None => (true, Vec::new()),
        // Clusters that are still updating to the superseded revision count against `maxConcurrent`.
        Some(superseded) if superseded.revision != revision => (false, superseded.unready),
        Some(progress) => {
            let has_failed = history.failed.iter().any(|failure| failure.revision == revision);
            let is_asked_for = retry_or_skip(context, has_failed, memories, assignments, approvals);
            if !(has_failed && (is_asked_for || adopts_after_conflict(context.spec, context.previous_status)))
            {
                return progress;
            }
            history.failed.retain(|failure| failure.revision != revision);
            (false, Vec::new())
        }
    };
    ROLLOUT_REQUESTS.into_iter().for_each(|request| approvals.withdraw(request));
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

/// Returns whether the spec's revision failed on objects of the same name, and the user has since turned `adopt` on.
/// That makes no new revision, so it counts as a retry.
pub(crate) fn adopts_after_conflict(spec: &WebAppSpec, previous: &WebAppStatus) -> bool {
    let Some(decision) =
        previous.decision.as_ref().filter(|decision| spec.adopt == Some(true) && !decision.adopt)
    else {
        return false;
    };
    decision
        .releases
        .failed
        .iter()
        .any(|failure| Some(failure.revision) == previous.revision && failure.has_conflict)
}

impl ActiveRollout<'_> {
    /// Puts every cluster in one stage, if the user asks for that.
    pub(super) fn promote_in_full(&mut self) {
        if let Some(reason) = self.approvals.consume_with_reason(Request::PromoteFull) {
            self.progress.is_full = true;
            (self.progress.passed, self.progress.healthy_since) = (Vec::new(), None);
            self.record_promotion(Request::PromoteFull, None, Some(reason));
        }
    }

    pub(super) fn record_promotion(
        &mut self,
        request: Request,
        stage: Option<String>,
        reason: Option<String>,
    ) {
        let (by, at) = (self.approvals.approver_of(request), condition::time(self.context.input.now).0);
        self.promotions.push(Promotion { revision: self.context.revision, stage, by, at, reason });
    }
}

/// Returns whether the user has asked for either.
fn retry_or_skip(
    context: &RolloutContext,
    has_failed: bool,
    memories: &mut GateMemories,
    assignments: &Assignments,
    approvals: &mut Approvals,
) -> bool {
    let is_retry = approvals.consume(Request::Retry);
    let skipped = approvals.consume_skip(gates_in_spec(context));
    if is_retry || (skipped.is_some() && has_failed) {
        // The stable revision's hooks may have failed too, on a cluster that has gained the app since.
        let has_hooks =
            |number: &i64| context.revisions.get(*number).is_some_and(|content| content.spec.hooks.is_some());
        let of_spec = gates_in_spec(context).next().map(|_| context.revision);
        memories
            .retry(BTreeSet::from_iter(of_spec.into_iter().chain(context.stable_revision.filter(has_hooks))));
    }
    let is_skipped = |hook: &String| matches!(&skipped, Some(SkippedGate::Hook(name)) if name == hook);
    memories.forget_runs(|run| {
        (is_retry || is_skipped(&run.hook)) && has_unknown_outcome(run, context.input, assignments)
    });
    let Some(gate) = skipped else { return is_retry };
    memories.entry(context.revision).skipped.insert(gate);
    true
}

/// Returns the revision that a user has let through the freezes, now or earlier.
pub(super) fn unfreeze(
    context: &RolloutContext,
    history: &mut RolloutHistory,
    approvals: &mut Approvals,
) -> Option<i64> {
    // After a rollback, the clusters that wait are those which have yet to get the stable revision.
    let is_rolled_back =
        history.failed.iter().any(|failure| failure.revision == context.revision && failure.rolls_back);
    let revision = context.stable_revision.filter(|_| is_rolled_back).unwrap_or(context.revision);
    if let Some(reason) = approvals.consume_with_reason(Request::Unfreeze) {
        history.unfrozen = Some(Unfrozen { revision, reason });
    }
    history.unfrozen.take_if(|unfrozen| ![revision, context.revision].contains(&unfrozen.revision));
    history.unfrozen.as_ref().map(|unfrozen| unfrozen.revision)
}

fn gates_in_spec<'a>(context: &'a RolloutContext) -> impl Iterator<Item = SkippedGate> + 'a {
    let checks = context.strategy.checks.iter().flatten().map(|check| SkippedGate::Check(check.name.clone()));
    hooks_of(context.spec).map(|hook| SkippedGate::Hook(hook.name.into())).chain(checks)
}

/// Offers the requests that make sense in this state, and withdraws the others.
pub(super) fn offer(
    rollout: &mut ActiveRollout,
    state: &RolloutState,
    gate_states: &BTreeMap<ClusterName, (State, Explanation)>,
) {
    let mut offered = match state {
        RolloutState::Progressing { wait, .. } if wait.gate == Gate::Approval => {
            vec![Request::Promote, Request::Abort]
        }
        RolloutState::Progressing { .. } => vec![Request::Abort],
        RolloutState::Complete { .. } => vec![],
        RolloutState::Halted { can_roll_back: true, .. } => vec![Request::Retry, Request::Abort],
        RolloutState::Halted { .. } | RolloutState::RolledBack { .. } => vec![Request::Retry],
        RolloutState::Frozen => return,
    };
    if matches!(state, RolloutState::Progressing { .. }) && !rollout.progress.is_full {
        offered.push(Request::PromoteFull);
    }
    let mut troubles = gate_states.values().map(|(_, why)| why).chain(&rollout.stall);
    if troubles.any(|why| matches!(why.reason, Reason::HookFailed | Reason::HookOutcomeUnknown)) {
        offered.push(Request::Retry);
    }
    offered.extend(gates_in_spec(rollout.context).next().map(|_| Request::Skip));
    // A revision can be let through before it has reached a frozen cluster's stage.
    let RolloutContext { revision, wanted, .. } = *rollout.context;
    let will_wait =
        |cluster| !rollout.is_updated(cluster) && freeze::wait_for(rollout, cluster, revision).is_some();
    let is_frozen = rollout.waits.values().any(|wait| wait.reason == Reason::Frozen)
        || (matches!(state, RolloutState::Progressing { .. }) && wanted.keys().any(will_wait));
    offered.extend(is_frozen.then_some(Request::Unfreeze));
    for request in ROLLOUT_REQUESTS {
        if offered.contains(&request) {
            rollout.approvals.offer(request)
        } else {
            rollout.approvals.withdraw(request)
        }
    }
}
