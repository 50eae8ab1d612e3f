//! One stream to the hub, on which instructions come in and reports and heartbeats go out.

use std::{sync::Arc, time::Duration};

use flotilla_proto::{
    AgentReason, AppId, Cause, HubAddress, Instruction, Refusal,
    grpc::{
        Activity, Connection, Credential,
        wire::{self, link_request::Message as Outbound, link_response::Message as Inbound},
    },
};
use futures::{Stream, StreamExt, stream};
use tokio::sync::oneshot;
use tonic::Streaming;
use tracing::{info, warn};

use super::{
    error::{CALL_TIMEOUT, LinkError, call_hub},
    host::{LinkHost, Summons},
    identity::Membership,
};
use crate::report::AgentUpdate;

pub struct HubStream {
    pub welcome: wire::Welcome,
    inbound: Streaming<wire::LinkResponse>,
    /// Dropping it ends the outbound half, which would otherwise take the updates that are meant for the next stream.
    _outbound_guard: oneshot::Sender<()>,
    connection: Connection,
}

impl HubStream {
    /// Sends Hello and waits for Welcome. `uses_fallback` tells the hub that its current addresses did not work.
    pub async fn open(
        host: &Arc<dyn LinkHost>,
        mut connection: Connection,
        uses_fallback: bool,
    ) -> Result<Self, LinkError> {
        host.start_stream();
        let (outbound_guard, guard_dropped) = oneshot::channel();
        let outbound = outbound_messages(host.clone(), uses_fallback).take_until(guard_dropped);
        let mut inbound = call_hub(connection.client.link(outbound)).await?;
        let first_message = next_message(&mut inbound, &connection.activity, CALL_TIMEOUT).await?;
        let Some(Inbound::Welcome(welcome)) = first_message else {
            return Err(LinkError::Transient("the hub did not start with Welcome".into()));
        };
        let lost_after = Duration::from_millis(welcome.lost_after_ms.clamp(1000, 3_600_000));
        host.lost_after().send_if_modified(|current| std::mem::replace(current, lost_after) != lost_after);
        host.metrics().connected.set(1);
        info!("connected to the hub");
        Ok(Self { welcome, inbound, _outbound_guard: outbound_guard, connection })
    }

    pub fn address(&self) -> &HubAddress {
        &self.connection.address
    }

    /// Passes instructions and summonses to the host until the stream fails.
    pub async fn receive_instructions(
        mut self,
        host: &Arc<dyn LinkHost>,
        membership: &Membership,
        credential: &Credential,
    ) -> LinkError {
        let idle_timeout = *host.lost_after().borrow();
        loop {
            match next_message(&mut self.inbound, &self.connection.activity, idle_timeout).await {
                Ok(Some(Inbound::Instruction(instruction))) => decode_and_receive(&**host, instruction),
                Ok(Some(Inbound::Summons(wire::Summons { ticket }))) => host.clone().on_summons(Summons {
                    ticket,
                    address: self.address().clone(),
                    fleet: membership.fleet,
                    pin: membership.pin,
                    credential: credential.clone(),
                }),
                // This is a keepalive, or a message from a later release.
                Ok(_) => {}
                Err(error) => return error,
            }
        }
    }
}

/// Returns Hello, followed by the host's updates. The stream is polled only when the hub has room, so a slow hub
/// costs the latest report for each app, and never a growing queue.
fn outbound_messages(host: Arc<dyn LinkHost>, uses_fallback: bool) -> impl Stream<Item = wire::LinkRequest> {
    let hello = Outbound::Hello(wire::Hello {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: host.capabilities(),
        by_former_address: uses_fallback,
    });
    let updates = stream::unfold(host, |host| async {
        let update = loop {
            match host.next_update() {
                Some(update) => break update,
                None => host.update_ready().notified().await,
            }
        };
        Some((encode(update), host))
    });
    stream::iter([hello]).chain(updates).map(Into::into)
}

fn encode(update: AgentUpdate) -> Outbound {
    match update {
        AgentUpdate::Reports(reports) => {
            Outbound::Reports(wire::Reports { reports: reports.into_iter().map(Into::into).collect() })
        }
        AgentUpdate::Heartbeat(heartbeat) => {
            let clock_ms = Some(jiff::Timestamp::now().as_millisecond());
            Outbound::Heartbeat(wire::Heartbeat { clock_ms, ..heartbeat.into() })
        }
    }
}

/// Waits for the next message. `None` stands for a type of message that this release does not know.
async fn next_message(
    inbound: &mut Streaming<wire::LinkResponse>,
    activity: &Activity,
    idle_timeout: Duration,
) -> Result<Option<Inbound>, LinkError> {
    let Some(received) = activity.with_idle_timeout(idle_timeout, inbound.message()).await else {
        return Err(LinkError::Transient(format!("the hub was silent for {idle_timeout:?}")));
    };
    let response = received?.ok_or_else(|| LinkError::Transient("the hub closed the stream".into()))?;
    Ok(response.message)
}

/// Passes an instruction to the host. One that cannot be decoded is refused, and the stream goes on.
fn decode_and_receive(host: &dyn LinkHost, instruction: wire::Instruction) {
    let (wire_app, stamp) = (instruction.app.clone(), instruction.stamp);
    match Instruction::try_from(instruction) {
        Ok(instruction) => host.receive(instruction),
        Err(error) => {
            warn!(%error, "cannot read an instruction");
            let app_id = wire_app.and_then(|wire_app| AppId::try_from(wire_app).ok());
            if let Some((app_id, stamp)) = app_id.zip(stamp) {
                let cause = Cause::new(AgentReason::Unsupported, format!("{error}; upgrade the agent"));
                host.refuse(&app_id, Refusal { stamp: stamp.into(), cause });
            }
        }
    }
}
