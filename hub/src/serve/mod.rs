//! Serves the agents: TLS connections, and the three calls of the protocol on them.

mod admit;
mod enrol;
mod frames;
mod invitations;
mod link;
mod lobby;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    time::Duration,
};

use flotilla_proto::grpc::{
    Activity, Binding, MAX_MESSAGE_BYTES,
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
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceExt;
use tracing::{debug, warn};

use self::{
    invitations::Invitations,
    lobby::{Lobby, Seat},
};
use crate::{authority::Bearer, leader::Leader};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection has this long to enrol, to get a certificate or to open a stream.
const STRANGER_LIFETIME: Duration = Duration::from_secs(30);
const MAX_ANONYMOUS_MESSAGE_BYTES: usize = 4096;
/// An agent makes one call on a connection.
const MAX_CALLS: u8 = 4;
/// Lets the last status of a stream reach the agent before the connection goes.
const LINGER: Duration = Duration::from_millis(500);

/// The other end of one connection.
struct Caller {
    leader: Arc<Leader>,
    binding: Binding,
    activity: Activity,
    bearer: Option<Bearer>,
    hang_up: Arc<Notify>,
    invitations: Arc<Invitations>,
    calls: AtomicU8,
    /// Signalled when a stream is open, which shows that the certificate is still a member's.
    linked: Arc<Notify>,
}

/// Serves for ever. Dropping the future closes every connection.
pub async fn serve(leader: &Arc<Leader>, listener: &TcpListener) {
    let invitations = Arc::new(Invitations::new(&leader.hub));
    let accept_all = async {
        let (mut connections, lobby) = (JoinSet::new(), Lobby::new(leader.hub.metrics.strangers.clone()));
        loop {
            let tcp = accept(listener).await;
            let seat = lobby.enter().await;
            while connections.try_join_next().is_some() {}
            let (evicted, serving) =
                (seat.evicted(), connection(leader.clone(), invitations.clone(), tcp, seat));
            connections.spawn(async {
                tokio::select! {
                    outcome = serving => outcome.unwrap_or_else(|error| debug!(%error, "a connection failed")),
                    () = evicted => {}
                }
            });
        }
    };
    tokio::join!(accept_all, invitations.keep_current());
}

/// What a standby does, so that agents move on to the leader at once.
pub async fn turn_away(listener: &TcpListener) -> Infallible {
    loop {
        drop(accept(listener).await);
    }
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => return tcp,
            Err(error) => warn!(%error, "cannot accept a connection"),
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn connection(
    leader: Arc<Leader>,
    invitations: Arc<Invitations>,
    tcp: TcpStream,
    seat: Seat,
) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let (tcp, activity) = Activity::track(tcp);
    let tls =
        timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(leader.authority.tls.clone()).accept(tcp)).await??;
    let session = tls.get_ref().1;
    let bearer = session.peer_certificates().and_then(|chain| Bearer::of(chain.first()?));
    // TLS looks at a certificate only once, so its end is enforced here.
    let lifetime = bearer.as_ref().map_or(STRANGER_LIFETIME, |bearer| {
        bearer.expires.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    });

    let [hang_up, linked] = [(); 2].map(|()| Arc::new(Notify::new()));
    let caller = Caller {
        leader,
        binding: Binding::of(session)?,
        activity,
        bearer,
        hang_up: hang_up.clone(),
        invitations,
        calls: AtomicU8::new(0),
        linked: linked.clone(),
    };
    let largest = if caller.bearer.is_some() { MAX_MESSAGE_BYTES } else { MAX_ANONYMOUS_MESSAGE_BYTES };
    let service = FleetServiceServer::new(caller).max_decoding_message_size(largest);
    let service = ServiceExt::<http::Request<Incoming>>::map_response(service, frames::fill_body);
    let serving = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(2)
        .serve_connection(TokioIo::new(tls), TowerToHyperService::new(service));
    let hung_up = async {
        hang_up.notified().await;
        sleep(LINGER).await;
    };
    let ran_out = async {
        let expiry = sleep(lifetime);
        if timeout(STRANGER_LIFETIME, linked.notified()).await.is_ok() {
            drop(seat);
            expiry.await;
        }
    };
    tokio::select! {
        outcome = serving => outcome?,
        () = ran_out => {}
        () = hung_up => {}
    }
    Ok(())
}

impl Caller {
    fn begin_call(&self) -> Result<(), Status> {
        if self
            .calls
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |calls| {
                (calls < MAX_CALLS).then_some(calls + 1)
            })
            .is_err()
        {
            self.hang_up.notify_one();
            return Err(Status::resource_exhausted("too many calls on one connection"));
        }
        // A cluster that is missing from a broken cache must not be told that it was removed.
        let whole = self.leader.world(|world| world.is_whole());
        whole.then_some(()).ok_or_else(|| Status::unavailable("the hub is still reading its API server"))
    }
}

#[tonic::async_trait]
impl FleetService for Caller {
    async fn enrol(
        &self,
        request: Request<wire::EnrolRequest>,
    ) -> Result<Response<wire::EnrolResponse>, Status> {
        self.begin_call()?;
        let outcome = enrol::enrol(self, request.into_inner()).await;
        self.leader.hub.metrics.count_enrolment(outcome.as_ref().err().map(Status::code));
        outcome.map(Response::new)
    }

    async fn certify(
        &self,
        request: Request<wire::CertifyRequest>,
    ) -> Result<Response<wire::CertifyResponse>, Status> {
        self.begin_call()?;
        enrol::certify(self, request.into_inner()).map(Response::new)
    }

    type LinkStream = frames::Messages;

    async fn link(
        &self,
        request: Request<Streaming<wire::LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let opened = async {
            self.begin_call()?;
            link::open(self, request.into_inner()).await
        };
        opened
            .await
            .inspect(|_| self.linked.notify_one())
            .map(frames::respond_with)
            .inspect_err(|_| self.hang_up.notify_one())
    }
}
