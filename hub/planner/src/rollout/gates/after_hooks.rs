//! The `after` hooks with `per: Fleet` or `perLabel` run once the last stage has passed. Those with `per: Cluster` are
//! part of each cluster's verification.

use std::collections::BTreeMap;

use flotilla_crds::{Gate, HookTime, condition::Reason};

use crate::rollout::{
    active::ActiveRollout,
    answer::{Answer, StageFailure},
    update_state::UpdateState,
};

/// Starts each such hook in turn. One failure fails the revision, since no other cluster's run could outweigh it.
pub(in crate::rollout) fn run_singletons(rollout: &mut ActiveRollout) -> Answer {
    let revision = rollout.context.revision;
    let hooks = rollout.gate_set.hooks(revision, HookTime::After);
    let needs_verification = rollout.needs_verification();
    for attempt in hooks.filter(|attempt| needs_verification && attempt.hook.scope.is_singleton()) {
        // A group whose runner is no longer Ready still waits for that run.
        let runs = rollout.memories.runs_of(revision, attempt.hook.name);
        let mut runners: BTreeMap<_, _> = runs.map(|run| (run.group.clone(), run.cluster.clone())).collect();
        for (&cluster, _) in rollout.states.iter().filter(|(_, state)| **state == UpdateState::Ready) {
            if let Some(group) = rollout.group_of(attempt, cluster) {
                runners.entry(group).or_insert_with(|| cluster.clone());
            }
        }
        let waits: Vec<_> = runners
            .into_iter()
            .filter_map(|(group, cluster)| rollout.run_once(revision, attempt, group, &cluster))
            .collect();
        match waits.into_iter().min_by_key(|wait| wait.reason != Reason::HookFailed) {
            Some(wait) if wait.reason == Reason::HookFailed => {
                return Answer::Fail(StageFailure::new(Vec::new(), format!("failed {}", wait.message)));
            }
            Some(wait) => return Answer::wait(Gate::Hook, None, wait.message),
            None => {}
        }
    }
    Answer::Open
}
