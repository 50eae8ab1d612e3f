//! The `Link` call, which opens an agent's stream. `observe` then reads the stream, and `deliver` writes to it.
//!
//! The two directions run in separate tasks. An agent that stops reading can therefore still report, and still times
//! out if it falls silent.

use std::sync::Arc;

use flotilla_proto::{
    capability,
    grpc::{
        millis,
        wire::{self, link_request::Message as Inbound, link_response::Message as Outbound},
    },
    truncate_message,
};
use futures::{Stream, StreamExt, stream};
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tracing::info;

use super::{caller::Caller, join_rules::not_a_member};
use crate::{
    authority::CertificateHolder,
    deliver::StreamWriter,
    frames::{self, InboundMessages},
    listener::HANDSHAKE_TIMEOUT,
    observe,
    state::{AgentInfo, Now},
};

/// An agent has one for each kind that its member allows.
const MAX_CAPABILITIES: usize = 512;
/// Enough for the longest kind and group.
const MAX_CAPABILITY_BYTES: usize = 324;

/// Answers the call. A caller that is refused has its connection closed.
pub(super) async fn link(caller: &Caller, request: Body) -> http::Response<Body> {
    match open(caller, InboundMessages::new(request)).await {
        Ok(messages) => {
            caller.stream_opened.notify_one();
            frames::respond_with(messages)
        }
        Err(status) => {
            caller.close_connection.notify_one();
            status.into_http()
        }
    }
}

/// Reads the agent's Hello, registers the stream, and returns the messages to send on it.
async fn open(
    caller: &Caller,
    mut inbound: InboundMessages,
) -> Result<impl Stream<Item = Result<wire::LinkResponse, Status>> + use<>, Status> {
    caller.admit_call()?;
    let Some(CertificateHolder { cluster, identity, .. }) = &caller.certificate else {
        return Err(Status::unauthenticated("a stream needs a client certificate"));
    };
    let first_message = timeout(HANDSHAKE_TIMEOUT, inbound.next()).await.unwrap_or(Ok(None))?;
    let Some(wire::LinkRequest { message: Some(Inbound::Hello(hello)) }) = first_message else {
        return Err(Status::invalid_argument("a stream must start with Hello"));
    };

    let leader = caller.leader.clone();
    let agent = agent_info(hello);
    let opened = leader.with_state(|state| state.open_stream(cluster, *identity, agent, Now::read()));
    let (stream_id, outbox_changed) =
        opened.ok_or_else(|| Status::permission_denied(not_a_member(cluster)))?;

    let lost_after = leader.hub.options.lost_after;
    let welcome = Outbound::Welcome(wire::Welcome {
        lost_after_ms: millis(lost_after),
        capabilities: vec![capability::DIRECTIONS.into()],
        pin: leader.authority.pin.0.to_vec().into(),
        addresses: leader.hub.advertise.iter().map(ToString::to_string).collect(),
    });
    let writer = StreamWriter {
        leader: leader.clone(),
        stream_id: stream_id.clone(),
        outbox_changed,
        close_connection: caller.close_connection.clone(),
        pulse_interval: lost_after / 3,
    };

    let (activity, close_connection) = (caller.activity.clone(), caller.close_connection.clone());
    tokio::spawn(async move {
        info!(cluster = %stream_id.cluster, "an agent connected");
        leader.hub.metrics.agents.inc();
        let reason = observe::read_stream(&leader, &stream_id, inbound, &activity, lost_after).await;
        leader.with_state(|state| state.close_stream(&stream_id, Now::read()));
        leader.hub.metrics.agents.dec();
        info!(cluster = %stream_id.cluster, why = reason, "an agent disconnected");
        close_connection.notify_one();
    });
    Ok(stream::iter([Ok(welcome.into())]).chain(writer.into_messages()))
}

/// Keeps a bounded amount of what the agent says about itself.
fn agent_info(hello: wire::Hello) -> AgentInfo {
    let capabilities = hello.capabilities.into_iter().filter(|name| name.len() <= MAX_CAPABILITY_BYTES);
    AgentInfo {
        version: truncate_message(&hello.agent_version),
        capabilities: Arc::new(capabilities.take(MAX_CAPABILITIES).collect()),
        by_former_address: hello.by_former_address,
    }
}
