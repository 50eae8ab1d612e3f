//! The sending half of an agent's stream: instructions from its outbox, then summonses, and pulses while there are neither.

use std::{sync::Arc, time::Duration};

use flotilla_proto::grpc::wire::{self, link_response::Message as Outbound};
use futures::{Stream, stream};
use tokio::{sync::Notify, time::timeout};
use tonic::Status;

use crate::{
    leader::Leader,
    state::{Outgoing, StreamError, StreamId},
};

/// An agent closes its stream before it opens the next, so only a second agent of the same cluster reads this.
const REPLACED_MESSAGE: &str = "another agent of this cluster has opened a stream";

pub struct StreamWriter {
    pub leader: Arc<Leader>,
    pub stream_id: StreamId,
    pub outbox_changed: Arc<Notify>,
    pub close_connection: Arc<Notify>,
    /// After this long with nothing to send, a pulse shows the agent that the hub is still there.
    pub pulse_interval: Duration,
}

impl StreamWriter {
    /// Returns the messages to send. They are polled only when the agent has room, so the rest stay in the outbox.
    pub fn into_messages(self) -> impl Stream<Item = Result<wire::LinkResponse, Status>> {
        stream::unfold(self, |writer| async move {
            let message = writer.next_message().await;
            Some((message.map(Into::into), writer))
        })
    }

    async fn next_message(&self) -> Result<Outbound, Status> {
        loop {
            match self.leader.with_state(|state| state.next_outgoing(&self.stream_id)) {
                Outgoing::Instruction(instruction) => {
                    self.leader.hub.metrics.count_instruction(&instruction.action);
                    return Ok(Outbound::Instruction(instruction.into()));
                }
                Outgoing::Ended => {
                    self.close_connection.notify_one();
                    return Err(self.final_status());
                }
                Outgoing::Nothing => {
                    if let Some(ticket) = self.leader.with_state(|state| state.next_summons(&self.stream_id))
                    {
                        return Ok(Outbound::Summons(wire::Summons { ticket }));
                    }
                    if timeout(self.pulse_interval, self.outbox_changed.notified()).await.is_err() {
                        return Ok(Outbound::Pulse(wire::Pulse {}));
                    }
                }
            }
        }
    }

    fn final_status(&self) -> Status {
        if self.leader.with_state(|state| state.connections.is_replaced(&self.stream_id)) {
            Status::already_exists(REPLACED_MESSAGE)
        } else {
            Status::aborted(StreamError::Ended.message())
        }
    }
}
