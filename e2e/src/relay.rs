//! A TCP relay on loopback, through which a test cuts one program off from another.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::RUNTIME;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Open,
    /// Connections are closed, as by a firewall that rejects.
    Cut,
    /// Connections stay open and carry nothing, as in a partition.
    Silent,
}

pub struct Relay {
    pub address: SocketAddr,
    wire: watch::Sender<Wire>,
    _task: JoinSet<()>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Result<Self> {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (address, (wire, state)) = (listener.local_addr()?, watch::channel(Wire::Open));
        let mut task = JoinSet::new();
        let accept = async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target, state.clone()));
            }
        };
        task.spawn_on(accept, RUNTIME.handle());
        Ok(Self { address, wire, _task: task })
    }

    pub fn set(&self, wire: Wire) {
        self.wire.send_replace(wire);
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, mut state: watch::Receiver<Wire>) -> Result<()> {
    let mut far = TcpStream::connect(target).await?;
    [&near, &far].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    tokio::select! {
        biased;
        _ = state.wait_for(|&wire| wire != Wire::Open) => {}
        _ = copy_bidirectional(&mut near, &mut far) => return Ok(()),
    }
    state.wait_for(|&wire| wire != Wire::Silent).await?;
    Ok(())
}
