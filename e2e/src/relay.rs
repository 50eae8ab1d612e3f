//! A TCP relay on loopback, with which a test controls the network between two programs.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::watch,
    task::JoinSet,
};

use crate::RUNTIME;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkCondition {
    Open,
    /// Connections are reset, as by a firewall that rejects.
    Cut,
    /// Connections stay open and carry nothing, as in a partition.
    Silent,
    /// A connection is dropped once either direction has been quiet this long, as by a load balancer.
    DropsIdle(Duration),
    /// Each connection must open with an HTTP CONNECT request that holds this text.
    Connect(&'static str),
    /// Each direction of a connection carries data at this steady rate.
    Slow {
        bytes_per_second: u32,
    },
}

#[derive(Clone, Copy)]
struct RelaySettings {
    target: SocketAddr,
    condition: NetworkCondition,
}

pub struct Relay {
    pub address: SocketAddr,
    settings: watch::Sender<RelaySettings>,
    _task: JoinSet<std::io::Result<()>>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Result<Self> {
        Self::on(RUNTIME.handle(), ([127, 0, 0, 1], 0).into(), target)
    }

    /// Listens from the calling thread's network, and dials from the runtime's.
    pub fn on(runtime: &Handle, address: SocketAddr, target: SocketAddr) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let (settings, receiver) =
            watch::channel(RelaySettings { target, condition: NetworkCondition::Open });
        let accept = async move {
            let listener = TcpListener::from_std(listener)?;
            loop {
                tokio::spawn(relay_connection(listener.accept().await?.0, receiver.clone()));
            }
        };
        let mut task = JoinSet::new();
        task.spawn_on(accept, runtime);
        Ok(Self { address, settings, _task: task })
    }

    /// Sets the network's condition. Any change except one to `Silent` ends the open connections.
    pub fn set(&self, condition: NetworkCondition) {
        self.settings.send_modify(|settings| settings.condition = condition);
    }

    pub fn open_connections(&self) -> usize {
        // The listener holds one receiver, and each connection another.
        self.settings.receiver_count() - 1
    }

    pub fn redirect(&self, target: SocketAddr) {
        self.settings.send_modify(|settings| settings.target = target);
    }
}

async fn relay_connection(mut client: TcpStream, mut settings: watch::Receiver<RelaySettings>) -> Result<()> {
    let RelaySettings { target, condition } = *settings.borrow_and_update();
    let mut server = TcpStream::connect(target).await?;
    [&client, &server].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    if let NetworkCondition::Connect(expected) = condition {
        answer_connect(&mut client, expected).await?;
    }
    if !matches!(condition, NetworkCondition::Cut | NetworkCondition::Silent) {
        let idle_timeout =
            if let NetworkCondition::DropsIdle(limit) = condition { limit } else { Duration::MAX };
        let rate = if let NetworkCondition::Slow { bytes_per_second } = condition {
            Some(bytes_per_second)
        } else {
            None
        };
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            _ = settings.changed() => {}
            ended = copy_bytes(from_client, to_server, idle_timeout, rate) => return ended,
            ended = copy_bytes(from_server, to_client, idle_timeout, rate) => return ended,
        }
    }
    settings.wait_for(|settings| settings.condition != NetworkCondition::Silent).await?;
    Ok(client.set_zero_linger()?)
}

async fn copy_bytes(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    idle_timeout: Duration,
    bytes_per_second: Option<u32>,
) -> Result<()> {
    let mut buffer = vec![0; bytes_per_second.map_or(16 * 1024, |rate| rate.div_ceil(10) as usize)];
    loop {
        let length = tokio::time::timeout(idle_timeout, from.read(&mut buffer)).await??;
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
        if let Some(rate) = bytes_per_second {
            tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
        }
    }
}

async fn answer_connect(client: &mut TcpStream, expected: &str) -> Result<()> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request.push(client.read_u8().await?.into());
    }
    let is_expected = request.starts_with("CONNECT ") && request.contains(expected);
    let status = if is_expected { "200 OK" } else { "407 Proxy Authentication Required" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    ensure!(is_expected, "refused {request}");
    Ok(())
}
