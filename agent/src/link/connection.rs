//! Keeps a stream to the hub open for ever, and gets a new TLS certificate whenever one is due.

use std::{sync::Arc, time::Duration};

use flotilla_daemon::log::describe_error;
use flotilla_proto::{
    Digest,
    grpc::{Connection, Credential, PrivateKey, wire},
};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::{
    enrol::enrol,
    error::{LinkError, call_hub, reconnect_backoff},
    host::LinkHost,
    identity::{AgentIdentity, Membership},
    route::{self, HubRoute},
    stream::HubStream,
};

/// A stream that lasted this long was healthy, so the backoff starts again from its shortest delay.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);
/// How often an agent that stands by checks whether it may dial again.
const STANDBY_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Opens one stream after another, and never returns.
pub async fn stay_connected(host: Arc<dyn LinkHost>, identity: AgentIdentity, membership: Membership) {
    let mut link = HubLink { host: &host, identity, membership, certificate: None, ignored_token: None };
    let mut backoff = reconnect_backoff();
    let mut last_error = None;
    loop {
        while !host.may_connect() {
            sleep(STANDBY_POLL_INTERVAL).await;
        }
        let started = Instant::now();
        let outcome = link.run_stream().await;
        let was_connected = host.metrics().connected.set(0) == 1;
        if was_connected && (outcome.is_ok() || started.elapsed() > HEALTHY_AFTER) {
            backoff.reset();
        }
        if let Err(error) = outcome {
            if matches!(error, LinkError::Replaced(_)) {
                host.on_stream_replaced();
            }
            if was_connected || last_error.as_ref() != Some(&error) {
                warn!(%error, "no stream to the hub; the apps keep running and are still repaired");
            }
            last_error = Some(error);
            backoff.sleep().await;
        }
    }
}

/// A TLS certificate with its key. It is never stored, because the identity key can always get another.
#[derive(Clone)]
struct ClientCertificate {
    credential: Credential,
    renew_at: Instant,
}

struct HubLink<'a> {
    host: &'a Arc<dyn LinkHost>,
    identity: AgentIdentity,
    membership: Membership,
    certificate: Option<ClientCertificate>,
    /// The hash of a join token that has been refused, so that it is tried and logged only once.
    ignored_token: Option<Digest>,
}

impl HubLink<'_> {
    /// Runs one stream. `Ok` means that the agent ended it, to renew its certificate or to try a new address.
    async fn run_stream(&mut self) -> Result<(), LinkError> {
        self.rejoin_if_token_is_new().await;
        let certificate = match self.certificate.take() {
            Some(certificate) if Instant::now() < certificate.renew_at => certificate,
            _ => self.request_certificate().await?,
        };
        self.certificate = Some(certificate.clone());
        let connection = self.dial(Some(&certificate.credential)).await?;
        let uses_fallback = self.membership.fallback.as_ref() == Some(&connection.address);
        // If the hub refuses the certificate, that shows only on the first call. So get a new one after any failure.
        let stream = HubStream::open(self.host, connection, uses_fallback)
            .await
            .inspect_err(|_| self.certificate = None)?;

        let previous_hubs = self.membership.hubs.clone();
        self.store_hub_addresses_and_pin(&stream).await;
        if (uses_fallback || self.membership.fallback.is_some()) && self.membership.hubs != previous_hubs {
            // Try a new address now, while the hub can still be told that it does not work. Likewise, only a new
            // stream can tell the hub that the agent no longer depends on a former address.
            return Ok(());
        }
        let receiving = stream.receive_instructions(self.host, &self.membership, &certificate.credential);
        match timeout_at(certificate.renew_at, receiving).await {
            Ok(error) => Err(error),
            Err(_renewal_is_due) => Ok(()),
        }
    }

    async fn dial(&self, credential: Option<&Credential>) -> Result<Connection, LinkError> {
        HubRoute::from_membership(&self.membership).dial(self.host.options(), credential).await
    }

    /// Stores the addresses and the CA pin from the hub's Welcome. After a failure, the next stream tries again.
    async fn store_hub_addresses_and_pin(&mut self, stream: &HubStream) {
        let Some(next) = route::updated_membership(&self.membership, &stream.welcome, stream.address())
        else {
            return;
        };
        self.identity.membership = Some(next.clone());
        match self.identity.save().await {
            Ok(()) => {
                let hubs = next.hubs.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
                info!(hubs, pin = %next.pin, "the hub has a new address or CA");
                self.membership = next;
            }
            Err(error) => warn!(error = describe_error(&error), "cannot store the hub's new address or CA"),
        }
    }

    async fn request_certificate(&self) -> Result<ClientCertificate, LinkError> {
        let mut connection = self.dial(None).await?;
        let key = PrivateKey::generate().map_err(|error| LinkError::Transient(error.0))?;
        let request = wire::CertifyRequest {
            proof: Some(self.identity.prove(&connection.binding)),
            cluster: self.membership.cluster.to_string(),
            tls_key: key.public_bytes(),
            voucher: self.membership.voucher.iter().flat_map(|voucher| voucher.0).collect(),
        };
        let requested_at = Instant::now();
        let response = call_hub(connection.client.certify(request)).await?;
        // The hub chooses the lifetime. A tiny one would cause a loop of renewals, and a huge one overflow the clock.
        let lifetime = Duration::from_millis(response.lifetime_ms.clamp(1000, 1 << 40));
        self.host.metrics().certificates.inc();
        self.host.metrics().certificate_expiry.set((jiff::Timestamp::now() + lifetime).as_second());
        // The jitter keeps a fleet that connected at the same time from renewing at the same time.
        let renew_at = requested_at + lifetime.mul_f64(rand::random_range(0.5..0.75));
        Ok(ClientCertificate { credential: Credential { chain: response.chain, key }, renew_at })
    }

    /// Enrols again if the agent has been given a new token, which brings a removed cluster back. A token that does
    /// not work changes nothing.
    async fn rejoin_if_token_is_new(&mut self) {
        let options = self.host.options();
        let (token_hash, token) = match options.token() {
            Ok(Some(token)) => (token.secret.hash(), Ok(token)),
            Ok(None) => return,
            // The token is needed only once, so its file may well be gone.
            Err(error) if error.is::<std::io::Error>() => return,
            Err(error) => (Digest::of(error.to_string()), Err(error.to_string())),
        };
        if token_hash == self.membership.token || Some(token_hash) == self.ignored_token {
            return;
        }
        let outcome = match token {
            Ok(token) if token.fleet == self.membership.fleet => {
                enrol(options, &mut self.identity, &token).await
            }
            Ok(_) => Err(LinkError::Refused(
                "it is for another fleet; to leave this one, delete the Secret flotilla-agent and restart"
                    .into(),
            )),
            Err(parse_error) => Err(LinkError::Refused(parse_error)),
        };
        match outcome {
            Ok(membership) => {
                self.membership = membership;
                self.certificate = None;
            }
            Err(LinkError::Refused(message)) => {
                warn!(error = message, "ignoring the join token, since this agent has joined before");
                self.ignored_token = Some(token_hash);
            }
            Err(LinkError::Transient(_) | LinkError::Replaced(_)) => {}
        }
    }
}
