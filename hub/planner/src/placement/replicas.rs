//! How many replicas each chosen cluster is to end up with.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::decision::PlacementMemory;
use flotilla_proto::ClusterName;

use super::{
    apportion::{Recipient, apportion},
    context::PlacementContext,
    pick::PickMode,
};
use crate::model::{AppCopy, MemberState, Share, affinity};

/// Returns each chosen cluster's share. A cluster that gets no replicas from a split is left out.
pub(super) fn shares(
    context: &PlacementContext,
    memory: &PlacementMemory,
    mode: PickMode,
    chosen: &BTreeSet<&ClusterName>,
) -> BTreeMap<ClusterName, Share> {
    let PlacementContext { input, spec, previous, .. } = *context;
    let revision = |cluster: &ClusterName| previous.revision_of(cluster).unwrap_or(context.initial_revision);
    let members = chosen.iter().filter_map(|&cluster| Some((cluster, &input.member(cluster)?.labels)));
    let Some((split, total)) = context.placement.split.as_ref().zip(context.split_total()) else {
        return members
            .map(|(cluster, labels)| {
                (cluster.clone(), Share::from_spec(spec, revision(cluster), cluster, labels))
            })
            .collect();
    };

    let previous_share = |cluster| previous.shares.get(cluster).filter(|_| mode != PickMode::Rebalance);
    // With no previous decision, as after a restore, the running copies show what each cluster had.
    let running_copy =
        |cluster| input.live_copy(cluster).filter(|copy| copy.runs() && previous.shares.is_empty());
    // An unavailable cluster keeps its replicas, but is given no additional ones.
    let capacity = |cluster, current: Option<i32>| {
        let is_unavailable = input.member(cluster).is_some_and(MemberState::is_unavailable);
        current.filter(|_| is_unavailable).into_iter().chain(memory.room.get(cluster).copied()).min()
    };
    let recipient = |(cluster, labels)| {
        let current = previous_share(cluster).map(|share| share.replicas);
        Recipient {
            weight: split.weight_of(cluster, labels).max(1),
            gets_at_least_one: context.count().is_some(),
            current: current.or(running_copy(cluster).map(AppCopy::ready_replicas)).unwrap_or(0),
            affinity: affinity(input.id, cluster),
            capacity: capacity(cluster, current),
        }
    };
    let recipients: Vec<_> = members.map(recipient).collect();
    let counts = chosen.iter().copied().zip(apportion(total, &recipients));
    let (counts, mut recipients): (Vec<_>, Vec<_>) =
        counts.zip(recipients).filter(|((_, replicas), _)| *replicas > 0).unzip();

    // With autoscaling, `maxReplicas` is then divided among the same clusters.
    for (recipient, &(cluster, replicas)) in recipients.iter_mut().zip(&counts) {
        let current = previous_share(cluster).and_then(|share| share.max_replicas);
        (recipient.current, recipient.capacity) =
            (current.unwrap_or(0).max(replicas), capacity(cluster, current));
    }
    let max_total = context.split_maximum();
    let mut maximums = max_total.into_iter().flat_map(|max_total| apportion(max_total, &recipients));
    let share = |(cluster, replicas): (&ClusterName, i32)| {
        let max_replicas = maximums.next().map(|max| max.max(replicas));
        (cluster.clone(), Share { revision: revision(cluster), replicas, max_replicas })
    };
    counts.into_iter().map(share).collect()
}
