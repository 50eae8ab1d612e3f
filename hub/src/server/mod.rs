//! The gRPC server that agents connect to. It has three calls: `Enrol`, `Certify`, and `Link`, which opens the stream.

mod caller;
mod connection;
mod connection_limiter;
mod enrol;
mod invitations;
mod join_rules;
mod stream;

use std::sync::Arc;

use tokio::{net::TcpListener, task::JoinSet};
use tracing::debug;

use self::{connection_limiter::ConnectionLimiter, invitations::Invitations};
use crate::{leader::Leader, listener::accept};

/// Serves agents for ever. Dropping the future closes every connection.
pub async fn serve(leader: &Arc<Leader>, listener: &TcpListener) {
    let invitations = Arc::new(Invitations::new(&leader.hub));
    let accept_connections = async {
        let limiter = ConnectionLimiter::new(leader.hub.metrics.connections_without_stream.clone());
        let mut connections = JoinSet::new();
        loop {
            let tcp = accept(listener).await;
            let permit = limiter.acquire().await;
            // Forget the connections that have ended.
            while connections.try_join_next().is_some() {}
            let evicted = permit.evicted();
            let serving = connection::serve(leader.clone(), invitations.clone(), tcp, permit);
            connections.spawn(async {
                tokio::select! {
                    outcome = serving => outcome.unwrap_or_else(|error| debug!(%error, "a connection failed")),
                    () = evicted => {}
                }
            });
        }
    };
    tokio::join!(accept_connections, invitations.watch_and_clean_up());
}
