//! The agent's ends of a query's two streams.

use flotilla_proto::{
    grpc::wire::{self, output::Output},
    truncate_message,
};
use tokio::sync::mpsc;
use tonic::Status;

/// The most bytes of a log, a command's output or a connection that go in one message.
pub const MAX_CHUNK_BYTES: usize = 32 * 1024;

pub type Inputs = mpsc::Receiver<wire::input::Input>;

/// Sends output to the hub. Each send waits for room, so a reader that stalls holds up the pod's stream and fills no queue.
#[derive(Clone)]
pub struct Reply(pub mpsc::Sender<wire::ServeRequest>);

impl Reply {
    pub async fn send(&self, output: Output) -> Result<(), Status> {
        let message =
            wire::ServeRequest { output: Some(wire::Output { output: Some(output) }), ..Default::default() };
        self.0.send(message).await.map_err(|_| Status::cancelled("the hub has ended the query"))
    }

    pub async fn notice(&self, sentence: &str) -> Result<(), Status> {
        self.send(Output::Notice(truncate_message(sentence))).await
    }
}
