//! One stream to the hub: instructions into the ledger, and the ledger's news out.

use std::{sync::Arc, time::Duration};

use flotilla_proto::{
    AgentReason, AppId, Cause, HubAddress, Instruction, Refusal, capability,
    grpc::{
        Activity, Connection,
        wire::{self, link_request::Message as Outbound, link_response::Message as Inbound},
    },
};
use futures::{Stream, StreamExt, stream};
use tokio::sync::oneshot;
use tonic::Streaming;
use tracing::{info, warn};

use super::{CALL_TIMEOUT, Failure, Host, call};
use crate::{child::Kind, ledger::News};

pub(super) struct Open {
    pub welcome: wire::Welcome,
    inbound: Streaming<wire::LinkResponse>,
    /// Dropping it ends the outbound half, which would otherwise take the next stream's news.
    _outbound: oneshot::Sender<()>,
    connection: Connection,
}

pub(super) async fn open(
    host: &Arc<dyn Host>,
    mut connection: Connection,
    by_former_address: bool,
) -> Result<Open, Failure> {
    host.start_stream();
    let (keep_open, closed) = oneshot::channel();
    let mut inbound =
        call(connection.client.link(outbound(host.clone(), by_former_address).take_until(closed))).await?;
    let Some(Inbound::Welcome(welcome)) = next(&mut inbound, &connection.activity, CALL_TIMEOUT).await?
    else {
        return Err(Failure::Passing("the hub did not start with Welcome".into()));
    };
    let lost_after = Duration::from_millis(welcome.lost_after_ms.clamp(1000, 3_600_000));
    host.line().lost_after.send_if_modified(|known| std::mem::replace(known, lost_after) != lost_after);
    host.line().connected.set(1);
    info!("connected to the hub");
    Ok(Open { welcome, inbound, _outbound: keep_open, connection })
}

/// Is polled only when the hub has room, so a slow hub costs the latest report for each app.
fn outbound(host: Arc<dyn Host>, by_former_address: bool) -> impl Stream<Item = wire::LinkRequest> {
    let capabilities = Kind::ALL
        .into_iter()
        .filter(|&kind| host.writes(kind))
        .map(Kind::resource)
        .map(|kind| capability::for_kind(&kind.api_version, &kind.kind))
        .collect();
    let hello = Outbound::Hello(wire::Hello {
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities,
        by_former_address,
    });
    let news = stream::unfold(host, |host| async {
        let message = loop {
            match host.take_news() {
                Some(News::Reports(reports)) => {
                    break Outbound::Reports(wire::Reports {
                        reports: reports.into_iter().map(Into::into).collect(),
                    });
                }
                Some(News::Heartbeat(heartbeat)) => {
                    let clock_ms = Some(jiff::Timestamp::now().as_millisecond());
                    break Outbound::Heartbeat(wire::Heartbeat { clock_ms, ..heartbeat.into() });
                }
                None => host.line().news.notified().await,
            }
        };
        Some((message, host))
    });
    stream::iter([hello]).chain(news).map(Into::into)
}

async fn next(
    inbound: &mut Streaming<wire::LinkResponse>,
    activity: &Activity,
    patience: Duration,
) -> Result<Option<Inbound>, Failure> {
    let heard = activity.unless_silent(patience, inbound.message()).await;
    let heard = heard.ok_or_else(|| Failure::Passing(format!("the hub was silent for {patience:?}")))?;
    Ok(heard?.ok_or_else(|| Failure::Passing("the hub closed the stream".into()))?.message)
}

impl Open {
    pub fn address(&self) -> &HubAddress {
        &self.connection.address
    }

    /// Takes instructions until the stream fails.
    pub async fn follow(mut self, host: &dyn Host) -> Failure {
        let patience = *host.line().lost_after.borrow();
        loop {
            match next(&mut self.inbound, &self.connection.activity, patience).await {
                Ok(Some(Inbound::Instruction(instruction))) => receive(host, instruction),
                // A sign of life, or a message from a later release.
                Ok(_) => {}
                Err(failure) => return failure,
            }
        }
    }
}

/// An instruction that cannot be read is refused alone, and the stream goes on.
fn receive(host: &dyn Host, instruction: wire::Instruction) {
    let (app, stamp) = (instruction.app.clone(), instruction.stamp);
    match Instruction::try_from(instruction) {
        Ok(instruction) => host.receive(instruction),
        Err(error) => {
            warn!(%error, "cannot read an instruction");
            if let Some((app, stamp)) = app.and_then(|app| AppId::try_from(app).ok()).zip(stamp) {
                let cause = Cause::new(AgentReason::Unsupported, format!("{error}; upgrade the agent"));
                host.refuse(&app, Refusal { stamp: stamp.into(), cause });
            }
        }
    }
}
