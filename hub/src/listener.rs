//! Accepts TCP connections, for the agents' server and for the webhook.

use std::{convert::Infallible, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tracing::warn;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Returns the next connection. Errors, such as a lack of file descriptors, are logged and retried.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => return tcp,
            Err(error) => warn!(%error, "cannot accept a connection"),
        }
        sleep(RETRY_DELAY).await;
    }
}

/// The ports that only the leader serves.
pub struct Listeners {
    pub agents: TcpListener,
    /// The same service inside a WebSocket, for the API server's proxy.
    pub tunnel: Option<TcpListener>,
}

pub enum Accepted {
    Direct(TcpStream),
    Tunnel(TcpStream),
}

impl Listeners {
    pub async fn accept(&self) -> Accepted {
        let Some(tunnel) = &self.tunnel else { return Accepted::Direct(accept(&self.agents).await) };
        tokio::select! {
            tcp = accept(&self.agents) => Accepted::Direct(tcp),
            tcp = accept(tunnel) => Accepted::Tunnel(tcp),
        }
    }

    /// Closes each connection as it arrives. A standby does this, so that agents move on to the leader at once.
    pub async fn reject_all(&self) -> Infallible {
        loop {
            drop(self.accept().await);
        }
    }
}
