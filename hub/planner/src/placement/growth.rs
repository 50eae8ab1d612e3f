//! Keeps an app at its size while a quota holds back its growth. It may still shrink, and move.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::ClusterName;

use super::context::PlacementContext;
use crate::model::Share;

/// Lets a new cluster in only in the place of one that goes. Returns the clusters that are left out.
pub(super) fn limit_clusters(
    context: &PlacementContext,
    chosen: &mut BTreeSet<&ClusterName>,
) -> BTreeSet<ClusterName> {
    if context.size_limit.is_none() {
        return BTreeSet::new();
    }
    let is_new = |cluster: &ClusterName| !context.previous.shares.contains_key(cluster);
    let kept = chosen.iter().filter(|cluster| !is_new(cluster)).count();
    let places = context.previous.staying().count().saturating_sub(kept);
    let left_out: BTreeSet<_> =
        chosen.iter().copied().filter(|cluster| is_new(cluster)).skip(places).cloned().collect();
    chosen.retain(|cluster| !left_out.contains(*cluster));
    left_out
}

/// Lowers each share to what its cluster had, or to what the cluster that it replaces had.
pub(super) fn limit_shares(context: &PlacementContext, wanted: &mut BTreeMap<ClusterName, Share>) {
    // A split is divided from limited totals already.
    if context.size_limit.is_none() || context.placement.split.is_some() {
        return;
    }
    let going = context.previous.staying().filter(|(cluster, _)| !wanted.contains_key(*cluster));
    let mut freed: Vec<_> = going.map(|(_, share)| share.most_replicas()).collect();
    freed.sort_unstable();
    for (cluster, share) in wanted {
        let had = context.previous.shares.get(cluster).map(|share| share.most_replicas());
        let most = had.or_else(|| freed.pop()).unwrap_or(0);
        // An autoscaler cannot have a bound of 0.
        share.max_replicas = share.max_replicas.map(|max| max.min(most.max(1)));
        share.replicas = share.replicas.min(share.max_replicas.unwrap_or(most));
    }
}
