//! Works out where an app is to end up, without regard to how it gets there safely.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::ClusterName;

use super::{
    context::PlacementContext,
    failover::{self, DueFailovers},
    filter::Exclusion,
    growth,
    pick::{self, Pick, PickMode, Rank},
    replicas, spill, tiers,
};
use crate::model::{ClusterMap, Share};

#[derive(Default)]
pub(crate) struct Selection {
    pub wanted: ClusterMap<Share>,
    /// Clusters that the placement names, but that cannot take the app.
    pub excluded: BTreeMap<ClusterName, Exclusion>,
    /// Clusters that the app would gain, if a quota left room.
    pub over_quota: BTreeSet<ClusterName>,
    /// Clusters that the app should leave but stays on, because it has data or nowhere else to go.
    pub stuck: BTreeSet<ClusterName>,
    /// Clusters that the app leaves by drain, failover, spill or rebalance, or for an earlier tier. The removal guard
    /// does not count these.
    pub(super) exempt_from_guard: BTreeSet<ClusterName>,
    /// How many clusters `count` is short of, that a disconnected cluster could make up by reconnecting.
    pub(super) awaited: usize,
    /// The last tier of `prefer` that is wanted.
    pub(super) last_tier: usize,
    /// Whether the app would fail over, if most of the fleet were not unreachable too.
    pub(super) is_failover_paused: bool,
    /// Whether the selection may change when any matching cluster connects or disconnects.
    pub watches_fleet: bool,
    pub wants_failover_turn: bool,
}

pub(super) fn select(context: &PlacementContext, memory: &mut PlacementMemory, mode: PickMode) -> Selection {
    let PlacementContext { input, previous, .. } = context;
    failover::forget_finished(context, memory, mode == PickMode::Rebalance);
    if mode == PickMode::Rebalance {
        spill::forget(memory);
    }
    let mut pinned = spill::measure_capacity(context, memory);

    let mut due = failover::due(context, memory);
    if context.is_pinned() {
        let draining = context.exclusions.iter().filter(|(_, exclusion)| **exclusion == Exclusion::Draining);
        pinned.extend(
            std::mem::take(&mut due.from).into_iter().chain(draining.map(|(&cluster, _)| cluster.clone())),
        );
    }
    let mut pick = pick::pick(context, memory, &due, mode);
    let wants_failover_turn =
        !input.has_failover_turn && due.from.iter().any(|cluster| !pick.chosen.contains(cluster));
    if wants_failover_turn {
        due.from.clear();
        pick = pick::pick(context, memory, &due, mode);
    }
    let excluded = excluded_by_name(context, &pick);
    let over_quota = growth::limit_clusters(context, &mut pick.chosen, excluded.len());
    let mut wanted = replicas::shares(context, memory, mode, &pick.chosen);
    growth::limit_shares(context, &mut wanted);
    remember_moves(context, memory, &due, &pick);

    let is_planned_move =
        mode == PickMode::Rebalance || pick.ranks.values().any(|&rank| rank == Rank::Original);
    let last_tier = wanted.keys().map(|cluster| context.tier_of(cluster)).max().unwrap_or(0);
    let returned_tier = tiers::track_passed_over(context, memory, &wanted, last_tier);
    let is_exempt = |cluster: &&ClusterName| match pick.ranks.get(cluster) {
        Some(Rank::LastResort | Rank::Recovered) => true,
        Some(_) => {
            let gives_back = returned_tier.is_some_and(|tier| tier < context.tier_of(cluster));
            is_planned_move || gives_back || memory.room.contains_key(*cluster)
        }
        None => false,
    };
    let shortfall = context.count().unwrap_or(0).saturating_sub(pick.chosen.len() + over_quota.len());
    // A cluster that passes the filter has no rank only if it is disconnected.
    let is_disconnected = |cluster: &&ClusterName| {
        !context.exclusions.contains_key(cluster) && !pick.ranks.contains_key(cluster)
    };
    let disconnected = input.fleet.keys().filter(is_disconnected).count();
    let mut stuck: BTreeSet<_> =
        wanted.keys().filter(|cluster| pick.ranks.get(cluster) == Some(&Rank::LastResort)).cloned().collect();
    stuck.extend(pinned.into_iter().filter(|cluster| wanted.contains_key(cluster)));
    Selection {
        last_tier,
        excluded,
        exempt_from_guard: previous.shares.keys().filter(is_exempt).cloned().collect(),
        awaited: disconnected.min(shortfall),
        is_failover_paused: due.is_paused,
        watches_fleet: shortfall > 0
            || (disconnected > 0 && context.count().is_none())
            || due.has_unreachable_cluster
            || last_tier > 0
            || !stuck.is_empty()
            || !memory.displaced.is_empty(),
        wants_failover_turn,
        wanted,
        over_quota,
        stuck,
    }
}

/// Returns the clusters in `placement.clusters` that should have the app and cannot. With `count`, none is required.
fn excluded_by_name(context: &PlacementContext, pick: &Pick) -> BTreeMap<ClusterName, Exclusion> {
    let named = context.placement.clusters.iter().flatten().filter(|_| context.count().is_none());
    let with_exclusion = |cluster: &ClusterName| {
        let exclusion = context.exclusions.get(cluster)?;
        // A split gives these clusters' replicas to the others, so nothing is missing.
        let is_intended = context.placement.split.is_some()
            && matches!(exclusion, Exclusion::ZeroWeight | Exclusion::Draining);
        let is_drained = *exclusion == Exclusion::Draining && context.drains_all_apps(cluster);
        (!is_intended && !is_drained).then(|| (cluster.clone(), exclusion.clone()))
    };
    named.filter(|cluster| !pick.chosen.contains(cluster)).filter_map(with_exclusion).collect()
}

/// Records which clusters the app is moved off and which replace them, so that the move can be undone.
fn remember_moves(context: &PlacementContext, memory: &mut PlacementMemory, due: &DueFailovers, pick: &Pick) {
    let (previous, chosen) = (&context.previous.shares, &pick.chosen);
    memory.ousted = previous.keys().filter(|cluster| context.evicts(cluster)).cloned().collect();
    memory.displaced.extend(due.from.iter().cloned());
    memory.displaced.retain(|cluster| !chosen.contains(cluster));
    // With tiers, a cluster that has recovered may not be needed again.
    if context.placement.prefer.is_some() {
        memory.displaced.retain(|cluster| !due.back_to.contains(cluster));
    }

    let is_dropped = |cluster: &ClusterName| previous.contains_key(cluster) && !chosen.contains(cluster);
    if context.count().is_some() && memory.displaced.iter().chain(&memory.ousted).any(is_dropped) {
        let added = chosen.iter().copied().filter(|cluster| !previous.contains_key(cluster));
        memory.stand_ins.extend(added.cloned());
    }
    memory.stand_ins.retain(|cluster| chosen.contains(cluster));
}
