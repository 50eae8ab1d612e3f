//! Serves one connection: the TLS handshake, HTTP/2, the routing of calls, and the limits on how long it stays open.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock, atomic::AtomicU8},
    time::Duration,
};

use flotilla_proto::grpc::{
    ACCESS_WINDOW_BYTES, Activity, ChannelBinding, MAX_ACCESS_MESSAGE_BYTES, MAX_MESSAGE_BYTES,
    websocket_bytes,
    wire::{
        self,
        access_service_server::{self, AccessServiceServer},
        fleet_service_server::{self, FleetService, FleetServiceServer},
    },
};
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::Timestamp;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::protocol::Role;
use tonic::{Request, Response, Status, Streaming, body::Body};
use tower::ServiceExt;

use super::{
    caller::{Caller, Services},
    connection_limiter::ConnectionPermit,
    enrol, stream,
};
use crate::{
    authority::CertificateHolder,
    listener::{Accepted, HANDSHAKE_TIMEOUT},
};

/// A connection has this long to enrol, to get a certificate, or to open a stream, a session or a relay.
const LIFETIME_WITHOUT_STREAM: Duration = Duration::from_secs(30);
const MAX_ANONYMOUS_MESSAGE_BYTES: usize = 4096;
/// Room for a long command, or for one piece of input.
const MAX_RELAY_REQUEST_BYTES: usize = 128 * 1024;
/// A user who is receiving output sends no pings, so the hub sends some, and the answers show that the user is there.
const USER_PING_INTERVAL: Duration = Duration::from_secs(5);
/// Lets the last status of a stream reach the agent before the connection closes.
const CLOSE_DELAY: Duration = Duration::from_millis(500);
/// One for `Open`, 128 relays, and room to refuse some more with the reason.
const MAX_CALLS_AT_ONCE: u32 = 144;
/// How much of one relay's output waits for a user who is not reading, besides what its agent has on the way.
const USER_SEND_BUFFER_BYTES: usize = 64 * 1024;

pub(super) async fn serve(
    services: Services,
    accepted: Accepted,
    permit: ConnectionPermit,
) -> anyhow::Result<()> {
    let (Accepted::Direct(tcp) | Accepted::Tunnel(tcp)) = &accepted;
    tcp.set_nodelay(true)?;
    match accepted {
        Accepted::Direct(tcp) => serve_tls(services, tcp, permit).await,
        // It is boxed so that the thousands of direct connections do not each have room for it.
        Accepted::Tunnel(tcp) => Box::pin(serve_websocket(services, tcp, permit)).await,
    }
}

async fn serve_websocket(
    services: Services,
    mut tcp: TcpStream,
    permit: ConnectionPermit,
) -> anyhow::Result<()> {
    // The client sends nothing before the upgrade is answered, so the handshake has read nothing beyond it.
    timeout(HANDSHAKE_TIMEOUT, tokio_tungstenite::accept_async(&mut tcp)).await??;
    serve_tls(services, websocket_bytes(tcp, Role::Server).await, permit).await
}

async fn serve_tls(
    Services { leader, invitations, access }: Services,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    permit: ConnectionPermit,
) -> anyhow::Result<()> {
    let (socket, activity) = Activity::track(socket);
    // The large values are boxed. Otherwise this future would have room for several of each, 10 KiB in all.
    let handshake = Box::pin(TlsAcceptor::from(leader.authority.tls.clone()).accept(socket));
    let tls = Box::new(timeout(HANDSHAKE_TIMEOUT, handshake).await??);
    let (_, session) = tls.get_ref();
    let certificate = session.peer_certificates().and_then(|chain| CertificateHolder::parse(chain.first()?));
    // TLS checks a certificate only during the handshake, so its expiry is enforced here.
    let lifetime = certificate.as_ref().map_or(Duration::MAX, |certificate| {
        certificate.expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    });
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings.initial_stream_window_size(ACCESS_WINDOW_BYTES);
    if certificate.is_some() {
        settings.max_concurrent_streams(2);
    } else {
        settings
            .timer(TokioTimer::new())
            .keep_alive_interval(USER_PING_INTERVAL)
            .max_concurrent_streams(MAX_CALLS_AT_ONCE)
            .max_send_buf_size(USER_SEND_BUFFER_BYTES)
            .initial_connection_window_size(16 * ACCESS_WINDOW_BYTES);
    }

    let stream_opened = Arc::new(Notify::new());
    let close_connection = Arc::new(Notify::new());
    let caller = Arc::new(Caller {
        leader,
        invitations,
        access,
        session: OnceLock::new(),
        channel_binding: ChannelBinding::of(session)?,
        activity,
        certificate,
        call_count: AtomicU8::new(0),
        stream_opened: stream_opened.clone(),
        close_connection: close_connection.clone(),
    });
    let service = hyper::service::service_fn(move |request| route(caller.clone(), request));
    let serving = Box::pin(settings.serve_connection(TokioIo::new(tls), service));
    let close_requested = async {
        close_connection.notified().await;
        sleep(CLOSE_DELAY).await;
    };
    let timed_out = async {
        let certificate_expired = sleep(lifetime);
        if timeout(LIFETIME_WITHOUT_STREAM, stream_opened.notified()).await.is_ok() {
            drop(permit);
            certificate_expired.await;
        }
    };
    tokio::select! {
        outcome = serving => outcome?,
        () = timed_out => {}
        () = close_requested => {}
    }
    Ok(())
}

/// Hands a call to its service. The limits apply here, because tonic buffers a message before any handler runs.
async fn route(
    caller: Arc<Caller>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>, Infallible> {
    let path = request.uri().path().trim_start_matches('/');
    let access_method = path.strip_prefix(access_service_server::SERVICE_NAME);
    let is_relay = access_method == Some("/Relay") && caller.session.get().is_some();
    if !is_relay && let Err(status) = caller.count_call() {
        return Ok(status.into_http());
    }
    let max_bytes = match (&caller.certificate, access_method) {
        _ if is_relay => MAX_RELAY_REQUEST_BYTES,
        (None, _) => MAX_ANONYMOUS_MESSAGE_BYTES,
        (Some(_), Some(_)) => MAX_ACCESS_MESSAGE_BYTES,
        (Some(_), None) => MAX_MESSAGE_BYTES,
    };
    if access_method.is_some() {
        return AccessServiceServer::from_arc(caller)
            .max_decoding_message_size(max_bytes)
            .oneshot(request)
            .await;
    }
    if path.strip_prefix(fleet_service_server::SERVICE_NAME) == Some("/Link") {
        return Ok(stream::link(&caller, Body::new(request.into_body())).await);
    }
    FleetServiceServer::from_arc(caller).max_decoding_message_size(max_bytes).oneshot(request).await
}

#[tonic::async_trait]
impl FleetService for Caller {
    async fn enrol(
        &self,
        request: Request<wire::EnrolRequest>,
    ) -> Result<Response<wire::EnrolResponse>, Status> {
        self.admit_call()?;
        let outcome = enrol::enrol(self, request.into_inner()).await;
        self.leader.hub.metrics.count_enrolment(outcome.as_ref().err().map(Status::code));
        outcome.map(Response::new)
    }

    async fn certify(
        &self,
        request: Request<wire::CertifyRequest>,
    ) -> Result<Response<wire::CertifyResponse>, Status> {
        self.admit_call()?;
        enrol::certify(self, request.into_inner()).map(Response::new)
    }

    type LinkStream = futures::stream::Empty<Result<wire::LinkResponse, Status>>;

    async fn link(
        &self,
        _: Request<Streaming<wire::LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        Err(Status::internal("`route` answers this call without tonic"))
    }
}
