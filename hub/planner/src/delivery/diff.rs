//! Compares every copy with the decision, and withholds the instructions that would not be safe yet.

use std::collections::BTreeSet;

use flotilla_proto::{Action, ClusterName};

use super::{
    issuer::{Issuer, SyncState, SyncStates},
    tasks::sendable_tasks,
};
use crate::{
    decision::{DesiredSlot, NextDecision},
    model::{Holds, Restriction, runs_known_copy},
};

/// `claimed` holds the clusters whose slot an earlier app's tombstone is still clearing.
pub(crate) fn diff(next: &NextDecision, claimed: &BTreeSet<ClusterName>) -> SyncStates {
    let (input, decision, shares) = (next.context.input, &next.decision, &next.assignments.shares);
    let (issuer, holds) = (Issuer::for_decision(input.id, decision), Holds::of(decision));
    let is_serving = |cluster: &ClusterName| input.is_serving(cluster) == Some(true);
    let is_served_elsewhere = shares.is_empty() || shares.keys().any(is_serving);

    let sync_state = |cluster: &ClusterName, desired: &DesiredSlot| {
        let (copy, member) = (input.live_copy(cluster)?, input.member(cluster)?);
        if claimed.contains(cluster) || decision.unknown.contains_key(cluster) {
            return Some(SyncState::Withheld);
        }
        let held_until = holds.in_spec(cluster);
        // A report that a cron job has stopped is final only once no earlier instruction can fit the slot.
        let stopping_share = shares.get(cluster).filter(|_| next.revisions.is_stopping_cron_job(cluster));
        let issuer = if stopping_share.is_some() { Issuer { fence: issuer.stamp, ..issuer } } else { issuer };
        let tasks = sendable_tasks(next, cluster);
        // New `before` hooks go on their own. The current children may be ones that the agent refuses, and then only the
        // revision that waits for those hooks can mend that.
        // Likewise, a cluster that may be given no children must still learn that its hook is withdrawn.
        let goes_alone = tasks.is_some_and(|tasks| {
            (tasks.plan.before.is_some() || next.placement.disqualified.contains(cluster))
                && copy.slot().and_then(|slot| slot.tasks) != Some(tasks.id)
        });
        let desired = if goes_alone { &DesiredSlot::TasksOnly } else { desired };
        if next.keeps_tasks && tasks.is_none() {
            let state = issuer.compare(
                desired,
                held_until,
                copy.in_flight().or(copy.slot()).and_then(|slot| slot.tasks),
                copy,
            );
            if matches!(state, SyncState::InSync | SyncState::InFlight) {
                return Some(state);
            }
        }
        let state = issuer.compare(desired, held_until, tasks.map(|tasks| tasks.id), copy);
        if matches!(state, SyncState::InSync | SyncState::InFlight) {
            return Some(state);
        }

        // A new stamp changes no child, so it is always safe. `sendable_tasks` has made sure that the tasks are.
        let is_safe = match &state {
            SyncState::Send(instruction) => instruction.action == Action::Restamp,
            SyncState::NeedsTasks(instruction) => {
                instruction.action == Action::Restamp || *desired == DesiredSlot::TasksOnly
            }
            _ => false,
        };
        if !is_safe {
            let updates_known_copy =
                desired.rendered().is_some() && runs_known_copy(input, decision, cluster);
            if next.restriction != Restriction::UnknownCopiesOnly && !updates_known_copy {
                return Some(SyncState::Withheld);
            }
            let must_wait = match desired {
                // Stopping a cron job brings nothing new to the cluster.
                DesiredSlot::Run(_)
                    if stopping_share.is_some_and(|&share| {
                        next.revisions.copy_with_children(cluster, share).is_some()
                    }) =>
                {
                    false
                }
                DesiredSlot::Run(_) => {
                    next.placement.disqualified.contains(cluster)
                        || input.is_admitted_by(member) != Some(true)
                }
                DesiredSlot::TasksOnly => true,
                // A removal can wait a long time for its cluster to reconnect, and by then no other copy may be serving.
                DesiredSlot::Remove | DesiredSlot::Release => is_serving(cluster) && !is_served_elsewhere,
            };
            if must_wait {
                return issuer.update_hold(held_until, copy).or(Some(SyncState::Withheld));
            }
        }
        match desired.rendered().and_then(|rendered| rendered.missing_capability(member)) {
            Some(capability) => issuer
                .update_hold(held_until, copy)
                .or(Some(SyncState::MissingCapability(capability.clone()))),
            None => Some(state),
        }
    };
    next.desired
        .iter()
        .filter_map(|(cluster, desired)| Some((cluster.clone(), sync_state(cluster, desired)?)))
        .collect()
}
