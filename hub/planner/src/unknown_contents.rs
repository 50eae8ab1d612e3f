//! Records what the copies that the hub does not know are running, for `flotilla accept` to show.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, decision::UnknownContents};
use flotilla_proto::{ClusterName, Contents};

use crate::Input;

/// Agents choose what they report, and the status must stay small enough to store whatever they say.
const MAX_BYTES: usize = 64 * 1024;

/// Groups the clusters in `decision.unknown` by what they run. A cluster that is away keeps its last report.
pub(crate) fn group(input: &Input, decision: &Decision) -> Vec<UnknownContents> {
    let earlier: BTreeMap<_, _> = decision
        .unknown_contents
        .iter()
        .flat_map(|group| group.clusters.iter().map(|cluster| (cluster, &group.contents)))
        .collect();
    let mut groups = BTreeMap::<&Contents, Vec<ClusterName>>::new();
    for (cluster, slot) in &decision.unknown {
        let contents = match input.live_copy(cluster).filter(|copy| copy.slot == Some(*slot)) {
            Some(copy) => copy.health.contents.as_deref(),
            None => earlier.get(cluster).copied(),
        };
        if let Some(contents) = contents {
            groups.entry(contents).or_default().push(cluster.clone());
        }
    }

    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, clusters)| std::cmp::Reverse(clusters.len()));
    let mut bytes = 0;
    groups
        .into_iter()
        .take_while(|(contents, _)| {
            bytes += serde_json::json!(contents).to_string().len();
            bytes <= MAX_BYTES
        })
        .map(|(contents, clusters)| UnknownContents { clusters, contents: contents.clone() })
        .collect()
}
