//! Keeps a stream to the hub open for ever, with a fresh certificate whenever one is due.

mod enrol;
mod host;
mod route;
mod stream;

use std::{fmt, sync::Arc, time::Duration};

pub use enrol::join;
use flotilla_daemon::{log::describe, retry::Retry};
use flotilla_proto::{
    Digest,
    grpc::{Connection, Credential, PrivateKey, wire},
    truncate_message,
};
pub use host::{Host, Line};
use route::Route;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};
use tracing::{info, warn};

use crate::identity::{Identity, Membership};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// A stream that lasted this long was healthy, so the next failure starts the pauses afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// How often an agent that stands by asks itself whether it may dial again.
const STANDBY_POLL: Duration = Duration::from_millis(250);

fn pauses() -> Retry {
    Retry::new(Duration::from_millis(250), Duration::from_secs(5))
}

#[derive(Debug, PartialEq, Eq)]
enum Failure {
    /// Trying again will not help until someone acts.
    Refused(String),
    Passing(String),
    /// Another agent of this cluster has taken the stream.
    Replaced(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(why) | Self::Passing(why) | Self::Replaced(why)) = self;
        f.write_str(why)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let why = truncate_message(status.message());
        match status.code() {
            Code::PermissionDenied => Self::Refused(why),
            Code::AlreadyExists => Self::Replaced(why),
            _ => Self::Passing(why),
        }
    }
}

pub async fn stay_linked(host: Arc<dyn Host>, identity: Identity, membership: Membership) {
    let mut link = Link { host: &host, identity, membership, certificate: None, dismissed_token: None };
    let (mut retry, mut last_failure) = (pauses(), None);
    loop {
        while !host.may_connect() {
            sleep(STANDBY_POLL).await;
        }
        let started = Instant::now();
        let outcome = link.once().await;
        let was_open = host.line().connected.set(0) == 1;
        if was_open && (outcome.is_ok() || started.elapsed() > HEALTHY_AFTER) {
            retry.reset();
        }
        if let Err(failure) = outcome {
            if matches!(failure, Failure::Replaced(_)) {
                host.stream_was_taken();
            }
            if was_open || last_failure.as_ref() != Some(&failure) {
                warn!(error = %failure, "no stream to the hub; the apps keep running and are still repaired");
            }
            last_failure = Some(failure);
            retry.pause().await;
        }
    }
}

struct Link<'a> {
    host: &'a Arc<dyn Host>,
    identity: Identity,
    membership: Membership,
    /// With the time to renew it. It is never stored: the identity key can always get another.
    certificate: Option<(Credential, Instant)>,
    /// A token that was found useless, and has been complained about.
    dismissed_token: Option<Digest>,
}

impl Link<'_> {
    /// One stream. `Ok` means that it ended on purpose: to renew the certificate, or to try a new address.
    async fn once(&mut self) -> Result<(), Failure> {
        self.rejoin_if_invited().await;
        let (credential, renew_at) =
            match self.certificate.take().filter(|(_, renew_at)| Instant::now() < *renew_at) {
                Some(certificate) => certificate,
                None => self.certify().await?,
            };
        self.certificate = Some((credential.clone(), renew_at));
        let connection = self.dial(Some(&credential)).await?;
        let by_former_address = self.membership.fallback.as_ref() == Some(&connection.address);
        // The hub's verdict on a certificate comes only with the first call.
        let open = stream::open(self.host, connection, by_former_address)
            .await
            .inspect_err(|_| self.certificate = None)?;
        let hubs = self.membership.hubs.clone();
        self.take_directions(&open).await;
        if (by_former_address || self.membership.fallback.is_some()) && self.membership.hubs != hubs {
            // A new address is tried now, while the hub can still be told that it does not work. And only a new
            // stream can tell the hub that this one is no longer a former address.
            return Ok(());
        }
        tokio::time::timeout_at(renew_at, open.follow(&**self.host)).await.map_or(Ok(()), Err)
    }

    async fn dial(&self, credential: Option<&Credential>) -> Result<Connection, Failure> {
        Route::of(&self.membership).dial(self.host.options(), credential).await
    }

    /// Stores where the hub now is, and which CA it now has. A failure is mended on the next stream.
    async fn take_directions(&mut self, open: &stream::Open) {
        let Some(directed) = route::directed(&self.membership, &open.welcome, open.address()) else { return };
        self.identity.membership = Some(directed.clone());
        match self.identity.save().await {
            Ok(()) => {
                info!(hubs = directed.hubs.iter().map(ToString::to_string).collect::<Vec<_>>().join(","), pin = %directed.pin, "the hub has a new address or CA");
                self.membership = directed;
            }
            Err(error) => warn!(error = describe(&error), "cannot store the hub's new address or CA"),
        }
    }

    async fn certify(&self) -> Result<(Credential, Instant), Failure> {
        let mut connection = self.dial(None).await?;
        let key = PrivateKey::generate().map_err(|error| Failure::Passing(error.0))?;
        let request = wire::CertifyRequest {
            proof: Some(self.identity.prove(&connection.binding)),
            cluster: self.membership.cluster.to_string(),
            tls_key: key.public_bytes(),
            voucher: self.membership.voucher.iter().flat_map(|voucher| voucher.0).collect(),
        };
        let asked = Instant::now();
        let issued = call(connection.client.certify(request)).await?;
        self.host.line().certificates.inc();
        let lifetime = Duration::from_millis(issued.lifetime_ms.clamp(1000, 1 << 40));
        self.host.line().certificate_expiry.set((jiff::Timestamp::now() + lifetime).as_second());
        // Spread, so that a fleet that connected at once does not renew at once.
        let used_for = lifetime.mul_f64(rand::random_range(0.5..0.75));
        Ok((Credential { chain: issued.chain, key }, asked + used_for))
    }
}

async fn call<T>(request: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Failure> {
    let answer = timeout(CALL_TIMEOUT, request)
        .await
        .map_err(|_| Failure::Passing("the hub did not answer".into()))?;
    Ok(answer?.into_inner())
}
