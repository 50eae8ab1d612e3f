//! The stored invitations behind join tokens, and the limit on the API calls that bad tokens can cause.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_crds::{Identity, hub::Invitation};
use flotilla_daemon::{
    api, lock,
    rate_limiter::RateLimiter,
    watch::{WatchEvent, WatchFilter, list_and_watch},
};
use flotilla_proto::{Digest, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use tracing::warn;

use crate::context::HubContext;

/// An invitation is kept this long after it expires, so that a late agent is told why it is refused.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(600);
/// A token counts as suspect for this long after it was refused, whatever the cache says.
const SUSPECT_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const SUSPECT_TOKEN_LIMIT: RateLimiter = RateLimiter::new(Duration::from_millis(500), 20);

/// Tokens are identified by their hash throughout.
pub(super) struct Invitations {
    secrets: Api<Secret>,
    /// Only decides which tokens are suspect. An enrolment always reads its invitation from the API server.
    cached: Mutex<BTreeMap<Digest, Invitation>>,
    recently_refused: Mutex<BTreeMap<Digest, Instant>>,
    suspect_token_limit: Mutex<RateLimiter>,
    enrolment_lock: tokio::sync::Mutex<()>,
}

impl Invitations {
    pub fn new(hub: &HubContext) -> Self {
        Self {
            secrets: Api::namespaced(hub.client.clone(), &hub.options.namespace),
            cached: Mutex::default(),
            recently_refused: Mutex::default(),
            suspect_token_limit: Mutex::new(SUSPECT_TOKEN_LIMIT),
            enrolment_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Waits until no other enrolment is running, so that two cannot both take the same name or a token's last use.
    ///
    /// Returns `None` if the token is suspect, and suspect tokens are over their rate limit.
    pub async fn lock_for_enrolment(
        &self,
        token_hash: Digest,
        applicant: &Identity,
    ) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        if self.is_suspect(token_hash, applicant) {
            lock(&self.suspect_token_limit).try_acquire(Instant::now()).ok()?;
        }
        Some(self.enrolment_lock.lock().await)
    }

    fn is_suspect(&self, token_hash: Digest, applicant: &Identity) -> bool {
        let is_usable = |invitation: &Invitation| {
            invitation.expires >= Timestamp::now() && invitation.is_usable_by(applicant.fingerprint())
        };
        let mut recently_refused = lock(&self.recently_refused);
        recently_refused.retain(|_, refused_at| refused_at.elapsed() < SUSPECT_AFTER_REFUSAL);
        recently_refused.contains_key(&token_hash)
            || !lock(&self.cached).get(&token_hash).is_some_and(is_usable)
    }

    pub fn record_refusal(&self, token_hash: Digest) {
        lock(&self.recently_refused).insert(token_hash, Instant::now());
    }

    /// Reads a token's invitation, and the Secret that holds it, from the API server.
    pub async fn read(&self, token_hash: Digest) -> kube::Result<Option<(Invitation, Secret)>> {
        let secret = api::call(self.secrets.get_opt(&Invitation::secret_name(token_hash))).await?;
        let found = secret.and_then(|secret| Some((Invitation::from_secret(&secret).ok()?, secret)));
        Ok(found.filter(|(invitation, _)| invitation.hash == token_hash))
    }

    /// Adds the applicant to those who have used the invitation, on the condition that its Secret is unchanged.
    pub async fn record_use(
        &self,
        invitation: &Invitation,
        mut secret: Secret,
        applicant: &Identity,
    ) -> kube::Result<()> {
        if !invitation.used_by.contains(&applicant.fingerprint()) {
            let mut invitation = invitation.clone();
            invitation.used_by.push(applicant.fingerprint());
            invitation.write_to(&mut secret);
            let name = Invitation::secret_name(invitation.hash);
            api::call(self.secrets.replace(&name, &PostParams::default(), &secret)).await?;
        }
        Ok(())
    }

    /// Keeps the cache current, and deletes the invitations that expired long ago. Never returns.
    pub async fn watch_and_clean_up(&self) {
        let filter = WatchFilter::Labelled(format!("{}={}", label::HOLDS, Invitation::HOLDS));
        let parse =
            |secret| Invitation::from_secret(&secret).ok().map(|invitation| (invitation.hash, invitation));
        let watch = list_and_watch("join tokens", self.secrets.clone(), filter, parse, |event| {
            let mut cached = lock(&self.cached);
            match event {
                WatchEvent::Listed(entries) => *cached = entries.into_iter().flatten().collect(),
                WatchEvent::Applied(entry) => cached.extend(entry),
                WatchEvent::Deleted(Some((token_hash, _))) => _ = cached.remove(&token_hash),
                WatchEvent::Deleted(None) | WatchEvent::Broken => {}
            }
        });
        tokio::join!(watch, self.keep_deleting_expired());
    }

    async fn keep_deleting_expired(&self) {
        loop {
            tokio::time::sleep(CLEANUP_INTERVAL).await;
            let cutoff = Timestamp::now() - KEPT_AFTER_EXPIRY;
            let names: Vec<_> = lock(&self.cached)
                .values()
                .filter(|invitation| invitation.expires < cutoff)
                .map(|invitation| Invitation::secret_name(invitation.hash))
                .collect();
            for name in names {
                let outcome = api::call(self.secrets.delete(&name, &DeleteParams::default())).await;
                if let Err(error) = api::ignore_not_found(outcome) {
                    warn!(name, error = api::error_message(&error), "cannot delete an expired join token");
                }
            }
        }
    }
}
