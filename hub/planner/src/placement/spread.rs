//! Orders clusters so that any first few of them are spread as evenly as possible over the `spreadBy` labels.

use std::collections::BTreeMap;

use flotilla_proto::ClusterName;

use crate::model::FleetState;

/// The clusters that share a value of a label, such as one region.
#[derive(Default)]
struct TopologyDomain<'a, 'b> {
    chosen: Vec<&'b ClusterName>,
    candidates: Vec<&'a ClusterName>,
}

/// Takes `candidates` round-robin from the values of the first key, and within each value by the next key.
///
/// The clusters in `chosen` have had their turn already. Ties keep their order, and clusters without the label come last.
pub(super) fn interleave<'a>(
    fleet: &FleetState,
    keys: &[String],
    chosen: &[&ClusterName],
    candidates: Vec<&'a ClusterName>,
) -> Vec<&'a ClusterName> {
    let Some((key, inner_keys)) = keys.split_first() else { return candidates };
    let value_of = |cluster: &ClusterName| fleet.get(cluster).and_then(|member| member.labels.get(key));
    let mut domains = BTreeMap::<_, TopologyDomain>::new();
    chosen.iter().for_each(|&cluster| domains.entry(value_of(cluster)).or_default().chosen.push(cluster));
    candidates
        .iter()
        .for_each(|&cluster| domains.entry(value_of(cluster)).or_default().candidates.push(cluster));

    let positions: BTreeMap<_, _> = candidates.iter().zip(0..).collect();
    let mut ordered = Vec::new();
    for (value, domain) in domains {
        let inner_order = interleave(fleet, inner_keys, &domain.chosen, domain.candidates);
        for (cluster, round) in inner_order.into_iter().zip(domain.chosen.len()..) {
            ordered.push((value.is_none(), round, positions.get(&cluster).copied().unwrap_or(0), cluster));
        }
    }
    ordered.sort_unstable();
    ordered.into_iter().map(|(.., cluster)| cluster).collect()
}
