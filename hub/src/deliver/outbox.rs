//! Puts committed instructions in the streams' outboxes, and takes them out again to be sent.

use std::sync::Arc;

use bytes::Bytes;
use flotilla_proto::ClusterName;

use crate::{
    commit::CommittedInstructions,
    state::{LeaderState, Outgoing, StreamId},
};

impl LeaderState {
    /// Queues each instruction on its cluster's stream, and records it as sent.
    ///
    /// An instruction is dropped if its cluster has reported another slot since it was planned, or has disconnected.
    /// A cluster that is back counts as disconnected until it has listed its slots.
    /// Either event has already queued the app for another reconcile.
    pub fn deliver(&mut self, mut instructions: CommittedInstructions) {
        let same_pods = std::mem::take(&mut instructions.same_pods);
        for (cluster, instruction) in instructions {
            let stream = self.connections.stream_of_mut(&cluster);
            let Some(stream) = stream.filter(|stream| stream.has_listed_slots()) else { continue };
            stream.apps.insert(instruction.app.clone());
            let entry = self.apps.entry(instruction.app.clone()).or_default();
            let keeps_pods = same_pods.contains(&cluster);
            let copy = Arc::make_mut(&mut entry.copies).entry(cluster).or_default();
            if copy.record_sent(&instruction) {
                if keeps_pods {
                    copy.record_same_pods();
                }
                stream.push_outgoing(instruction);
            }
        }
    }

    /// Asks the cluster's agent to dial for a relay, if it is connected.
    pub(crate) fn summon(&mut self, cluster: &ClusterName, ticket: Bytes) {
        if let Some(stream) = self.connections.stream_of_mut(cluster) {
            stream.push_summons(ticket);
        }
    }

    pub(crate) fn next_summons(&mut self, stream_id: &StreamId) -> Option<Bytes> {
        self.connections.current_stream_mut(stream_id).ok()?.pop_summons()
    }

    /// Takes the next instruction out of the stream's outbox.
    pub fn next_outgoing(&mut self, stream_id: &StreamId) -> Outgoing {
        let Ok(stream) = self.connections.current_stream_mut(stream_id) else { return Outgoing::Ended };
        stream.pop_outgoing().map_or(Outgoing::Nothing, Outgoing::Instruction)
    }
}
