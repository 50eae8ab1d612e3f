//! A member's load, and the room on its nodes.

use std::cell::Cell;

use flotilla_proto::MemberFacts;

#[derive(Default)]
pub struct ClusterCapacity {
    /// How many replicas the cluster's load calls for.
    pub demand: Cell<u64>,
    /// How many pods of each app fit, if that is limited.
    pub room: Cell<Option<u64>>,
    /// The nodes' allocatable CPU. With `None` the agent reports no size.
    pub millicores: Cell<Option<u64>>,
    /// While this is set no autoscaler runs, so each keeps a status that may be from an earlier bound.
    pub is_controller_stalled: Cell<bool>,
}

impl ClusterCapacity {
    pub fn facts(&self) -> Option<MemberFacts> {
        self.millicores.get().map(|allocatable_millicores| MemberFacts {
            kubernetes_version: "simulated".into(),
            nodes: 1,
            allocatable_millicores,
            allocatable_memory_bytes: 64 << 30,
        })
    }

    /// Returns how many of these pods find a node.
    pub fn schedulable(&self, pods: u64) -> u64 {
        self.room.get().map_or(pods, |room| room.min(pods))
    }
}
