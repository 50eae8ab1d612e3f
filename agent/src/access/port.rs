//! Carries one TCP connection to a port of one of an app's pods.
//!
//! The kubelet's WebSocket protocol cannot close one direction. So when the user's side has finished sending, the pod's
//! answer is still passed on, and the connection is closed once the pod falls silent.

use std::time::Duration;

use flotilla_proto::grpc::wire::{self, input::Input, output::Output};
use tokio::{sync::watch, time::sleep};
use tonic::Status;
use tracing::info;

use super::{
    app_reader::AppReader,
    channels::{self, ChannelReader, ChannelWriter},
    reply::{Inputs, Reply},
    selection,
};

const DATA: u8 = 0;
const ERROR: u8 = 1;
/// Each channel starts with the number of the port.
const PORT_PREFIX_BYTES: usize = 2;
/// How long the pod may be silent after the end of the input, if it has yet to answer the last of it.
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(10);
/// The same once it has begun to answer. It is short, because most clients that close have gone altogether.
const WAIT_FOR_MORE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Exchange {
    has_input_ended: bool,
    is_answer_due: bool,
}

pub async fn forward(
    app: &AppReader,
    query: wire::PortQuery,
    inputs: Inputs,
    reply: &Reply,
) -> Result<(), Status> {
    let port = u16::try_from(query.port).ok().filter(|port| *port != 0);
    let port = port.ok_or_else(|| Status::invalid_argument("the port must be from 1 to 65535"))?;
    let target = app.find_pods(&selection::for_one_pod(query.filter)).await?.selection.pick_running()?;
    if query.dry_run {
        return reply.send(Output::Attached(target)).await;
    }
    info!(app = %app.app_id, pod = target.pod, port, "forwarding a connection for a user");
    let (writer, reader) =
        channels::connect(&app.api, app.api.pods().portforward(&target.pod, &[port])).await?;
    reply.send(Output::Attached(target)).await?;
    let exchange = watch::Sender::default();
    tokio::select! {
        outcome = pass_output(reader, &exchange, reply) => outcome,
        outcome = pass_input(writer, inputs, &exchange) => outcome,
    }
}

/// Returns only if the query has been ended.
async fn pass_input(
    mut writer: ChannelWriter,
    mut inputs: Inputs,
    exchange: &watch::Sender<Exchange>,
) -> Result<(), Status> {
    loop {
        match writer.next_input(&mut inputs).await? {
            Input::Data(data) => {
                exchange.send_modify(|exchange| exchange.is_answer_due = true);
                writer.write(DATA, &data).await;
            }
            Input::EndOfData(true) => {
                writer.close(DATA).await;
                exchange.send_modify(|exchange| exchange.has_input_ended = true);
            }
            _ => {}
        }
    }
}

async fn pass_output(
    mut reader: ChannelReader,
    exchange: &watch::Sender<Exchange>,
    reply: &Reply,
) -> Result<(), Status> {
    let mut prefix_left = [PORT_PREFIX_BYTES; 2];
    loop {
        let message = tokio::select! {
            biased;
            message = reader.next() => message?,
            () = silence_after_input(exchange.subscribe()) => None,
        };
        let Some((channel, mut data)) = message else { return Ok(()) };
        let Some(prefix_left) = prefix_left.get_mut(usize::from(channel)) else { continue };
        *prefix_left -= data.split_to(data.len().min(*prefix_left)).len();
        if data.is_empty() {
            continue;
        } else if channel == ERROR {
            return Err(Status::failed_precondition(String::from_utf8_lossy(&data)));
        }
        exchange.send_modify(|exchange| exchange.is_answer_due = false);
        channels::pass_on(reply, data, Output::Stdout).await?;
    }
}

async fn silence_after_input(mut exchange: watch::Receiver<Exchange>) {
    let is_answer_due = exchange
        .wait_for(|exchange| exchange.has_input_ended)
        .await
        .is_ok_and(|exchange| exchange.is_answer_due);
    sleep(if is_answer_due { WAIT_FOR_ANSWER } else { WAIT_FOR_MORE }).await;
}
