//! Serves one connection: the TLS handshake, HTTP/2, the routing of calls, and the limits on how long it stays open.

use std::{
    sync::{Arc, atomic::AtomicU8},
    time::Duration,
};

use flotilla_proto::grpc::{
    Activity, ChannelBinding, MAX_MESSAGE_BYTES,
    wire::{
        self,
        fleet_service_server::{FleetService, FleetServiceServer},
    },
};
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use jiff::Timestamp;
use tokio::{
    net::TcpStream,
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;

use super::{caller::Caller, connection_limiter::ConnectionPermit, enrol, invitations::Invitations, stream};
use crate::{authority::ClientCertificate, deliver::frames, leader::Leader, listener::HANDSHAKE_TIMEOUT};

/// A connection has this long to enrol, to get a certificate or to open a stream.
const LIFETIME_WITHOUT_STREAM: Duration = Duration::from_secs(30);
const MAX_ANONYMOUS_MESSAGE_BYTES: usize = 4096;
/// Lets the last status of a stream reach the agent before the connection closes.
const CLOSE_DELAY: Duration = Duration::from_millis(500);

pub(super) async fn serve(
    leader: Arc<Leader>,
    invitations: Arc<Invitations>,
    tcp: TcpStream,
    permit: ConnectionPermit,
) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let (tcp, activity) = Activity::track(tcp);
    let handshake = TlsAcceptor::from(leader.authority.tls.clone()).accept(tcp);
    let tls = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let (_, session) = tls.get_ref();
    let certificate = session.peer_certificates().and_then(|chain| ClientCertificate::parse(chain.first()?));
    // TLS checks a certificate only during the handshake, so its expiry is enforced here.
    let lifetime = certificate.as_ref().map_or(LIFETIME_WITHOUT_STREAM, |certificate| {
        certificate.expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    });
    let max_message_bytes =
        if certificate.is_some() { MAX_MESSAGE_BYTES } else { MAX_ANONYMOUS_MESSAGE_BYTES };

    let stream_opened = Arc::new(Notify::new());
    let close_connection = Arc::new(Notify::new());
    let caller = Caller {
        leader,
        invitations,
        channel_binding: ChannelBinding::of(session)?,
        activity,
        certificate,
        call_count: AtomicU8::new(0),
        stream_opened: stream_opened.clone(),
        close_connection: close_connection.clone(),
    };
    let service = FleetServiceServer::new(caller).max_decoding_message_size(max_message_bytes);
    let service = ServiceExt::<http::Request<Incoming>>::map_response(service, frames::fill_body);
    let serving = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(2)
        .serve_connection(TokioIo::new(tls), TowerToHyperService::new(service));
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

    type LinkStream = frames::OutboundMessages;

    async fn link(
        &self,
        request: Request<Streaming<wire::LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let open = async {
            self.admit_call()?;
            stream::open(self, request.into_inner()).await
        };
        let messages = open.await.inspect_err(|_| self.close_connection.notify_one())?;
        self.stream_opened.notify_one();
        Ok(frames::respond_with(messages))
    }
}
