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

/// Closes each connection as it arrives. A standby does this, so that agents move on to the leader at once.
pub async fn reject_all(listener: &TcpListener) -> Infallible {
    loop {
        drop(accept(listener).await);
    }
}
