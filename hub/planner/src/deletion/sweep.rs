//! Works off a tombstone: it tells each listed cluster to remove or release its copy, and drops those that confirm.

use std::collections::BTreeSet;

use flotilla_crds::DeletionPolicy;
use flotilla_proto::{ClusterName, Instruction, Phase};
use jiff::Timestamp;

use crate::{
    decision::DesiredSlot,
    delivery::{Issuer, SyncState},
    model::{
        AppCopy, AppPlan, JoinState, PendingDeletion, ReconcileInput, RemovalEvent, RemovalState,
        RequiredWrite, Tombstone,
    },
    status,
};

#[derive(Default)]
pub(crate) struct Sweep {
    /// The tombstone without the clusters that have confirmed, or `None` if they all have.
    remaining: Option<Tombstone>,
    /// The connected clusters whose slot the tombstone is clearing. Nothing else may be sent to them meanwhile.
    pub claimed: BTreeSet<ClusterName>,
    /// Those of them where a hold keeps the copy running. They are listed as orphans, since no WebApp shows them.
    held: BTreeSet<ClusterName>,
    instructions: Vec<(ClusterName, Instruction)>,
}

/// Plans for an app whose WebApp is gone, or no longer has the finalizer.
pub(crate) fn continue_pending_deletions(input: &ReconcileInput) -> AppPlan {
    let mut plan = AppPlan::default();
    sweep(input, input.tombstone, |_| false).add_with_progress(input.tombstone, &mut plan);
    plan.deferrable_writes.extend(status::after_finalizer(input));
    plan
}

/// Where `is_reassigned` is true, a new app of the same name will replace the copy, so it is not deleted first. A copy
/// with the policy Keep is released all the same.
pub(crate) fn sweep(
    input: &ReconcileInput,
    tombstone: Option<&Tombstone>,
    is_reassigned: impl Fn(&ClusterName) -> bool,
) -> Sweep {
    let mut sweep = Sweep::default();
    let Some(tombstone) = tombstone else { return sweep };
    let mut remaining = tombstone.clone();
    for (deletion, unconfirmed) in tombstone.deletions.iter().zip(&mut remaining.deletions) {
        let PendingDeletion { born, stamp, .. } = *deletion;
        let issuer = Issuer { app: input.id, born, stamp, fence: stamp };
        let desired = desired_slot(deletion);
        unconfirmed.clusters.retain(|cluster, cluster_uid| {
            let mut state = RemovalState::Staying.step(RemovalEvent::Deleted);
            match inspect(input, tombstone, deletion, cluster, cluster_uid.as_deref()) {
                SlotFinding::Finished => state = state.step(RemovalEvent::Confirmed),
                SlotFinding::Undecided => {}
                SlotFinding::ToClear(copy) => {
                    let is_replaced = desired == DesiredSlot::Remove && is_reassigned(cluster);
                    if state == RemovalState::Removing
                        && !is_replaced
                        && sweep.claimed.insert(cluster.clone())
                    {
                        sweep.held.extend(copy.removal_held_until().map(|_| cluster.clone()));
                        let held_until = hold_to_keep(input, cluster, copy);
                        if let SyncState::Send(instruction) = issuer.compare(&desired, held_until, None, copy)
                        {
                            sweep.instructions.push((cluster.clone(), instruction));
                        }
                    }
                }
            }
            state != RemovalState::Removed
        });
    }
    remaining.deletions.retain(|deletion| !deletion.clusters.is_empty());
    sweep.remaining = (!remaining.deletions.is_empty()).then_some(remaining);
    sweep
}

/// A hold outlasts its app, unless the user asks to delete the copy as an orphan.
fn hold_to_keep(input: &ReconcileInput, cluster: &ClusterName, copy: &AppCopy) -> Option<Timestamp> {
    let slot = copy.slot()?;
    let is_lifted = input.member(cluster)?.orphans_to_delete.contains(&slot.stamp);
    slot.held_until.filter(|_| !is_lifted)
}

fn desired_slot(deletion: &PendingDeletion) -> DesiredSlot {
    match deletion.policy {
        DeletionPolicy::Delete => DesiredSlot::Remove,
        DeletionPolicy::Keep => DesiredSlot::Release,
    }
}

/// What a pending deletion finds on one of its clusters.
enum SlotFinding<'a> {
    /// Nothing is left for this deletion to do there.
    Finished,
    /// It has to wait, for the cluster to connect or for another instruction to finish.
    Undecided,
    /// The slot holds a copy of the deleted app, or is free. A free slot gets the instruction too, so that a late
    /// instruction to run the app is refused.
    ToClear(&'a AppCopy),
}

fn inspect<'a>(
    input: &ReconcileInput<'a>,
    tombstone: &Tombstone,
    deletion: &PendingDeletion,
    cluster: &ClusterName,
    cluster_uid: Option<&str>,
) -> SlotFinding<'a> {
    let is_same_cluster = match input.member(cluster).map(|member| &member.join_state) {
        Some(JoinState::Joined { cluster_uid: current }) => cluster_uid.is_none_or(|uid| uid == current),
        Some(JoinState::Unreadable) => true,
        Some(JoinState::Invited) | None => false,
    };
    if !is_same_cluster {
        return SlotFinding::Finished;
    }
    let Some(copy) = input.live_copy(cluster) else { return SlotFinding::Undecided };
    let Some(slot) = copy.slot() else { return SlotFinding::ToClear(copy) };

    let is_done = copy.health().phase == Phase::Done;
    if slot.stamp == deletion.stamp && slot.intent == desired_slot(deletion).intent() && is_done {
        // Any instruction in flight now comes from a newer app of the same name, and must not be overtaken.
        SlotFinding::Finished
    } else if deletion.history.contains(slot.stamp) {
        SlotFinding::ToClear(copy)
    } else if slot.is_removal_of_earlier_app(deletion.born) {
        // Once that removal is done the slot is free, and a late instruction of the deleted app could still fill it.
        if is_done { SlotFinding::ToClear(copy) } else { SlotFinding::Undecided }
    } else {
        // The copy belongs to another app of the same name.
        let may_be_replaced = copy.in_flight().is_some_and(|sent| deletion.history.contains(sent.stamp));
        if may_be_replaced || tombstone.awaits(cluster, slot.stamp) {
            SlotFinding::Undecided
        } else {
            SlotFinding::Finished
        }
    }
}

impl Sweep {
    pub(super) fn unconfirmed(&self) -> impl Iterator<Item = &ClusterName> {
        self.remaining
            .iter()
            .flat_map(|tombstone| &tombstone.deletions)
            .flat_map(|deletion| deletion.clusters.keys())
    }

    /// Adds the instructions to a plan, and leaves the stored tombstone as it is.
    pub(super) fn add_without_progress(self, plan: &mut AppPlan) {
        plan.watched_clusters.extend(self.unconfirmed().cloned());
        plan.orphans.extend(self.held);
        plan.instructions.extend(self.instructions);
    }

    /// Adds the instructions to a plan, and the write that brings the `stored` tombstone up to date.
    pub fn add_with_progress(self, stored: Option<&Tombstone>, plan: &mut AppPlan) {
        if self.remaining.as_ref() != stored {
            let write =
                self.remaining.clone().map_or(RequiredWrite::DeleteTombstone, RequiredWrite::SaveTombstone);
            plan.required_writes.push(write);
        }
        self.add_without_progress(plan);
    }
}
