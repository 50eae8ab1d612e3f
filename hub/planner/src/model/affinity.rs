//! Rendezvous hashing, which breaks ties between clusters.

use flotilla_proto::{AppId, ClusterName};

/// Returns a fixed, random-looking score for an app on a cluster. Among equal clusters, the lowest score wins.
///
/// Each app thus ranks the clusters in a different order, so apps spread evenly without a shared count, and adding a
/// cluster does not reorder the others. Changing this function would make `flotilla rebalance` move every app.
pub(crate) fn affinity(app: &AppId, cluster: &ClusterName) -> u64 {
    // This is FNV-1a, followed by SplitMix64's finaliser because cluster names often differ in only a few bits.
    let bytes = [&*app.namespace, "/", &*app.name, "/", cluster.as_str()].into_iter().flat_map(str::bytes);
    let hash = bytes
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}
