//! `flotilla port-forward`: carries each connection to a local port to one of an app's pods.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, anyhow};
use flotilla_proto::grpc::wire::{PortQuery, output::Output, query::Query};
use futures::{StreamExt, stream};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tonic::Status;

use super::pod_choice::PodChoiceArgs;
use crate::{
    client::{
        ApiClient,
        session::{RelayInput, Relays, Session, SessionRequest, describe_status, explain_loss},
    },
    view::{
        output::OutputArg,
        printer::{Plain, PlainSink, Printer, print_with},
        text,
    },
};

/// An ExecRequest holds no more.
const MAX_PORTS: usize = 16;
/// The hub allows a namespace no more relays to one cluster. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 48;
/// Accepting fails while the process is out of file descriptors, and would fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct PortForwardArgs {
    #[command(flatten)]
    pod: PodChoiceArgs,

    /// The pod's port, and the port on 127.0.0.1 if it differs; :PORT picks a free one
    #[arg(value_name = "[LOCAL:]PORT", required = true, num_args = 1..=MAX_PORTS, value_parser = parse_ports)]
    ports: Vec<PortPair>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
struct PortPair {
    /// Before it is bound, 0 stands for any free port.
    local: u16,
    remote: u16,
}

#[derive(Serialize)]
struct PortForwardOutput<'a> {
    address: Ipv4Addr,
    ports: &'a [PortPair],
}

fn parse_ports(text: &str) -> Result<PortPair, &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Ok(0) } else { local.parse() };
    match (local, remote.parse()) {
        (Ok(local), Ok(remote @ 1..)) => Ok(PortPair { local, remote }),
        _ => Err("expected ports from 1 to 65535, as in 8080, 9000:8080 or :8080"),
    }
}

pub async fn run(client: &ApiClient, mut args: PortForwardArgs) -> Result<()> {
    let mut listeners = Vec::new();
    for PortPair { local, remote } in &mut args.ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *local)).await.with_context(|| {
            format!("cannot listen on 127.0.0.1:{local} (:{remote} would pick a free port)")
        })?;
        *local = listener.local_addr()?.port();
        listeners.push((listener, *remote));
    }

    let ports: Vec<_> = args.ports.iter().map(|pair| pair.remote).collect();
    let request =
        SessionRequest::Exec { target: args.pod.target(client), command: vec![], ports: ports.clone() };
    let session = client.open_session(&request).await?;
    let relays = session.relays();
    let checks =
        ports.iter().map(|&port| relays.attach(args.pod.cluster.as_str(), args.query(port, true), None));
    futures::future::try_join_all(checks).await.map_err(|status| args.pod.failure(&status))?;

    let address = Ipv4Addr::LOCALHOST;
    let lines =
        args.ports.iter().map(|pair| format!("Forwarding from {address}:{} -> {}", pair.local, pair.remote));
    args.output.print_result(&PortForwardOutput { address, ports: &args.ports }, &text::lines(lines))?;
    print_with(PlainSink, async |printer| serve(client, &request, session, &listeners, &args, printer).await)
        .await
}

impl PortForwardArgs {
    fn query(&self, port: u16, dry_run: bool) -> Query {
        Query::Port(PortQuery { filter: Some(self.pod.filter(None)), port: port.into(), dry_run })
    }
}

/// Accepts connections until the process is interrupted, or a new session is refused.
async fn serve(
    client: &ApiClient,
    request: &SessionRequest,
    mut session: Session,
    listeners: &[(TcpListener, u16)],
    args: &PortForwardArgs,
    printer: Printer<Plain>,
) -> Result<()> {
    let mut incoming = stream::select_all(listeners.iter().map(|(listener, port)| {
        stream::poll_fn(move |context| listener.poll_accept(context).map(|accepted| Some((accepted, *port))))
    }));
    let mut connections = JoinSet::new();
    let warn = async |message: String| printer.print(Plain::Note(format!("warning: {message}"))).await;
    loop {
        tokio::select! {
            Some((accepted, port)) = incoming.next(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => {
                    let (relays, cluster, query) = (session.relays(), args.pod.cluster.clone(), args.query(port, false));
                    connections.spawn(async move {
                        let result = forward(socket, &relays, cluster.as_str(), query).await;
                        result.map_err(|status| {
                            anyhow!("{cluster}: a connection to port {port} failed: {}", describe_status(&status))
                        })
                    });
                }
                Err(error) => {
                    warn(format!("cannot accept a connection for port {port}: {error}")).await;
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(ended) = connections.join_next() => if let Err(error) = ended? {
                warn(error.to_string()).await;
            },
            change = session.changed() => if let Err(status) = change {
                connections.shutdown().await;
                printer.print(Plain::Note(explain_loss(&status)?)).await;
                session = client.reopen_session(request).await?;
                printer.print(Plain::Note("The hub is back, and new connections are forwarded.".into())).await;
            },
        }
    }
}

/// Carries one connection. A local client that breaks off is not a failure.
async fn forward(mut socket: TcpStream, relays: &Relays, cluster: &str, query: Query) -> Result<(), Status> {
    let (mut relay, _) = relays.attach(cluster, query, None).await?;
    // Without this, small writes are only slower.
    let _ = socket.set_nodelay(true);
    let (mut from_client, mut to_client) = socket.split();
    let input = relay.input.clone();
    let upload = async {
        let mut buffer = vec![0; RelayInput::MAX_DATA_BYTES];
        while let Ok(length) = from_client.read(&mut buffer).await {
            input.send(RelayInput::from_read(&buffer[..length])).await;
            if length == 0 {
                // The client has closed only its half, and may still be waiting for the answer.
                std::future::pending::<()>().await;
            }
        }
    };
    let download = async {
        while let Some(output) = relay.next().await? {
            if let Output::Stdout(bytes) = output
                && to_client.write_all(&bytes).await.is_err()
            {
                break;
            }
        }
        Ok(())
    };
    tokio::select! {
        () = upload => Ok(()),
        result = download => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_given_as_to_kubectl() {
        for (text, local, remote) in [("80", 80, 80), ("9000:80", 9000, 80), (":80", 0, 80), ("0:80", 0, 80)]
        {
            assert_eq!(parse_ports(text), Ok(PortPair { local, remote }));
        }
        for text in ["", ":", "0", "80:", "80:0", "65536", "http", "1:2:3", "0.0.0.0:80", "-1:80"] {
            assert!(parse_ports(text).is_err(), "{text}");
        }
    }
}
