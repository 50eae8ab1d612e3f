//! Opens one connection to the hub.

use std::{io, sync::Arc, time::Duration};

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    CertificateError, ClientConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::body::Body;
use tower::util::BoxCloneSyncService;

use super::{
    Activity, ChannelBinding, MAX_MESSAGE_BYTES, PrivateKey, trust::PinnedHubVerifier, tunnel,
    wire::fleet_service_client::FleetServiceClient,
};
use crate::{Digest, FleetId, HubAddress};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

pub type Transport =
    BoxCloneSyncService<http::Request<Body>, http::Response<hyper::body::Incoming>, hyper::Error>;

/// A client certificate and its key.
#[derive(Clone, Debug)]
pub struct Credential {
    pub chain: Vec<bytes::Bytes>,
    pub key: PrivateKey,
}

/// One TLS connection. It never reconnects by itself, and closes when dropped.
pub struct Connection {
    pub client: FleetServiceClient<Transport>,
    pub address: HubAddress,
    pub binding: ChannelBinding,
    pub activity: Activity,
    _driver: JoinSet<hyper::Result<()>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(
        "the server at {0} has another CA than this agent expects; check the address, restore that hub from its \
         backup, or make a new token on it"
    )]
    AnotherCa(HubAddress),
    #[error("cannot reach the hub at {0}: {1}")]
    Unreachable(HubAddress, io::Error),
}

/// Connects to the hub of `fleet`, whose certificate must chain to the CA key with the hash `pin`.
pub async fn dial(
    address: &HubAddress,
    fleet: FleetId,
    pin: Digest,
    credential: Option<&Credential>,
) -> Result<Connection, DialError> {
    let attempt = async {
        let tcp = tunnel::connect(address).await?;
        tcp.set_nodelay(true)?;
        let (tcp, activity) = Activity::track(tcp);
        let tls = connect_tls(tcp, address.host(), fleet, pin, credential).await?;
        let binding = ChannelBinding::of(tls.get_ref().1).map_err(io::Error::other)?;
        let (transport, driver) = start_http2(&http2::Builder::new(TokioExecutor::new()), tls).await?;
        let origin = format!("https://{address}").parse().map_err(io::Error::other)?;
        let client =
            FleetServiceClient::with_origin(transport, origin).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Connection { client, address: address.clone(), binding, activity, _driver: driver })
    };
    within_dial_timeout(address, attempt).await
}

pub(super) async fn within_dial_timeout<T>(
    address: &HubAddress,
    attempt: impl Future<Output = io::Result<T>>,
) -> Result<T, DialError> {
    let result = tokio::time::timeout(DIAL_TIMEOUT, attempt).await;
    result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                DialError::AnotherCa(address.clone())
            }
            _ => DialError::Unreachable(address.clone(), error),
        }
    })
}

fn tls_config(
    fleet: FleetId,
    pin: Digest,
    credential: Option<&Credential>,
) -> Result<ClientConfig, rustls::Error> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let verifier = PinnedHubVerifier { fleet, pin, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match credential {
        Some(Credential { chain, key }) => builder.with_client_auth_cert(
            chain.iter().map(|der| CertificateDer::from(der.to_vec())).collect(),
            PrivatePkcs8KeyDer::from(key.pkcs8().to_vec()).into(),
        )?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// `host` is sent only so that a proxy can route by SNI. The hub's certificate is not checked against it.
pub(super) async fn connect_tls<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &str,
    fleet: FleetId,
    pin: Digest,
    credential: Option<&Credential>,
) -> io::Result<TlsStream<S>> {
    let config = tls_config(fleet, pin, credential).map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

/// Returns the transport for a gRPC client, and the task that drives the connection until it is dropped.
pub(super) async fn start_http2(
    settings: &http2::Builder<TokioExecutor>,
    tls: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<(Transport, JoinSet<hyper::Result<()>>)> {
    let (sender, connection) = settings.handshake(TokioIo::new(tls)).await.map_err(io::Error::other)?;
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    Ok((Transport::new(tower::service_fn(move |request| sender.clone().send_request(request))), driver))
}
