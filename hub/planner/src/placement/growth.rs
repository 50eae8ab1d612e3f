//! Keeps an app at its size while a quota holds back its growth. It may still shrink, and move.

use std::collections::BTreeSet;

use flotilla_proto::ClusterName;

use super::context::PlacementContext;
use crate::model::{ClusterMap, RemovalState, Share};

/// Lets a cluster in only in the place of one that goes, and returns those that are left out. `excluded` is how many
/// named clusters cannot take the app, each of which keeps an old copy from going.
pub(super) fn limit_clusters(
    context: &PlacementContext,
    chosen: &mut BTreeSet<&ClusterName>,
    excluded: usize,
) -> BTreeSet<ClusterName> {
    let (Some(limit), previous) = (&context.size_limit, context.previous) else { return BTreeSet::new() };
    let going = previous.staying().filter(|(cluster, _)| !chosen.contains(cluster)).count()
        + limit.former_members.len();
    let places = if limit.may_replace { going.saturating_sub(excluded) } else { 0 };
    let is_counted = |cluster: &ClusterName| {
        previous.shares.contains_key(cluster)
            && matches!(
                previous.removal_state(cluster),
                RemovalState::Staying | RemovalState::AwaitingApproval
            )
    };
    // A cluster that was on its way out, and still runs the app, comes before a new one.
    let mut added: Vec<_> = chosen.iter().copied().filter(|cluster| !is_counted(cluster)).collect();
    added.sort_by_key(|cluster| !previous.shares.contains_key(cluster));
    let mut left_out: BTreeSet<_> = added.into_iter().skip(places).cloned().collect();
    // With no cluster left, every copy would wait for approval, and so count against the quota anyway.
    if left_out.len() == chosen.len() && !previous.is_ending() {
        left_out.retain(|cluster| !previous.shares.contains_key(cluster));
    }
    chosen.retain(|cluster| !left_out.contains(*cluster));
    left_out
}

/// Lowers each share to what its cluster had, or to what the cluster that it replaces had.
pub(super) fn limit_shares(context: &PlacementContext, wanted: &mut ClusterMap<Share>) {
    // A split is divided from limited totals already.
    let Some(limit) = context.size_limit.as_ref().filter(|_| context.placement.split.is_none()) else {
        return;
    };
    let going = context.previous.staying().filter(|(cluster, _)| !wanted.contains_key(cluster));
    let mut freed: Vec<_> = going.map(|(_, share)| share.most_replicas()).collect();
    freed.extend(&limit.former_members);
    freed.sort_unstable();
    for (cluster, share) in wanted.iter_mut() {
        let had = context.previous.shares.get(cluster).map(|share| share.most_replicas());
        let most = had.or_else(|| freed.pop()).unwrap_or(0);
        // An autoscaler cannot have a bound of 0.
        share.max_replicas = share.max_replicas.map(|max| max.min(most.max(1)));
        share.replicas = share.replicas.min(share.max_replicas.unwrap_or(most));
    }
}
