//! The receiving half of an agent's stream: heartbeats and reports.

use std::time::Duration;

use flotilla_proto::{
    Report,
    grpc::{
        Activity,
        wire::{self, link_request::Message as Inbound},
    },
    truncate_message,
};
use tracing::warn;

use crate::{
    frames::InboundMessages,
    leader::Leader,
    state::{LeaderState, Now, StreamError, StreamId},
};

/// Records the agent's messages until the stream ends, and returns why it did.
pub async fn read_stream(
    leader: &Leader,
    stream_id: &StreamId,
    mut inbound: InboundMessages,
    activity: &Activity,
    idle_timeout: Duration,
) -> String {
    loop {
        let message = match activity.with_idle_timeout(idle_timeout, inbound.next()).await {
            Some(Ok(Some(request))) => request.message,
            Some(Ok(None)) => return "it closed the stream".into(),
            Some(Err(status)) => return truncate_message(status.message()),
            None => return format!("it was silent for {idle_timeout:?}"),
        };
        if let Err(error) = leader.with_state(|state| record_message(state, stream_id, message, Now::read()))
        {
            return error.message().into();
        }
    }
}

fn record_message(
    state: &mut LeaderState,
    stream_id: &StreamId,
    message: Option<Inbound>,
    now: Now,
) -> Result<(), StreamError> {
    match message {
        Some(Inbound::Heartbeat(heartbeat)) => {
            if let Some(agent_clock_ms) = heartbeat.clock_ms {
                let skew_ms = agent_clock_ms.saturating_sub(now.wall.as_millisecond());
                state.record_clock_skew(stream_id, skew_ms / 1000);
            }
            state.record_heartbeat(stream_id, heartbeat.into(), now)
        }
        Some(Inbound::Reports(batch)) => batch
            .reports
            .into_iter()
            .filter_map(|report| parse_report(stream_id, report))
            .try_for_each(|report| state.record_report(stream_id, report, now)),
        // `None` is a kind of message that a later release has added.
        Some(Inbound::Hello(_)) | None => Ok(()),
    }
}

fn parse_report(stream_id: &StreamId, report: wire::Report) -> Option<Report> {
    report
        .try_into()
        .inspect_err(|error| warn!(cluster = %stream_id.cluster, %error, "ignored a report"))
        .ok()
}
