//! The calls of `AccessService`, and how long they keep their connection open.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use flotilla_proto::grpc::{
    ACCESS_IDLE_TIMEOUT,
    wire::{self, access_service_server::AccessService},
};
use futures::StreamExt;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tonic::{Request, Response, Status, Streaming};

use super::{caller::Caller, join_rules::not_a_member};
use crate::{
    access::{AccessSession, Messages},
    authority::CertificateHolder,
    listener::HANDSHAKE_TIMEOUT,
};

/// How often a relay checks that its cluster is still an approved member.
const MEMBERSHIP_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Caller {
    /// Keeps the connection until `until` completes, or until the other side falls silent.
    ///
    /// A client sends no pings while it is receiving, so its silence counts only if `was_sent_to` has stayed false.
    fn keep_connection(&self, until: impl Future + Send + 'static, was_sent_to: Arc<AtomicBool>) {
        let (activity, close_connection) = (self.activity.clone(), self.close_connection.clone());
        self.stream_opened.notify_one();
        tokio::spawn(async move {
            let mut until = pin!(until);
            while activity.with_idle_timeout(ACCESS_IDLE_TIMEOUT, &mut until).await.is_none()
                && was_sent_to.swap(false, Ordering::Relaxed)
            {}
            close_connection.notify_one();
        });
    }
}

#[tonic::async_trait]
impl AccessService for Caller {
    type OpenStream = Messages<wire::OpenResponse>;
    type RelayStream = Messages<wire::RelayResponse>;
    type ServeStream = Messages<wire::ServeResponse>;

    async fn open(&self, request: Request<wire::OpenRequest>) -> Result<Response<Self::OpenStream>, Status> {
        self.admit_call()?;
        let session =
            AccessSession::open(self.leader.clone(), self.access.clone(), request.into_inner()).await?;
        self.session
            .set(session.clone())
            .map_err(|_| Status::failed_precondition("a connection has one session"))?;

        let (end_on_drop, call_ended) = oneshot::channel::<()>();
        self.keep_connection(call_ended, Arc::default());
        Ok(Response::new(session.cluster_updates().inspect(move |_| _ = &end_on_drop).boxed()))
    }

    async fn relay(
        &self,
        request: Request<Streaming<wire::RelayRequest>>,
    ) -> Result<Response<Self::RelayStream>, Status> {
        let Some(session) = self.session.get() else {
            return Err(Status::unauthenticated("a relay needs a session; call Open first"));
        };
        session.relay(request.into_inner()).await.map(Response::new)
    }

    async fn serve(
        &self,
        request: Request<Streaming<wire::ServeRequest>>,
    ) -> Result<Response<Self::ServeStream>, Status> {
        self.admit_call()?;
        let Some(CertificateHolder { cluster, identity, .. }) = &self.certificate else {
            return Err(Status::unauthenticated("only an agent may serve a relay"));
        };
        let is_member = {
            let (leader, cluster, identity) = (self.leader.clone(), cluster.clone(), *identity);
            move || leader.with_state(|state| state.is_approved_as(&cluster, identity))
        };
        if !is_member() {
            return Err(Status::permission_denied(not_a_member(cluster)));
        }

        let mut output = request.into_inner();
        let first_message = timeout(HANDSHAKE_TIMEOUT, output.message()).await.unwrap_or(Ok(None))?;
        let waiting = first_message.and_then(|message| self.access.tickets.take(&message.ticket, cluster));
        let (messages, ended) =
            waiting.ok_or_else(|| Status::not_found("nobody is waiting for this ticket"))?.connect(output);
        let has_ended = async move {
            let is_removed = async {
                while is_member() {
                    sleep(MEMBERSHIP_POLL_INTERVAL).await;
                }
            };
            tokio::select! {
                _ = ended => {}
                () = is_removed => {}
            }
        };
        let was_sent_to = Arc::new(AtomicBool::new(false));
        self.keep_connection(has_ended, was_sent_to.clone());
        Ok(Response::new(messages.inspect(move |_| was_sent_to.store(true, Ordering::Relaxed)).boxed()))
    }
}
