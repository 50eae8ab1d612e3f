//! Opens a connection for the hub's `AccessService`, from the command line or from an agent.

use std::{io, time::Duration};

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
};

use super::{
    dial::{Credential, DialError, Transport, connect_tls, start_http2, within_dial_timeout},
    trust::hub_name,
    tunnel,
    wire::access_service_client::AccessServiceClient,
};
use crate::{Digest, FleetId, HubAddress};

/// The largest message of that service.
pub const MAX_ACCESS_MESSAGE_BYTES: usize = 512 * 1024;
/// How much of one call's data may be on its way. It bounds the memory that a stalled reader ties up.
pub const ACCESS_WINDOW_BYTES: u32 = 256 * 1024;
/// A client pings this often, and gives up on a hub that has not answered within [`ACCESS_IDLE_TIMEOUT`].
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Either side closes a connection on which no byte arrives for this long.
pub const ACCESS_IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// It never reconnects by itself, and closes when dropped.
pub struct AccessConnection {
    pub client: AccessServiceClient<Transport>,
    _driver: JoinSet<hyper::Result<()>>,
}

impl AccessConnection {
    /// Connects to the hub of `fleet`, whose certificate must chain to the CA key with the hash `pin`.
    pub async fn dial(
        address: &HubAddress,
        fleet: FleetId,
        pin: Digest,
        credential: Option<&Credential>,
    ) -> Result<Self, DialError> {
        let attempt = async {
            let tcp = tunnel::connect(address).await?;
            tcp.set_nodelay(true)?;
            Self::start(tcp, address.host(), fleet, pin, credential).await
        };
        within_dial_timeout(address, attempt).await
    }

    /// Works like `dial`, over a stream that already leads to the hub. The caller must set a timeout.
    pub async fn over<S>(stream: S, fleet: FleetId, pin: Digest) -> io::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        Self::start(stream, &hub_name(fleet), fleet, pin, None).await
    }

    async fn start<S>(
        stream: S,
        host: &str,
        fleet: FleetId,
        pin: Digest,
        credential: Option<&Credential>,
    ) -> io::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tls = connect_tls(stream, host, fleet, pin, credential).await?;
        let mut settings = http2::Builder::new(TokioExecutor::new());
        settings
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(ACCESS_IDLE_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(ACCESS_WINDOW_BYTES)
            // Calls whose readers have stalled must not use up the window of the others.
            .initial_connection_window_size(256 * ACCESS_WINDOW_BYTES);
        let (transport, driver) = start_http2(&settings, tls).await?;
        let origin = format!("https://{}", hub_name(fleet)).parse().map_err(io::Error::other)?;
        let client = AccessServiceClient::with_origin(transport, origin)
            .max_decoding_message_size(MAX_ACCESS_MESSAGE_BYTES);
        Ok(Self { client, _driver: driver })
    }
}
