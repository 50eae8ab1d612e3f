//! A session with the hub, through which the user looks inside an app's clusters.
//!
//! `request` creates the object that the hub's RBAC judges, `route` connects to the hub, and this file redeems the one
//! over the other. `relay` then carries each query to a cluster.

mod error;
mod relay;
mod request;
mod route;

use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use flotilla_proto::grpc::{
    AccessConnection,
    wire::{OpenRequest, OpenResponse, SessionCluster},
};
pub use relay::{RelayInput, Relays, describe_status, is_connection_lost};
pub use request::{ExecTarget, SessionRequest};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, Streaming};

use self::error::OpenError;
use super::ApiClient;

/// How long to keep trying a hub that is starting or changing its leader.
const OPEN_PATIENCE: Duration = Duration::from_secs(10);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// An API server that has just started can refuse what it will allow a moment later.
const MAX_REFUSALS: u32 = 3;

/// Dropping it ends its relays.
pub struct Session {
    connection: AccessConnection,
    updates: Streaming<OpenResponse>,
    /// The app's clusters that the request selects, worst first.
    pub clusters: Vec<SessionCluster>,
}

impl ApiClient {
    pub async fn open_session(&self, request: &SessionRequest) -> Result<Session> {
        let deadline = Instant::now() + OPEN_PATIENCE;
        let mut backoff = ReconnectDelay::default();
        // The two run side by side to save round trips. A refused request ends the attempt at once, and its error
        // is the one to show if both fail.
        let first_steps =
            tokio::try_join!(self.create_request(request), async { Ok(self.connect_to_hub().await) });
        let (ticket, mut connection) = match first_steps {
            Ok(both) => both,
            Err(OpenError::Unavailable(error) | OpenError::Busy(error) | OpenError::Refused(error)) => {
                return Err(error);
            }
        };
        loop {
            match async { redeem(connection?, ticket.clone()).await }.await {
                Ok(session) => return Ok(session),
                Err(OpenError::Busy(error) | OpenError::Refused(error)) => return Err(error),
                Err(OpenError::Unavailable(_)) if Instant::now() < deadline => backoff.wait().await,
                Err(OpenError::Unavailable(_)) if self.has_no_leader().await => {
                    return Err(anyhow!(
                        "no hub holds the Lease, so no cluster can be reached; check that flotilla-hub is running"
                    ));
                }
                Err(OpenError::Unavailable(error)) => return Err(error),
            }
            connection = self.connect_to_hub().await;
        }
    }

    /// Replaces a lost session. It waits for as long as the hub is away, and fails only if it is refused.
    pub async fn reopen_session(&self, request: &SessionRequest) -> Result<Session> {
        let mut backoff = ReconnectDelay::default();
        let mut refusals = 0;
        loop {
            backoff.wait().await;
            // Connecting comes first, so that requests do not pile up while no hub is there to delete them.
            let attempt = async {
                let connection = self.connect_to_hub().await?;
                redeem(connection, self.create_request(request).await?).await
            };
            match attempt.await {
                Ok(session) => return Ok(session),
                Err(OpenError::Unavailable(_) | OpenError::Busy(_)) => refusals = 0,
                Err(OpenError::Refused(error)) if refusals + 1 == MAX_REFUSALS => return Err(error),
                Err(OpenError::Refused(_)) => refusals += 1,
            }
        }
    }

    /// Works like [`Self::call`], and also tells whether to try again. `advice` may explain an HTTP status.
    async fn session_call<T>(
        &self,
        action: &str,
        call: impl Future<Output = kube::Result<T>>,
        advice: impl FnOnce(&kube::core::Status) -> Option<String>,
    ) -> Result<T, OpenError> {
        let error = match timeout(STEP_TIMEOUT, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error,
            Err(_) => {
                return Err(OpenError::Unavailable(anyhow!(
                    "cannot {action}: {} did not answer",
                    self.server
                )));
            }
        };
        let plain = super::errors::failed_call(&self.server, action, &error);
        Err(match &error {
            kube::Error::Api(status) if status.code < 500 && status.code != 429 => {
                OpenError::Refused(advice(status).map_or(plain, Error::msg))
            }
            _ => OpenError::Unavailable(plain),
        })
    }
}

async fn redeem(mut connection: AccessConnection, ticket: OpenRequest) -> Result<Session, OpenError> {
    let open = async {
        let mut updates = connection.client.open(ticket).await?.into_inner();
        let first = updates.message().await?.ok_or_else(session_ended)?;
        Ok((updates, first.clusters))
    };
    let answer = timeout(STEP_TIMEOUT, open).await;
    match answer.unwrap_or_else(|_| Err(Status::unavailable("the hub did not answer; try again"))) {
        Ok((updates, clusters)) => Ok(Session { connection, updates, clusters }),
        Err(status) if status.code() == Code::ResourceExhausted => {
            Err(OpenError::Busy(anyhow!(describe_status(&status))))
        }
        Err(status) if status.code() == Code::Unavailable || is_connection_lost(&status) => {
            Err(OpenError::Unavailable(anyhow!(describe_status(&status))))
        }
        Err(status) => Err(OpenError::Refused(anyhow!(describe_status(&status)))),
    }
}

fn session_ended() -> Status {
    Status::unavailable("the hub ended the session")
}

impl Session {
    pub fn relays(&self) -> Relays {
        Relays(self.connection.client.clone())
    }

    /// Waits until `clusters` changes. An error means that the session is over. It is safe to cancel.
    pub async fn changed(&mut self) -> Result<(), Status> {
        self.clusters = self.updates.message().await?.ok_or_else(session_ended)?.clusters;
        Ok(())
    }
}

/// Returns the warning for a session that has ended and can be replaced, or an error if its app is gone.
pub fn explain_loss(status: &Status) -> Result<String> {
    let cause = describe_status(status);
    ensure!(status.code() != Code::NotFound, cause);
    let detail = if is_connection_lost(status) { String::new() } else { format!(" ({cause})") };
    Ok(format!("warning: lost the hub{detail}; trying again"))
}

/// Delays that double up to a limit. They have jitter, so that the clients of a failed hub do not return together.
pub struct ReconnectDelay(Duration);

impl Default for ReconnectDelay {
    fn default() -> Self {
        Self(FIRST_RETRY_DELAY)
    }
}

impl ReconnectDelay {
    pub async fn wait(&mut self) {
        sleep(self.0.mul_f64(rand::random_range(0.5..1.0))).await;
        self.0 = MAX_RETRY_DELAY.min(self.0 * 2);
    }
}
