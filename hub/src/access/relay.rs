//! Joins a user's `Relay` call to an agent's `Serve` call, and passes their messages on.
//!
//! Each side's response is the other side's request stream. Nothing is read until the receiver has room for it, so the
//! hub has no queue.

use std::{collections::BTreeMap, future::ready, sync::Mutex, time::Duration};

use bytes::Bytes;
use flotilla_daemon::lock;
use flotilla_proto::{
    ClusterName,
    grpc::wire::{End, RelayRequest, RelayResponse, ServeRequest, ServeResponse},
    truncate_message,
};
use futures::{
    FutureExt, StreamExt,
    future::Shared,
    stream::{self, BoxStream},
};
use tokio::{sync::oneshot, time::timeout};
use tonic::{Code, Status, Streaming};

use super::limits::Permit;

/// An agent gives itself 10 seconds to dial.
const AGENT_TIMEOUT: Duration = Duration::from_secs(15);

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;
/// Completes when the user's call has ended.
pub type RelayEnded = Shared<oneshot::Receiver<()>>;

/// A relay whose agent has been summoned, and has yet to call.
pub struct WaitingRelay {
    cluster: ClusterName,
    query: ServeResponse,
    input: Streaming<RelayRequest>,
    ended: RelayEnded,
    output: oneshot::Sender<Streaming<ServeRequest>>,
}

/// The waiting relays, by their tickets.
#[derive(Default)]
pub struct Tickets(Mutex<BTreeMap<Bytes, WaitingRelay>>);

/// Takes a ticket back when the user stops waiting, for whatever reason.
struct IssuedTicket<'a>(&'a Tickets, Bytes);

impl Drop for IssuedTicket<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

impl Tickets {
    /// Has `summon` send a new ticket to the cluster's agent, waits for the agent's call, and returns its output.
    pub async fn relay(
        &self,
        cluster: ClusterName,
        query: ServeResponse,
        input: Streaming<RelayRequest>,
        permits: [Permit; 2],
        summon: impl FnOnce(Bytes),
    ) -> Result<Messages<RelayResponse>, Status> {
        let ticket = IssuedTicket(self, Bytes::copy_from_slice(&rand::random::<[u8; 16]>()));
        let ((output, agent_called), (end_on_drop, ended)) = (oneshot::channel(), oneshot::channel());
        lock(&self.0)
            .insert(ticket.1.clone(), WaitingRelay { cluster, query, input, ended: ended.shared(), output });
        summon(ticket.1.clone());

        let Ok(Ok(output)) = timeout(AGENT_TIMEOUT, agent_called).await else {
            return Err(Status::unavailable(format!(
                "its agent did not dial the hub within {AGENT_TIMEOUT:?}; read the agent's log"
            )));
        };
        let messages = stream::try_unfold((output, end_on_drop, permits), |mut relay| async {
            let next = next_output(&mut relay.0).await?;
            Ok(next.map(|response| (response, relay)))
        });
        Ok(messages.boxed())
    }

    /// Returns the relay that waits for this ticket, if the caller is the cluster that was given it.
    pub fn take(&self, ticket: &Bytes, cluster: &ClusterName) -> Option<WaitingRelay> {
        let mut waiting = lock(&self.0);
        waiting.get(ticket).filter(|relay| relay.cluster == *cluster)?;
        waiting.remove(ticket)
    }
}

impl WaitingRelay {
    /// Hands the agent's output to the user. Returns what to send to the agent: the query, and then the user's input.
    pub fn connect(self, output: Streaming<ServeRequest>) -> (Messages<ServeResponse>, RelayEnded) {
        // If the user has just gone, `ended` says so.
        self.output.send(output).ok();
        let input =
            self.input.map(|request| Ok(ServeResponse { input: request?.input, ..ServeResponse::default() }));
        let messages = stream::once(ready(Ok(self.query))).chain(input).chain(stream::pending());
        (messages.take_until(self.ended.clone()).boxed(), self.ended)
    }
}

/// Returns `None` once the query has ended well.
async fn next_output(output: &mut Streaming<ServeRequest>) -> Result<Option<RelayResponse>, Status> {
    match output.message().await {
        Ok(Some(ServeRequest { end: Some(End { code, message }), .. })) => match Code::from(code) {
            Code::Ok => Ok(None),
            code => Err(Status::new(code, truncate_message(&message))),
        },
        Ok(Some(ServeRequest { output, .. })) => Ok(Some(RelayResponse { output })),
        Ok(None) | Err(_) => Err(Status::unavailable("the connection to its agent was lost")),
    }
}
