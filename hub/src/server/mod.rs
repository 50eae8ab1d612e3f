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

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::debug;

use self::{caller::Services, connection_limiter::ConnectionLimiter, invitations::Invitations};
use crate::{access::Access, leader::Leader, listener::Listeners};

/// Serves agents for ever. Dropping the future closes every connection.
pub async fn serve(leader: &Arc<Leader>, listeners: &Listeners) {
    let services = Services {
        leader: leader.clone(),
        invitations: Arc::new(Invitations::new(&leader.hub)),
        access: Arc::new(Access::new(leader)),
    };
    let accept_connections = async {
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
