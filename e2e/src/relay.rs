//! A TCP relay on loopback: the network between two programs, in a test's hands.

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
pub enum Wire {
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

pub struct Relay {
    pub address: SocketAddr,
    state: watch::Sender<(SocketAddr, Wire)>,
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
        let (address, (state, watched)) = (listener.local_addr()?, watch::channel((target, Wire::Open)));
        let accept = async move {
            let listener = TcpListener::from_std(listener)?;
            loop {
                tokio::spawn(carry(listener.accept().await?.0, watched.clone()));
            }
        };
        let mut task = JoinSet::new();
        task.spawn_on(accept, runtime);
        Ok(Self { address, state, _task: task })
    }

    /// Any change but to `Silent` ends the connections that are open.
    pub fn set(&self, wire: Wire) {
        self.state.send_modify(|state| state.1 = wire);
    }

    pub fn redirect(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.0 = target);
    }
}

async fn carry(mut near: TcpStream, mut state: watch::Receiver<(SocketAddr, Wire)>) -> Result<()> {
    let (target, wire) = *state.borrow_and_update();
    let mut far = TcpStream::connect(target).await?;
    [&near, &far].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    if let Wire::Connect(expected) = wire {
        answer_connect(&mut near, expected).await?;
    }
    if !matches!(wire, Wire::Cut | Wire::Silent) {
        let idle = if let Wire::DropsIdle(limit) = wire { limit } else { Duration::MAX };
        let rate = if let Wire::Slow { bytes_per_second } = wire { Some(bytes_per_second) } else { None };
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::select! {
            biased;
            _ = state.changed() => {}
            ended = pump(from_near, to_far, idle, rate) => return ended,
            ended = pump(from_far, to_near, idle, rate) => return ended,
        }
    }
    state.wait_for(|&(_, wire)| wire != Wire::Silent).await?;
    Ok(near.set_zero_linger()?)
}

async fn pump(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    idle: Duration,
    bytes_per_second: Option<u32>,
) -> Result<()> {
    let mut buffer = vec![0; bytes_per_second.map_or(16 * 1024, |rate| rate.div_ceil(10) as usize)];
    loop {
        let length = tokio::time::timeout(idle, from.read(&mut buffer)).await??;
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
    let is_right = request.starts_with("CONNECT ") && request.contains(expected);
    let status = if is_right { "200 OK" } else { "407 Proxy Authentication Required" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    ensure!(is_right, "refused {request}");
    Ok(())
}
