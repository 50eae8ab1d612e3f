//! Keeps an app at its size while a quota holds back its growth. It may still shrink, and move.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::ClusterName;

use super::context::PlacementContext;
use crate::model::Share;

/// Lowers each share to what its cluster had, and lets a new cluster in only in the place of one that goes. Returns the
/// clusters that are left out.
pub(super) fn hold_back(
    context: &PlacementContext,
    wanted: &mut BTreeMap<ClusterName, Share>,
) -> BTreeSet<ClusterName> {
    // A split is divided from the limited totals already.
    if context.size_limit.is_none() || context.placement.split.is_some() {
        return BTreeSet::new();
    }
    let previous = context.previous;
    let going = previous.staying().filter(|(cluster, _)| !wanted.contains_key(*cluster));
    let mut freed: Vec<_> = going.map(|(_, share)| share.most_replicas()).collect();
    freed.sort_unstable();
    // A cluster that was leaving and is wanted again takes back the place of its replacement.
    let returning = wanted
        .keys()
        .filter(|cluster| previous.shares.contains_key(*cluster) && previous.is_leaving(cluster));
    freed.truncate(freed.len().saturating_sub(returning.count()));

    let is_left_out = |cluster: &ClusterName, share: &mut Share| {
        let had = previous.shares.get(cluster).map(|share| share.most_replicas());
        let Some(most) = had.or_else(|| freed.pop()) else { return true };
        // An autoscaler cannot have a bound of 0.
        share.max_replicas = share.max_replicas.map(|max| max.min(most.max(1)));
        share.replicas = share.replicas.min(share.max_replicas.unwrap_or(most));
        false
    };
    wanted.extract_if(.., is_left_out).map(|(cluster, _)| cluster).collect()
}
