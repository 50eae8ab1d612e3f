//! The `after` hooks with `per: Fleet` or `perLabel` run once the last stage has passed. Those with `per: Cluster` are
//! part of each cluster's verification.

use std::collections::BTreeMap;

use flotilla_crds::{Gate, HookTime, condition::Reason};
use flotilla_proto::HookPhase;

use crate::rollout::{active::ActiveRollout, answer::Answer, update_state::UpdateState};

pub(in crate::rollout) fn check(rollout: &mut ActiveRollout) -> Answer {
    let revision = rollout.context.revision;
    let hooks = rollout.gate_set.hooks(revision, HookTime::After);
    let is_verified = rollout.is_verified();
    for attempt in hooks.filter(|attempt| is_verified && attempt.hook.scope.is_singleton()) {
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
        if let Some(wait) = waits.into_iter().find(|wait| wait.reason != Reason::HookFailed) {
            return Answer::wait(Gate::Hook, None, wait.message);
        }
        // A failure has already counted against its cluster. If `maxFailures` allowed it, the later hooks do not run.
        if rollout
            .memories
            .runs_of(revision, attempt.hook.name)
            .any(|run| run.outcome.phase == HookPhase::Failed)
        {
            break;
        }
    }
    Answer::Open
}
