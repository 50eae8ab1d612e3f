//! The tiers of `prefer`. A later tier gets what the earlier ones have no room for, and gives it back.

use std::collections::BTreeMap;

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::ClusterName;

use super::{
    apportion::{Recipient, apportion},
    context::PlacementContext,
    filter::Exclusion,
};
use crate::model::{ClusterMap, Share};

type Entry<'a> = (&'a ClusterName, Recipient);

/// Returns each cluster's count. They add up to `total`: what fits nowhere goes to the last tier.
pub(super) fn divide<'a>(
    context: &PlacementContext,
    total: i32,
    mut entries: Vec<Entry<'a>>,
) -> BTreeMap<&'a ClusterName, i32> {
    entries.sort_by_key(|(cluster, _)| context.tier_of(cluster));
    let (mut counts, mut remaining) = (BTreeMap::new(), total);
    for tier in entries.chunk_by(|a, b| context.tier_of(a.0) == context.tier_of(b.0)) {
        let amount = match &entries[counts.len() + tier.len()..] {
            [] => remaining,
            later => amount_for(context, tier, later, remaining),
        };
        let recipients: Vec<_> = tier.iter().map(|&(_, recipient)| recipient).collect();
        counts.extend(tier.iter().map(|&(cluster, _)| cluster).zip(apportion(amount, &recipients)));
        remaining -= amount;
    }
    counts
}

/// Returns how much of `remaining` a tier takes, before the `later` ones have the rest.
fn amount_for(context: &PlacementContext, tier: &[Entry], later: &[Entry], remaining: i32) -> i32 {
    let sum = |entries: &[Entry], of: fn(&Recipient) -> i32| {
        entries.iter().map(|(_, recipient)| of(recipient)).fold(0, i32::saturating_add)
    };
    let held_by_later = sum(later, |recipient| recipient.current);
    let can_take_more = |(cluster, recipient): &Entry| {
        recipient.capacity.is_none_or(|capacity| capacity > recipient.current) && context.is_stable(cluster)
    };
    // A tier that takes nothing back keeps what it has, and is still the first to grow.
    let wanted = match held_by_later > 0 && context.fails_back() && tier.iter().any(can_take_more) {
        true => remaining,
        false => sum(tier, |recipient| recipient.current).max(remaining - held_by_later),
    };
    let room = sum(tier, |recipient| recipient.capacity.unwrap_or(i32::MAX));
    let guaranteed = |entries| sum(entries, |recipient| recipient.gets_at_least_one.into());
    wanted.min(room).max(guaranteed(tier)).min(remaining - guaranteed(later)).max(0)
}

/// Updates `memory.passed_over`, and returns the earliest tier in which such a cluster is wanted and can take the app
/// again. What later tiers give back to it is not the result of an edit or of a changed label.
pub(super) fn track_passed_over(
    context: &PlacementContext,
    memory: &mut PlacementMemory,
    wanted: &ClusterMap<Share>,
    last_tier: usize,
) -> Option<usize> {
    let is_unable = |cluster: &ClusterName| {
        memory.room.contains_key(cluster)
            || memory.displaced.contains(cluster)
            || match context.exclusions.get(cluster) {
                Some(exclusion) => {
                    matches!(exclusion, Exclusion::Draining | Exclusion::Cordoned | Exclusion::Tainted(_))
                }
                None => context.input.member(cluster).is_some_and(|member| member.is_unavailable()),
            }
    };
    let returned =
        memory.passed_over.iter().filter(|cluster| wanted.contains_key(cluster) && !is_unable(cluster));
    let returned_tier = returned.map(|cluster| context.tier_of(cluster)).min();

    let candidates = context.input.fleet.keys().filter(|cluster| context.tier_of(cluster) < last_tier);
    let passed_over =
        candidates.filter(|cluster| is_unable(cluster) || memory.passed_over.contains(*cluster));
    memory.passed_over = if last_tier == 0 { [].into() } else { passed_over.cloned().collect() };
    returned_tier.filter(|_| !context.is_edited)
}
