//! The stored invitations, and the bound on how often a bad token makes the hub look for one.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_crds::{Identity, hub::Invitation};
use flotilla_daemon::{
    api, lock,
    pace::Pace,
    watch::{Change, Only, follow},
};
use flotilla_proto::{Digest, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use tracing::warn;

use crate::run::Hub;

/// An invitation is kept this long past its end, so that a late agent is told why it is refused.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Invitations {
    secrets: Api<Secret>,
    /// Only says which tokens are worth a live read.
    cached: Mutex<BTreeMap<Digest, Invitation>>,
    doubtful: Mutex<Pace>,
    /// The tokens that looked good, but were refused within the last second.
    refused: Mutex<BTreeMap<Digest, Instant>>,
    turn: tokio::sync::Mutex<()>,
}

impl Invitations {
    pub fn new(hub: &Hub) -> Self {
        Self {
            secrets: Api::namespaced(hub.client.clone(), &hub.options.namespace),
            cached: Mutex::default(),
            doubtful: Mutex::new(Pace::new(Duration::from_millis(500), 20)),
            refused: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Enrolments take turns, so that two cannot both find a name or a use free. A token that looks good always
    /// gets a turn, and all others share a few.
    pub async fn take_turn(
        &self,
        hash: Digest,
        applicant: &Identity,
    ) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let is_good = |invitation: &Invitation| {
            invitation.expires >= Timestamp::now() && invitation.has_use_for(applicant.fingerprint())
        };
        lock(&self.refused).retain(|_, at| at.elapsed() < Duration::from_secs(1));
        if lock(&self.refused).contains_key(&hash) || !lock(&self.cached).get(&hash).is_some_and(is_good) {
            lock(&self.doubtful).take_turn(Instant::now()).ok()?;
        }
        Some(self.turn.lock().await)
    }

    pub fn note_refused(&self, hash: Digest) {
        lock(&self.refused).insert(hash, Instant::now());
    }

    pub async fn read(&self, hash: Digest) -> kube::Result<Option<(Invitation, Secret)>> {
        let stored = api::call(self.secrets.get_opt(&Invitation::secret_name(hash))).await?;
        let found = stored.and_then(|secret| Some((Invitation::from_secret(&secret).ok()?, secret)));
        Ok(found.filter(|(invitation, _)| invitation.hash == hash))
    }

    pub async fn spend(
        &self,
        invitation: &Invitation,
        mut secret: Secret,
        applicant: &Identity,
    ) -> kube::Result<()> {
        if !invitation.used_by.contains(&applicant.fingerprint()) {
            let mut spent = invitation.clone();
            spent.used_by.push(applicant.fingerprint());
            spent.write_to(&mut secret);
            api::call(self.secrets.replace(
                &Invitation::secret_name(spent.hash),
                &PostParams::default(),
                &secret,
            ))
            .await?;
        }
        Ok(())
    }

    /// Follows the invitations, and deletes those that are long past their end.
    pub async fn keep_current(&self) {
        let only = Only::Labelled(format!("{}={}", label::HOLDS, Invitation::HOLDS));
        let read =
            |secret| Invitation::from_secret(&secret).ok().map(|invitation| (invitation.hash, invitation));
        let watch = follow("join tokens", self.secrets.clone(), only, read, |change| {
            let mut cached = lock(&self.cached);
            match change {
                Change::Listed(all) => *cached = all.into_iter().flatten().collect(),
                Change::Applied(entry) => cached.extend(entry),
                Change::Deleted(Some((hash, _))) => _ = cached.remove(&hash),
                Change::Deleted(None) | Change::Broken => {}
            }
        });
        tokio::join!(watch, self.sweep());
    }

    async fn sweep(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(600)).await;
            let long_ago = Timestamp::now() - KEPT_AFTER_EXPIRY;
            let stale: Vec<_> =
                lock(&self.cached).values().filter(|i| i.expires < long_ago).map(|i| i.hash).collect();
            for name in stale.into_iter().map(Invitation::secret_name) {
                if let Err(error) =
                    api::found(api::call(self.secrets.delete(&name, &DeleteParams::default())).await)
                {
                    warn!(name, error = api::cause(&error), "cannot clear away an expired join token");
                }
            }
        }
    }
}
