//! Moves the assignments one step towards the selection. New capacity must be ready before old capacity goes.

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::{ClusterName, Phase};

use super::{
    context::PlacementContext, filter::Exclusion, removal_guard::ReviewedRemovals, selection::Selection,
};
use crate::model::{Assignments, RemovalEvent, RemovalState, Share};

/// `assignments` must start out equal to `context.previous`. A cluster among `hook_runners` is not removed yet.
pub(super) fn step(
    context: &PlacementContext,
    selection: &Selection,
    removals: &ReviewedRemovals,
    hook_runners: &[&ClusterName],
    memory: &mut PlacementMemory,
    assignments: &mut Assignments,
) {
    add_wanted(context, selection, assignments);
    for cluster in &removals.held {
        assignments.step_removal(
            cluster,
            RemovalEvent::Unwanted { is_approved: false, is_replaced: false, is_out_of_dns: false },
        );
    }

    let mut leaving = removals.approved.clone();
    leaving.sort_by_key(|cluster| (context.serving_rank(cluster), *cluster));
    let lost_arrivals = lost_arrivals(context, assignments, context.is_edited || leaving.is_empty());
    let reduction = record_split_total(context, memory);
    let still_needed = match &context.placement.split {
        // The user has approved taking the app off every cluster.
        _ if selection.wanted.is_empty() => Vec::new(),
        Some(_) => {
            keep_replicas(context, selection, &leaving, reduction, memory.floor.is_some(), assignments)
        }
        None => keep_copies(context, selection, &leaving, &lost_arrivals, assignments),
    };
    for cluster in leaving {
        let is_replaced = !still_needed.contains(&cluster) && !hook_runners.contains(&cluster);
        let is_out_of_dns = !context.in_dns.contains(cluster);
        assignments
            .step_removal(cluster, RemovalEvent::Unwanted { is_approved: true, is_replaced, is_out_of_dns });
    }

    // A move can be undone only until the old copy's removal starts.
    memory.ousted.retain(|cluster| {
        assignments.is_leaving(cluster) && assignments.removal_state(cluster) != RemovalState::Removing
    });
    if memory.displaced.is_empty() && memory.ousted.is_empty() {
        memory.stand_ins.clear();
    }
}

fn add_wanted(context: &PlacementContext, selection: &Selection, assignments: &mut Assignments) {
    let previous = context.previous;
    for (cluster, &share) in selection.wanted.iter() {
        assignments.step_removal(cluster, RemovalEvent::Wanted);
        match assignments.shares.insert(cluster.clone(), share) {
            // In a first placement no copy waits to be replaced, so arrivals need no tracking.
            None if !previous.shares.is_empty() => _ = assignments.arriving.insert(cluster.clone()),
            Some(previous_share) if previous.arriving.contains(cluster) => {
                let copy = context.revisions.copy_in_sync(cluster, previous_share);
                if copy.is_some_and(|copy| copy.health().phase == Phase::Done) {
                    assignments.arriving.remove(cluster);
                }
            }
            _ => {}
        }
    }
}

/// Returns the arriving clusters whose MemberCluster was deleted before they were Ready.
///
/// Each still keeps an old copy running, until another cluster is added in its place or `forget_all` is set.
fn lost_arrivals(
    context: &PlacementContext,
    assignments: &mut Assignments,
    forget_all: bool,
) -> Vec<ClusterName> {
    let added = assignments.shares.len() - context.previous.shares.len();
    let mut lost: Vec<_> = assignments
        .arriving
        .iter()
        .filter(|cluster| !assignments.shares.contains_key(cluster))
        .cloned()
        .collect();
    let forgotten = if forget_all { lost.len() } else { added.min(lost.len()) };
    for cluster in lost.drain(..forgotten) {
        assignments.arriving.remove(&cluster);
    }
    lost
}

/// Records a split's total, and returns by how much the user has lowered it since the previous decision.
fn record_split_total(context: &PlacementContext, memory: &mut PlacementMemory) -> i64 {
    let recorded = std::mem::replace(&mut memory.total, context.split_total());
    let Some(total) = memory.total else { return 0 };
    let assigned = || context.previous.staying().map(|(_, share)| i64::from(share.replicas)).sum();
    (recorded.map_or_else(assigned, i64::from) - i64::from(total)).max(0)
}

/// Without a split: returns the leaving clusters that must keep running, one for each wanted copy that is not Ready yet.
fn keep_copies<'a>(
    context: &PlacementContext,
    selection: &Selection,
    leaving: &[&'a ClusterName],
    lost_arrivals: &[ClusterName],
    assignments: &Assignments,
) -> Vec<&'a ClusterName> {
    let arriving =
        assignments.arriving.iter().filter(|cluster| selection.wanted.contains_key(cluster)).count();
    let lost = lost_arrivals.iter().filter(|cluster| !selection.excluded.contains_key(*cluster)).count();
    let missing = arriving + lost.max(selection.awaited);
    let (for_missing, others) = leaving.split_at(missing.min(leaving.len()));

    // A named cluster that cannot take the app keeps an old copy too, but not on a cluster that forbids the app.
    let is_allowed = |cluster: &&&ClusterName| {
        !matches!(
            context.exclusions.get(cluster),
            Some(Exclusion::NamespaceNotAdmitted | Exclusion::Tainted(_))
        )
    };
    let for_excluded = others.iter().filter(is_allowed).take(selection.excluded.len());

    let is_serving = |cluster| context.input.is_serving(cluster);
    let last_serving = leaving.first().filter(|cluster| {
        is_serving(cluster) != Some(false)
            && selection.wanted.keys().all(|wanted| is_serving(wanted) != Some(true))
    });
    for_missing.iter().chain(for_excluded).chain(last_serving).copied().collect()
}

/// With a split: keeps old replicas until as many are ready as are wanted, and returns the leaving clusters that must
/// keep running. A leaving cluster keeps all its replicas or none, while any other share falls step by step.
fn keep_replicas<'a>(
    context: &PlacementContext<'a>,
    selection: &Selection,
    leaving: &[&'a ClusterName],
    reduction: i64,
    has_raised_minimums: bool,
    assignments: &mut Assignments,
) -> Vec<&'a ClusterName> {
    let previous = &context.previous.shares;
    let had = |cluster: &ClusterName| previous.get(cluster).map_or(0, |share| i64::from(share.replicas));
    let wanted =
        |cluster: &ClusterName| selection.wanted.get(cluster).map_or(0, |share| i64::from(share.replicas));
    // A copy with an instruction in flight may be about to lose replicas, so none of them count.
    let ready = |cluster: &ClusterName| {
        let Some(previous_share) = previous.get(cluster) else { return 0 };
        let mut shares = [previous_share].into_iter().chain(selection.wanted.get(cluster));
        let copy = shares.find_map(|&share| context.revisions.copy_in_sync(cluster, share));
        copy.map_or(0, |copy| i64::from(copy.ready_replicas()).min(had(cluster)))
    };
    let shrinking = previous.keys().filter(|cluster| (1..had(cluster)).contains(&wanted(cluster)));
    let mut shrinking: Vec<_> = shrinking.chain(leaving.iter().copied()).collect();
    shrinking.sort_by_key(|cluster| {
        (ready(cluster) <= wanted(cluster), context.serving_rank(cluster), wanted(cluster) == 0, *cluster)
    });

    let mut missing: i64 =
        selection.wanted.keys().map(|cluster| (wanted(cluster) - ready(cluster)).max(0)).sum();
    // An autoscaler keeps its previous maximum until the replicas that it would give up are ready elsewhere.
    if missing > 0 && has_raised_minimums {
        for (cluster, share) in assignments.shares.iter_mut() {
            let previous_max = previous.get(cluster).and_then(|share| share.max_replicas);
            share.max_replicas = share.max_replicas.map(|max| max.max(previous_max.unwrap_or(max)));
        }
    }

    // Replicas that the user has scaled away need no replacement.
    let mut surplus = shrinking.iter().map(|cluster| had(cluster) - wanted(cluster)).sum::<i64>() - reduction;
    let mut still_needed = Vec::new();
    for cluster in shrinking {
        if missing <= 0 || surplus <= 0 {
            break;
        }
        let (extra, ready_extra) =
            (had(cluster) - wanted(cluster), (ready(cluster) - wanted(cluster)).max(0));
        let kept = if ready_extra >= missing { missing } else { extra }.min(surplus);
        match assignments.shares.get_mut(cluster).zip(previous.get(cluster)) {
            Some((share, previous_share)) if wanted(cluster) > 0 => {
                let replicas = share.replicas.saturating_add(kept.try_into().unwrap_or(i32::MAX));
                let max_replicas =
                    share.max_replicas.map(|max| max.max(previous_share.max_replicas.unwrap_or(replicas)));
                *share = Share { replicas, max_replicas, ..*share };
            }
            _ => still_needed.push(cluster),
        }
        (missing, surplus) = (missing - ready_extra.min(kept), surplus - kept);
    }
    still_needed
}
