//! What the handlers of the gRPC calls know about the connection that a call came on.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU8, Ordering},
};

use flotilla_proto::grpc::{Activity, ChannelBinding};
use tokio::sync::Notify;
use tonic::Status;

use super::invitations::Invitations;
use crate::{
    access::{Access, AccessSession},
    authority::CertificateHolder,
    leader::Leader,
};

/// An agent makes only one call on a connection. The relays of a session are not counted.
const MAX_CALLS: u8 = 4;

/// What every connection of one term is served with.
#[derive(Clone)]
pub(super) struct Services {
    pub leader: Arc<Leader>,
    pub invitations: Arc<Invitations>,
    pub access: Arc<Access>,
}

pub(super) struct Caller {
    pub leader: Arc<Leader>,
    pub invitations: Arc<Invitations>,
    pub access: Arc<Access>,
    /// Set once a user has redeemed a request on this connection.
    pub session: OnceLock<Arc<AccessSession>>,
    pub channel_binding: ChannelBinding,
    pub activity: Activity,
    /// `None` if the caller presented no certificate.
    pub certificate: Option<CertificateHolder>,
    pub call_count: AtomicU8,
    /// Notified when a stream, a session or a relay has opened, which shows that the caller is no stranger.
    pub stream_opened: Arc<Notify>,
    /// Notify this to close the connection.
    pub close_connection: Arc<Notify>,
}

impl Caller {
    /// Counts a call as it arrives. Refuses it, and closes the connection, if there have been too many.
    pub fn count_call(&self) -> Result<(), Status> {
        let increment = |count| (count < MAX_CALLS).then_some(count + 1);
        if self.call_count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, increment).is_err() {
            self.close_connection.notify_one();
            return Err(Status::resource_exhausted("too many calls on one connection"));
        }
        Ok(())
    }

    /// Refuses a call that the hub cannot answer yet.
    pub fn admit_call(&self) -> Result<(), Status> {
        // A cluster that is missing from an unsynced cache must not be told that it was removed.
        if !self.leader.with_state(|state| state.is_synced()) {
            return Err(Status::unavailable("the hub is still reading its API server"));
        }
        Ok(())
    }
}
