//! The gRPC server that agents connect to. It has three calls: `Enrol`, `Certify`, and `Link`, which opens the stream.
//! The same port serves `AccessService`, to users and to the agents that answer them.

mod access_calls;
mod caller;
mod connection;
mod connection_limiter;
mod enrol;
mod invitations;
mod join_rules;
mod stream;

use std::{sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::debug;

use self::{caller::Services, connection_limiter::ConnectionLimiter, invitations::Invitations};
use crate::{access::Access, leader::Leader, listener::Listeners};

/// A new leader leaves agents in the kernel's backlog for this long. One that is refused because the caches are not synced
/// asks for a new certificate, which makes three handshakes in place of one.
const MAX_WAIT_FOR_CACHES: Duration = Duration::from_secs(5);
const SYNC_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Serves agents for ever. Dropping the future closes every connection.
pub async fn serve(leader: &Arc<Leader>, listeners: &Listeners) {
    let services = Services {
        leader: leader.clone(),
        invitations: Arc::new(Invitations::new(&leader.hub)),
        access: Arc::new(Access::new(leader)),
    };
    let accept_connections = async {
        let _ = timeout(MAX_WAIT_FOR_CACHES, until_synced(leader)).await;
        let limiter = ConnectionLimiter::new(leader.hub.metrics.connections_without_stream.clone());
        let mut connections = JoinSet::new();
        loop {
            let accepted = listeners.accept().await;
            let permit = limiter.acquire().await;
            // Forget the connections that have ended.
            while connections.try_join_next().is_some() {}
            let evicted = permit.evicted();
            let serving = connection::serve(services.clone(), accepted, permit);
            connections.spawn(async {
                tokio::select! {
                    outcome = serving => outcome.unwrap_or_else(|error| debug!(%error, "a connection failed")),
                    () = evicted => {}
                }
            });
        }
    };
    tokio::join!(
        accept_connections,
        services.invitations.watch_and_clean_up(),
        services.access.requests.watch_and_clean_up()
    );
}

async fn until_synced(leader: &Leader) {
    while !leader.with_state(|state| state.is_synced()) {
        sleep(SYNC_POLL_INTERVAL).await;
    }
}
