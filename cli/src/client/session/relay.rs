//! Sends one query to one cluster, and receives its answer.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use flotilla_proto::grpc::{
    Transport,
    wire::{
        Attached, Events, EventsQuery, Input, Pods, PodsQuery, Query, RelayRequest, RelayResponse,
        access_service_client::AccessServiceClient, input, output::Output, query,
    },
};
use futures::{StreamExt, stream};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Status, Streaming};

/// How long a cluster has to list its pods or Events.
const LIST_TIMEOUT: Duration = Duration::from_secs(15);
const ATTACH_TIMEOUT: Duration = Duration::from_secs(30);
const INPUT_QUEUE_LENGTH: usize = 2;

/// Starts relays on a session's connection.
#[derive(Clone)]
pub struct Relays(pub(super) AccessServiceClient<Transport>);

/// One query under way. Dropping it ends the query.
pub struct Relay {
    pub input: RelayInput,
    answers: Streaming<RelayResponse>,
}

#[derive(Clone)]
pub struct RelayInput(mpsc::Sender<input::Input>);

impl Relays {
    pub async fn start(&self, cluster: &str, query: query::Query) -> Result<Relay, Status> {
        let first =
            RelayRequest { cluster: cluster.into(), query: Some(Query { query: Some(query) }), input: None };
        let (sender, mut receiver) = mpsc::channel(INPUT_QUEUE_LENGTH);
        let rest = stream::poll_fn(move |context| receiver.poll_recv(context)).map(|input| RelayRequest {
            input: Some(Input { input: Some(input) }),
            ..RelayRequest::default()
        });
        let answers = self.0.clone().relay(stream::iter([first]).chain(rest)).await?.into_inner();
        Ok(Relay { input: RelayInput(sender), answers })
    }

    pub async fn pods(&self, cluster: &str) -> Result<Pods, Status> {
        let pick = |output| if let Output::Pods(pods) = output { Some(pods) } else { None };
        within(LIST_TIMEOUT, async {
            self.start(cluster, query::Query::Pods(PodsQuery {})).await?.first(pick).await
        })
        .await
    }

    pub async fn events(&self, cluster: &str) -> Result<Events, Status> {
        let pick = |output| if let Output::Events(events) = output { Some(events) } else { None };
        within(LIST_TIMEOUT, async {
            self.start(cluster, query::Query::Events(EventsQuery {})).await?.first(pick).await
        })
        .await
    }

    /// Starts an exec or port query, and waits until the agent has reached a pod. `first_input` goes ahead of that.
    pub async fn attach(
        &self,
        cluster: &str,
        query: query::Query,
        first_input: Option<input::Input>,
    ) -> Result<(Relay, Attached), Status> {
        let pick = |output| if let Output::Attached(attached) = output { Some(attached) } else { None };
        within(ATTACH_TIMEOUT, async {
            let mut relay = self.start(cluster, query).await?;
            if let Some(input) = first_input {
                relay.input.send(input).await;
            }
            let attached = relay.first(pick).await?;
            Ok((relay, attached))
        })
        .await
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let too_slow =
        |_| Err(Status::deadline_exceeded(format!("it did not answer within {}s", limit.as_secs())));
    timeout(limit, call).await.unwrap_or_else(too_slow)
}

impl Relay {
    /// Returns the next output, or `None` once the query has ended well. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Output>, Status> {
        while let Some(response) = self.answers.message().await? {
            // A newer agent may send a kind of output that this version does not know.
            if let Some(output) = response.output.and_then(|output| output.output) {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }

    async fn first<T>(&mut self, pick: impl Fn(Output) -> Option<T>) -> Result<T, Status> {
        while let Some(output) = self.next().await? {
            if let Some(answer) = pick(output) {
                return Ok(answer);
            }
        }
        Err(Status::internal("its agent ended the query without an answer"))
    }
}

/// Sending to a query that has ended does nothing. [`Relay::next`] tells why it ended.
impl RelayInput {
    /// The most data that one message may carry.
    pub const MAX_DATA_BYTES: usize = 32 * 1024;

    pub async fn send(&self, input: input::Input) {
        let _ = self.0.send(input).await;
    }

    /// Turns the result of a read into input. A read of nothing is the end of the data.
    pub fn from_read(data: &[u8]) -> input::Input {
        match data {
            [] => input::Input::EndOfData(true),
            _ => input::Input::Data(Bytes::copy_from_slice(data)),
        }
    }

    /// Sends from a thread outside the runtime, and returns whether the query goes on.
    pub fn send_blocking(&self, input: input::Input) -> bool {
        self.0.blocking_send(input).is_ok()
    }
}

/// Returns whether the status stands for a broken connection. One that the hub sent has no source.
pub fn is_connection_lost(status: &Status) -> bool {
    status.source().is_some()
}

/// Returns the status as a message for the user. It may hold text from a member.
pub fn describe_status(status: &Status) -> String {
    match status.message() {
        // The cause is in the words of the TLS or HTTP/2 library, and gives a user nothing to act on.
        _ if is_connection_lost(status) => "the connection to the hub broke".into(),
        "" => status.code().description().to_lowercase(),
        message => message.into(),
    }
}
