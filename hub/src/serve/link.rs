//! One agent's stream: reports in, instructions out.
//!
//! The two directions run apart, so that an agent that stops reading is still heard, and still timed.

use std::{sync::Arc, time::Duration};

use flotilla_proto::{
    Report, capability,
    grpc::{
        Activity, millis,
        wire::{self, link_request::Message as Inbound, link_response::Message as Outbound},
    },
    truncate_message,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::{sync::Notify, time::timeout};
use tonic::{Status, Streaming};
use tracing::{info, warn};

use super::{Caller, HANDSHAKE_TIMEOUT, admit::not_a_member};
use crate::{
    leader::Leader,
    world::{ENDED, Introduction, Now, Outgoing, StreamId},
};

const MAX_CAPABILITIES: usize = 128;
/// An agent closes its own stream before it opens the next, so only a second agent ever reads this.
const REPLACED: &str = "another agent of this cluster has opened a stream";

pub(super) async fn open(
    caller: &Caller,
    mut inbound: Streaming<wire::LinkRequest>,
) -> Result<BoxStream<'static, Result<wire::LinkResponse, Status>>, Status> {
    let bearer = caller
        .bearer
        .as_ref()
        .ok_or_else(|| Status::unauthenticated("a stream needs a client certificate"))?;
    let first = timeout(HANDSHAKE_TIMEOUT, inbound.message()).await.unwrap_or(Ok(None))?;
    let Some(wire::LinkRequest { message: Some(Inbound::Hello(hello)) }) = first else {
        return Err(Status::invalid_argument("a stream must start with Hello"));
    };

    let (leader, hang_up) = (caller.leader.clone(), caller.hang_up.clone());
    let is_short = |capability: &String| capability.len() <= 128;
    let capabilities =
        Arc::new(hello.capabilities.into_iter().filter(is_short).take(MAX_CAPABILITIES).collect());
    let agent = Introduction {
        version: truncate_message(&hello.agent_version),
        capabilities,
        by_former_address: hello.by_former_address,
    };
    let opened =
        leader.world(|world| world.open_stream(&bearer.cluster, bearer.identity, agent, Now::read()));
    let (id, wake) = opened.ok_or_else(|| Status::permission_denied(not_a_member(&bearer.cluster)))?;

    let lost_after = leader.hub.options.lost_after;
    let welcome = Outbound::Welcome(wire::Welcome {
        lost_after_ms: millis(lost_after),
        capabilities: vec![capability::DIRECTIONS.into()],
        pin: leader.authority.pin.0.to_vec().into(),
        addresses: leader.hub.advertise.iter().map(ToString::to_string).collect(),
    });
    let outbound = instructions(leader.clone(), id.clone(), wake, hang_up.clone(), lost_after / 3);
    let activity = caller.activity.clone();
    tokio::spawn(async move {
        info!(cluster = %id.cluster, "an agent connected");
        leader.hub.metrics.agents.inc();
        let why = listen(&leader, &id, inbound, &activity, lost_after).await;
        leader.world(|world| world.close_stream(&id, Now::read()));
        leader.hub.metrics.agents.dec();
        info!(cluster = %id.cluster, why, "an agent disconnected");
        hang_up.notify_one();
    });
    Ok(stream::iter([Ok(welcome.into())]).chain(outbound).boxed())
}

/// Is polled only when the agent has room, so what it has not read yet stays in the outbox.
fn instructions(
    leader: Arc<Leader>,
    id: StreamId,
    wake: Arc<Notify>,
    hang_up: Arc<Notify>,
    pulse: Duration,
) -> impl stream::Stream<Item = Result<wire::LinkResponse, Status>> {
    stream::unfold((leader, id, wake, hang_up), move |state| async move {
        let (leader, id, wake, hang_up) = &state;
        let message = loop {
            match leader.world(|world| world.next_outgoing(id)) {
                Outgoing::Instruction(instruction) => {
                    leader.hub.metrics.count_sent(&instruction.action);
                    break Ok(Outbound::Instruction(instruction.into()));
                }
                Outgoing::Ended => {
                    hang_up.notify_one();
                    let is_replaced = leader.world(|world| world.is_replaced(id));
                    break Err(if is_replaced {
                        Status::already_exists(REPLACED)
                    } else {
                        Status::aborted(ENDED)
                    });
                }
                Outgoing::Nothing if timeout(pulse, wake.notified()).await.is_ok() => {}
                Outgoing::Nothing => break Ok(Outbound::Pulse(wire::Pulse {})),
            }
        };
        Some((message.map(Into::into), state))
    })
}

/// Takes in what the agent says until the stream ends, and says why it did.
async fn listen(
    leader: &Leader,
    id: &StreamId,
    mut inbound: Streaming<wire::LinkRequest>,
    activity: &Activity,
    patience: Duration,
) -> String {
    loop {
        let message = match activity.unless_silent(patience, inbound.message()).await {
            Some(Ok(Some(request))) => request.message,
            Some(Ok(None)) => return "it closed the stream".into(),
            Some(Err(status)) => return truncate_message(status.message()),
            None => return format!("it was silent for {patience:?}"),
        };
        let taken = leader.world(|world| match message {
            Some(Inbound::Heartbeat(heartbeat)) => {
                if let Some(clock) = heartbeat.clock_ms {
                    world.take_clock_skew(id, clock.saturating_sub(Timestamp::now().as_millisecond()) / 1000);
                }
                world.take_heartbeat(id, heartbeat.into(), Now::read())
            }
            Some(Inbound::Reports(batch)) => batch
                .reports
                .into_iter()
                .filter_map(|report| read(id, report))
                .try_for_each(|r| world.take_report(id, r, Now::read())),
            // A message from a later release.
            Some(Inbound::Hello(_)) | None => Ok(()),
        });
        if let Err(why) = taken {
            return why.into();
        }
    }
}

fn read(id: &StreamId, report: wire::Report) -> Option<Report> {
    report.try_into().inspect_err(|error| warn!(cluster = %id.cluster, %error, "ignored a report")).ok()
}
