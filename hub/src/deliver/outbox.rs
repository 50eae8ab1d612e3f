//! Puts committed instructions in the streams' outboxes, and takes them out again to be sent.

use std::sync::Arc;

use bytes::Bytes;
use flotilla_planner::AppCopy;
use flotilla_proto::{ClusterName, Instruction};

use crate::{
    commit::CommittedInstructions,
    state::{FollowUp, LeaderState, Outgoing, StreamId},
};

/// A delivery to more clusters than this is paced.
pub(super) const STREAMS_WOKEN_AT_ONCE: usize = 32;

impl LeaderState {
    /// Queues each instruction on its cluster's stream, and records it as sent.
    ///
    /// An instruction is dropped if its cluster has reported another slot since it was planned, or has disconnected.
    /// A cluster that is back counts as disconnected until it has listed its slots.
    pub fn deliver(&mut self, mut instructions: CommittedInstructions) {
        let same_pods = std::mem::take(&mut instructions.same_pods);
        let instructions = instructions.into_iter();
        let is_paced = instructions.len() > STREAMS_WOKEN_AT_ONCE;
        self.follow_ups.extend(is_paced.then_some(FollowUp::WakeStreams));
        // Most clusters are sent the same as the one before, and a million instructions can be waiting at once.
        let (mut last_instruction, mut last_copy) = (None::<Arc<Instruction>>, AppCopy::default());
        for (cluster, instruction) in instructions {
            // The end of its stream has queued the app for another reconcile.
            let stream = self.connections.stream_of_mut(&cluster);
            let Some(stream) = stream.filter(|stream| stream.has_listed_slots()) else { continue };

            let entry = self.apps.entry(instruction.app.clone()).or_default();
            let keeps_pods = same_pods.contains(&cluster);
            let copies = Arc::make_mut(&mut entry.copies);
            let copy = copies.entry(cluster.clone()).or_default();
            let was_empty = copy.is_empty();
            if !copy.record_sent(&instruction) {
                if was_empty {
                    copies.remove(&cluster);
                }
                // The report that changed the slot may have been counted as routine progress.
                self.follow_ups.push(FollowUp::reconcile_app_now(instruction.app));
                continue;
            }
            if keeps_pods {
                copy.record_same_pods();
            }
            copy.share_in_flight(&last_copy);
            last_copy.clone_from(copy);
            last_instruction.take_if(|last| **last != instruction);
            stream.slots += usize::from(was_empty);
            if !is_paced {
                stream.outbox_changed.notify_one();
            } else if !stream.has_outgoing() {
                self.streams_to_wake.push_back(stream.outbox_changed.clone());
            }
            stream.push_outgoing(last_instruction.get_or_insert_with(|| instruction.into()).clone());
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
