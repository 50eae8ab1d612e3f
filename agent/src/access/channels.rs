//! A WebSocket to a pod, in Kubernetes' channel protocol: the first byte of each message is the number of its channel.
//!
//! kube makes the connection. Its `AttachedProcess` and `Portforwarder` are not used, because they read nothing while a
//! write waits, which deadlocks with a program that echoes much input. The second also buffers 2 MiB.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use flotilla_proto::{
    grpc::wire::{input::Input, output::Output},
    root_cause,
};
use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{Error, Message, error::ProtocolError};
use tonic::Status;

use super::{
    member_api::{BuiltRequest, MemberApi, call},
    reply::{Inputs, MAX_CHUNK_BYTES, Reply},
};

/// In version 5 of the protocol, a message on this channel closes the channel that it names.
const CLOSE_CHANNEL: u8 = 255;
/// Keeps a load balancer in front of the API server from closing an idle connection.
const PING_INTERVAL: Duration = Duration::from_secs(30);

pub struct ChannelWriter {
    sink: Pin<Box<dyn Sink<Message, Error = Error> + Send>>,
    pub can_close_channels: bool,
}

pub struct ChannelReader(Pin<Box<dyn Stream<Item = Result<Message, Error>> + Send>>);

pub async fn connect(
    api: &MemberApi,
    request: BuiltRequest,
) -> Result<(ChannelWriter, ChannelReader), Status> {
    let request = request.map_err(|error| Status::invalid_argument(error.to_string()))?;
    let connection = call(api.client.connect(request)).await?;
    let can_close_channels = connection.supports_stream_close();
    let (sink, stream) = connection.into_stream().split();
    Ok((ChannelWriter { sink: Box::pin(sink), can_close_channels }, ChannelReader(Box::pin(stream))))
}

/// Failed writes are ignored. The reader finds out why the connection has ended, after any output that came before.
impl ChannelWriter {
    pub async fn write(&mut self, channel: u8, data: &[u8]) {
        self.sink.send(Message::binary([&[channel], data].concat())).await.ok();
    }

    /// Closes one channel, if the server's version of the protocol can.
    pub async fn close(&mut self, channel: u8) {
        if self.can_close_channels {
            self.write(CLOSE_CHANNEL, &[channel]).await;
        }
    }

    /// Waits for the user's next input, and pings the server meanwhile.
    pub async fn next_input(&mut self, inputs: &mut Inputs) -> Result<Input, Status> {
        loop {
            match timeout(PING_INTERVAL, inputs.recv()).await {
                Ok(input) => return input.ok_or_else(|| Status::cancelled("the hub has ended the query")),
                Err(_) => _ = self.sink.send(Message::Ping(Bytes::new())).await,
            }
        }
    }
}

impl ChannelReader {
    /// Returns the next data with its channel, or `None` once the server has closed the connection.
    pub async fn next(&mut self) -> Result<Option<(u8, Bytes)>, Status> {
        loop {
            match self.0.next().await {
                Some(Ok(Message::Binary(data))) if data.len() > 1 => {
                    return Ok(Some((data[0], data.slice(1..))));
                }
                None
                | Some(
                    Ok(Message::Close(_)) | Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)),
                ) => {
                    return Ok(None);
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    return Err(Status::aborted(format!(
                        "the connection to the pod broke: {}",
                        root_cause(&error)
                    )));
                }
            }
        }
    }
}

/// Sends data to the user, in as many messages as it takes.
pub async fn pass_on(reply: &Reply, mut data: Bytes, to_output: fn(Bytes) -> Output) -> Result<(), Status> {
    while !data.is_empty() {
        reply.send(to_output(data.split_to(data.len().min(MAX_CHUNK_BYTES)))).await?;
    }
    Ok(())
}
