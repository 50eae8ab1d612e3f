//! Picks an app's clusters from those that pass the filter, and moves nothing unless it has to.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::{ClusterName, Phase};

use super::{
    context::PlacementContext,
    failover::DueFailovers,
    filter::{Exclusion, worst_untolerated_taint},
    spread,
};
use crate::{
    model::{ClusterMap, ConnectionState, MemberState, affinity},
    render::{is_whole_app, overrides_for, whole_app_capabilities},
};

/// Clusters are picked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// The app is returning to this cluster, because it fails back or because a move was undone.
    Original,
    Current,
    /// The cluster replaced an original one, or has not been Ready yet. It is dropped first when that one returns.
    Substitute,
    /// The cluster has a copy that is leaving, or that is an orphan.
    HasCopy,
    New,
    /// The cluster has a PreferNoSchedule taint that the app does not tolerate.
    Tainted,
    /// The app failed over from this cluster, which has reconnected but is not due for failback.
    Recovered,
    /// The app should leave this cluster, and stays only if no other can take it.
    LastResort,
    /// The cluster has no copy, and its agent could not apply one.
    Unable,
}

/// How much of the previous pick may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PickMode {
    /// Current clusters are kept.
    Sticky,
    /// `spreadBy` has changed, so an even spread matters more than keeping current clusters.
    Respread,
    /// The user asked for the pick that a new app would get.
    Rebalance,
}

pub(super) struct Pick<'a> {
    pub chosen: BTreeSet<&'a ClusterName>,
    /// Every cluster that could have been chosen.
    pub ranks: ClusterMap<Rank, &'a ClusterName>,
}

pub(super) fn pick<'a>(
    context: &PlacementContext<'a>,
    memory: &PlacementMemory,
    due: &DueFailovers,
    mode: PickMode,
) -> Pick<'a> {
    let input = context.input;
    let mut ranks: ClusterMap<_, _> = input
        .fleet
        .iter()
        .filter_map(|(cluster, member)| Some((cluster, rank(context, memory, due, mode, cluster, member)?)))
        .collect();
    demote_unable(context, mode, &mut ranks);
    let last_tier = context.last_tier_in_use();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (&cluster, &rank) in ranks.iter() {
        groups.entry(pick_order(context, mode, last_tier, cluster, rank)).or_default().push(cluster);
    }

    let mut chosen = Vec::new();
    for (PickOrder { rank, .. }, mut candidates) in groups {
        // In a split, the clusters chosen so far can take the replicas of one that the app should avoid.
        let can_be_covered = |cluster: &ClusterName| match rank {
            Rank::Recovered => !chosen.is_empty(),
            Rank::LastResort if context.previous.is_leaving(cluster) => !chosen.is_empty(),
            Rank::LastResort => {
                chosen.iter().any(|&other| input.member(other).is_some_and(MemberState::is_available))
            }
            _ => false,
        };
        candidates.retain(|cluster| context.placement.split.is_none() || !can_be_covered(cluster));
        if rank == Rank::LastResort {
            candidates.retain(|cluster| !may_go_unreplaced(context, cluster, &chosen));
        }

        let needed = context.count().unwrap_or(usize::MAX).saturating_sub(chosen.len());
        if needed > 0 && candidates.len() > needed {
            candidates.sort_by_cached_key(|&cluster| {
                let stickiness = (mode != PickMode::Rebalance)
                    .then(|| (ranks.get(cluster), context.serving_rank(cluster)));
                (stickiness, affinity(input.id, cluster))
            });
            candidates = spread::interleave(input.fleet, context.spread_by(), &chosen, candidates);
        }
        chosen.extend(candidates.into_iter().take(needed));
    }
    Pick { chosen: chosen.into_iter().collect(), ranks }
}

/// Returns whether the cluster is drained of all apps, and the app is Ready on one of those `chosen` or has begun to leave.
fn may_go_unreplaced(context: &PlacementContext, cluster: &ClusterName, chosen: &[&ClusterName]) -> bool {
    let is_ready = |other: &&ClusterName| {
        let copy = context
            .previous
            .shares
            .get(other)
            .and_then(|&share| context.revisions.copy_in_sync(other, share));
        context.previous.is_leaving(cluster) || copy.is_some_and(|copy| copy.health().phase == Phase::Done)
    };
    context.drains_all_apps(cluster) && !context.is_pinned() && chosen.iter().any(is_ready)
}

/// Clusters with a lower value are picked first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PickOrder {
    /// The rank, but the same for all the clusters that compete by their tier.
    class: Rank,
    tier: usize,
    /// If the tiers are all full, the app stays where it has got to, and does not return to a cluster that it is leaving.
    is_left_behind: bool,
    rank: Rank,
}

fn pick_order(
    context: &PlacementContext,
    mode: PickMode,
    last_tier: usize,
    cluster: &ClusterName,
    rank: Rank,
) -> PickOrder {
    let is_stuck = rank == Rank::LastResort && context.placement.prefer.is_some();
    let tier = if is_stuck { 0 } else { context.tier_of(cluster) };
    let is_left_behind = is_stuck && context.previous.is_leaving(cluster);
    let rank = if mode == PickMode::Sticky { rank } else { rank.max(Rank::New) };
    let competes_by_tier = mode == PickMode::Sticky
        && context.fails_back()
        && match rank {
            Rank::Original | Rank::Current | Rank::Substitute => true,
            Rank::HasCopy | Rank::New => tier < last_tier && context.is_stable(cluster),
            _ => false,
        };
    PickOrder { class: if competes_by_tier { Rank::Original } else { rank }, tier, is_left_behind, rank }
}

/// With `count`, puts last the new clusters that lack a capability which the app's workers, cron jobs or objects need.
fn demote_unable(context: &PlacementContext, mode: PickMode, ranks: &mut ClusterMap<Rank, &ClusterName>) {
    let PlacementContext { input, spec, .. } = *context;
    let kept = ranks.values().filter(|&&rank| rank < Rank::New).count();
    // A rebalance may move the app although it has all its clusters.
    if !is_whole_app(spec) || context.count().is_none_or(|count| kept >= count && mode == PickMode::Sticky) {
        return;
    }
    let mut needs = BTreeMap::new();
    for (&cluster, rank) in ranks.iter_mut().filter(|(_, rank)| matches!(rank, Rank::New | Rank::Tainted)) {
        let has_copy = context.previous.shares.contains_key(cluster);
        // The capabilities of an agent that is reconnecting are not known.
        let Some(member) =
            input.member(cluster).filter(|member| !has_copy && !member.capabilities.is_empty())
        else {
            continue;
        };
        let indices = overrides_for(spec, cluster, &member.labels);
        let needed = needs.entry(indices).or_insert_with_key(|indices| whole_app_capabilities(spec, indices));
        if !needed.is_subset(&member.capabilities) {
            *rank = Rank::Unable;
        }
    }
}

/// Returns `None` if the cluster cannot be picked.
fn rank(
    context: &PlacementContext,
    memory: &PlacementMemory,
    due: &DueFailovers,
    mode: PickMode,
    cluster: &ClusterName,
    member: &MemberState,
) -> Option<Rank> {
    let PlacementContext { input, previous, .. } = context;
    let (is_assigned, is_leaving) = (previous.shares.contains_key(cluster), previous.is_leaving(cluster));
    let has_copy = is_assigned || (!is_leaving && input.live_copy(cluster).is_some_and(|copy| copy.runs()));
    let exclusion = context.exclusions.get(cluster);
    if exclusion.is_some_and(|exclusion| !has_copy || !exclusion.may_keep_copy()) {
        return None;
    }

    let is_failed_over = memory.displaced.contains(cluster) && !due.back_to.contains(cluster);
    // Without a split, a cluster takes all of its replicas or none.
    let is_full =
        memory.room.get(cluster).is_some_and(|&room| room == 0 || context.placement.split.is_none());
    let is_rebalanced_away = mode == PickMode::Rebalance && member.connection.is_unreachable();
    let should_leave = (exclusion == Some(&Exclusion::Draining) && !context.is_pinned())
        || due.from.contains(cluster)
        || (is_failed_over && !member.is_available())
        || (context.count().is_some() && (is_full || is_rebalanced_away));
    if should_leave {
        return has_copy.then_some(Rank::LastResort);
    }
    if is_failed_over {
        return Some(Rank::Recovered);
    }
    if due.back_to.contains(cluster) || memory.ousted.contains(cluster) {
        return Some(Rank::Original);
    }

    // A pick is sticky, so it must not fall on an unavailable cluster. But a brief reconnect should not decide where a
    // new app lives.
    let is_reconnecting = member.connection == ConnectionState::Reconnecting && !member.history.is_flapping;
    let can_start = member.is_available() || (previous.shares.is_empty() && is_reconnecting);
    if context.has_count_or_split() && !has_copy && !can_start {
        return None;
    }
    if (mode == PickMode::Rebalance || !has_copy) && worst_untolerated_taint(context.spec, member).is_some() {
        return Some(Rank::Tainted);
    }
    let is_substitute = memory.stand_ins.contains(cluster) || previous.arriving.contains(cluster);
    Some(match (is_assigned && !is_leaving, has_copy) {
        (true, _) if is_substitute => Rank::Substitute,
        (true, _) => Rank::Current,
        (false, true) => Rank::HasCopy,
        (false, false) => Rank::New,
    })
}
