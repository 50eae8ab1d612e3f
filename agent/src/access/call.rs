//! One query from start to end: dials the hub, reads the query, has it answered, and says how it ended.

use std::{pin::pin, sync::Arc, time::Duration};

use flotilla_daemon::api;
use flotilla_proto::{
    AppId,
    grpc::{
        AccessConnection,
        wire::{self, output::Output, query::Query},
    },
    truncate_message,
};
use futures::stream;
use kube::Client;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{OnceCell, Semaphore, mpsc},
    time::timeout,
};
use tonic::{Status, Streaming};
use tracing::warn;

use super::{
    app_reader::{AccessHost, AppReader, MAX_CONCURRENT_SCANS},
    events, exec, logs,
    member_api::MemberApi,
    port,
    reply::{Inputs, Reply},
    selection,
};
use crate::{
    allowed_access::{AccessKind, AllowedAccess},
    link::Summons,
};

pub const MAX_QUERIES: usize = 64;
/// The hub learns that a query has ended before the agent does, so its next one may be a moment early.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);
/// How long the hub may take to send the query.
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
/// How many messages may wait for the connection to the hub.
const OUTPUT_QUEUE: usize = 2;

/// What the open queries share.
pub struct Shared {
    host: Arc<dyn AccessHost>,
    allowed: AllowedAccess,
    open_queries: Gauge,
    client: OnceCell<Client>,
    queries: Semaphore,
    scans: Arc<Semaphore>,
    log_reads: Arc<Semaphore>,
}

impl Shared {
    pub fn new(host: Arc<dyn AccessHost>, allowed: AllowedAccess, open_queries: Gauge) -> Self {
        Self {
            host,
            allowed,
            open_queries,
            client: OnceCell::new(),
            queries: Semaphore::new(MAX_QUERIES),
            scans: Arc::new(Semaphore::new(MAX_CONCURRENT_SCANS)),
            log_reads: Arc::new(Semaphore::new(logs::MAX_SHARED_READS)),
        }
    }

    async fn client(&self) -> Result<Client, Status> {
        let client = self.client.get_or_try_init(|| api::connect(self.host.agent_namespace())).await;
        client.cloned().map_err(|error| Status::unavailable(format!("{error:#}")))
    }
}

pub async fn serve(shared: Arc<Shared>, summons: Summons) {
    // The API server is dialled at the same time as the hub, which brings the first line sooner.
    let connecting = shared.clone();
    tokio::spawn(async move { connecting.client().await });

    shared.open_queries.inc();
    if let Err(status) = run_call(&shared, summons).await {
        warn!(error = truncate_message(status.message()), "cannot take a query from the hub");
    }
    shared.open_queries.dec();
}

async fn run_call(shared: &Shared, summons: Summons) -> Result<(), Status> {
    let Summons { ticket, address, fleet, pin, credential } = summons;
    let mut connection = AccessConnection::dial(&address, fleet, pin, Some(&credential))
        .await
        .map_err(|error| Status::unavailable(error.to_string()))?;
    let (sender, mut receiver) = mpsc::channel(OUTPUT_QUEUE);
    sender.send(wire::ServeRequest { ticket, ..Default::default() }).await.ok();
    let opening = async {
        let outbound = stream::poll_fn(move |context| receiver.poll_recv(context));
        let mut inbound = connection.client.serve(outbound).await?.into_inner();
        Ok::<_, Status>((inbound.message().await?, inbound))
    };
    let (first, inbound) = timeout(QUERY_TIMEOUT, opening)
        .await
        .map_err(|_| Status::deadline_exceeded("the hub did not send the query"))??;
    let Some(first) = first else { return Ok(()) };

    let room = timeout(WAIT_FOR_ROOM, shared.queries.acquire()).await;
    let (input_sender, inputs) = mpsc::channel(1);
    let mut call_ended = pin!(pass_inputs(inbound, input_sender));
    let reply = Reply(sender);
    let answer_and_end = async {
        let outcome = match room {
            Ok(_) => answer(shared, first, inputs, &reply).await,
            Err(_) => Err(Status::resource_exhausted(format!(
                "the agent is already answering {MAX_QUERIES} queries; try again when some have ended"
            ))),
        };
        let end = outcome.err().map_or_else(wire::End::default, |status| wire::End {
            code: status.code().into(),
            message: truncate_message(status.message()),
        });
        reply.0.send(wire::ServeRequest { end: Some(end), ..Default::default() }).await.ok();
    };
    // Dropping the answer closes all that it has opened on the member.
    tokio::select! {
        () = answer_and_end => {}
        () = &mut call_ended => return Ok(()),
        // This is noticed even while input waits for a pod that does not read it.
        () = reply.0.closed() => return Ok(()),
    }
    // The hub ends the call once it has read the end. To close any sooner would lose output that a slow reader has
    // yet to take. If the hub is gone, the connection's pings end the wait.
    drop(reply);
    call_ended.await;
    Ok(())
}

/// Passes input on until the hub ends the call. Input that the answer does not take is dropped.
async fn pass_inputs(mut inbound: Streaming<wire::ServeResponse>, inputs: mpsc::Sender<wire::input::Input>) {
    while let Ok(Some(message)) = inbound.message().await {
        if let Some(input) = message.input.and_then(|input| input.input) {
            inputs.send(input).await.ok();
        }
    }
}

async fn answer(
    shared: &Shared,
    first: wire::ServeResponse,
    inputs: Inputs,
    reply: &Reply,
) -> Result<(), Status> {
    let query = first.query.and_then(|query| query.query);
    let query = query
        .ok_or_else(|| Status::unimplemented("the agent does not know this query; upgrade the agent"))?;
    let kind = match query {
        Query::Pods(_) | Query::Events(_) | Query::Logs(_) => AccessKind::Logs,
        Query::Exec(_) => AccessKind::Exec,
        Query::Port(_) => AccessKind::PortForward,
    };
    shared.allowed.check(kind)?;
    let app_id = AppId::try_from(first.app.unwrap_or_default())
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    let api = MemberApi::new(shared.client().await?, app_id.namespace.clone());
    let app = AppReader { app_id, api, host: shared.host.clone(), scans: shared.scans.clone() };
    match query {
        Query::Exec(query) => exec::run(&app, query, inputs, reply).await,
        Query::Port(query) => port::forward(&app, query, inputs, reply).await,
        Query::Logs(query) => {
            drop(inputs);
            logs::read(&app, query, shared.log_reads.clone(), reply).await
        }
        Query::Events(_) => reply.send(Output::Events(events::list(&app).await?)).await,
        Query::Pods(_) => {
            let pods = selection::to_wire(app.find_pods(&wire::PodFilter::default()).await?.selection);
            reply.send(Output::Pods(pods)).await
        }
    }
}
