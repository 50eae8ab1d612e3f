//! Keeps the fleet's keys in their Secret: makes them, rotates them on request, and follows an external CA.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flotilla_crds::hub::{NAME, Profile, ROTATE_ANNOTATION};
use flotilla_daemon::{
    api,
    log::describe,
    retry::Retry,
    watch::{Change, Only, follow},
};
use flotilla_proto::FormatVersion;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use tokio::sync::Notify;
use tracing::{info, warn};

use super::{
    Authority,
    keys::{Ca, Keys},
};
use crate::run::Hub;

pub struct Keeper<'a> {
    hub: &'a Hub,
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    /// The keys in use.
    current: Option<Keys>,
}

/// An error that waiting will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);

impl<'a> Keeper<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        let (client, namespace) = (&hub.client, &hub.options.namespace);
        let (secrets, config_maps) =
            (Api::namespaced(client.clone(), namespace), Api::namespaced(client.clone(), namespace));
        Self { hub, secrets, config_maps, current: None }
    }

    /// The authority to start a term with.
    pub async fn establish(&mut self) -> Result<Authority> {
        self.review_until_done().await?.context("the fleet's keys were in use already")
    }

    /// Once a term has its keys, no error ends it: the hub carries on with those.
    async fn review_until_done(&mut self) -> Result<Option<Authority>> {
        let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            match self.review().await {
                Err(error) if self.current.is_some() || !error.is::<Unusable>() => {
                    warn!(error = describe(&error), "cannot settle the fleet's keys; trying again");
                }
                outcome => return outcome,
            }
            retry.pause().await;
        }
    }

    /// Waits until the CA has changed.
    pub async fn next(&mut self) -> Authority {
        let (changed, secrets) = (Notify::new(), self.secrets.clone());
        let names = [Some(NAME.to_owned()), self.hub.options.ca_secret.clone()];
        let notify = |change: Change<()>| {
            if !matches!(change, Change::Broken) {
                changed.notify_one();
            }
        };
        let watches = join_all(
            names
                .into_iter()
                .flatten()
                .map(|name| follow("the CA", secrets.clone(), Only::Named(name), drop, notify)),
        );
        let reviews = async {
            loop {
                changed.notified().await;
                if let Ok(Some(authority)) = self.review_until_done().await {
                    return authority;
                }
            }
        };
        tokio::select! {
            authority = reviews => authority,
            _ = watches => std::future::pending().await,
        }
    }

    /// Brings the Secret and the profile up to date. Gives the authority, if the keys are not those in use.
    async fn review(&mut self) -> Result<Option<Authority>> {
        let stored = api::call(self.secrets.get_opt(NAME)).await.context("cannot read the hub's Secret")?;
        let before =
            stored.as_ref().map(Keys::from_secret).transpose().map_err(|error| self.unusable(&error))?;
        // Agents have moved on from a CA that a restore may have brought back.
        let is_outdated =
            |stored: &Keys| self.current.as_ref().is_some_and(|current| current.came_after(stored));
        let keys = match before.clone().filter(|stored| !is_outdated(stored)).or(self.current.clone()) {
            Some(keys) => self.rotate_if_due(keys, stored.as_ref()).await?,
            None => self.found_fleet().await?,
        };
        let authority = Authority::open(&keys).map_err(|error| self.unusable(&error))?;

        if before.as_ref() != Some(&keys) {
            let (exists, mut secret, params) =
                (stored.is_some(), stored.unwrap_or_default(), PostParams::default());
            keys.write_to(&mut secret);
            secret.annotations_mut().remove(ROTATE_ANNOTATION);
            let write = async {
                if exists {
                    self.secrets.replace(NAME, &params, &secret).await
                } else {
                    self.secrets.create(&params, &secret).await
                }
            };
            api::call(write).await.context("cannot write the hub's Secret")?;
            info!(fleet = %keys.fleet, pin = %authority.pin, "stored the fleet's keys");
        }
        if self.current.as_ref() == Some(&keys) {
            return Ok(None);
        }
        self.publish(&keys).await.context("cannot publish the hub's profile")?;
        self.current = Some(keys);
        Ok(Some(authority))
    }

    fn unusable(&self, error: &anyhow::Error) -> Unusable {
        Unusable(format!(
            "cannot use the Secret {}/{NAME} ({error:#}); run `flotilla restore --keys-only`",
            self.hub.options.namespace
        ))
    }

    /// New keys would lock every agent out, so they are made only where no fleet has been.
    async fn found_fleet(&self) -> Result<Keys> {
        if api::call(self.config_maps.get_opt(NAME)).await.context("cannot read the hub's profile")?.is_some()
        {
            let namespace = &self.hub.options.namespace;
            return Err(anyhow!(Unusable(format!(
                "the Secret {namespace}/{NAME} with the fleet's keys is missing; run `flotilla restore --keys-only`, or delete the ConfigMap \
                 {namespace}/{NAME} to start a new fleet"
            ))));
        }
        Ok(Keys::new(self.external_ca().await?.map_or_else(Ca::generate, Ok)?))
    }

    async fn rotate_if_due(&self, keys: Keys, stored: Option<&Secret>) -> Result<Keys> {
        let adopt =
            |ca: Ca| keys.rotated_to(ca).and_then(|rotated| Authority::open(&rotated).map(|_| rotated));
        match self.external_ca().await.and_then(|ca| ca.map(adopt).transpose()) {
            Ok(Some(adopted)) => return Ok(adopted),
            Ok(None) => {}
            Err(error) if error.is::<kube::Error>() => return Err(error),
            Err(error) => {
                warn!(error = describe(&error), "keeping the CA that is in use");
                return Ok(keys);
            }
        }
        let asked = stored.and_then(|secret| secret.annotations().get(ROTATE_ANNOTATION));
        if asked == Some(&keys.ca.pin()?.to_string()) { keys.rotated_to(Ca::generate()?) } else { Ok(keys) }
    }

    async fn external_ca(&self) -> Result<Option<Ca>> {
        let Some(name) = &self.hub.options.ca_secret else { return Ok(None) };
        let read = async {
            Ca::from_tls_secret(&api::call(self.secrets.get_opt(name)).await?.context("it does not exist")?)
        };
        read.await.map(Some).with_context(|| format!("cannot use the CA in the Secret {name}"))
    }

    async fn publish(&self, keys: &Keys) -> Result<()> {
        let profile = Profile {
            format: FormatVersion,
            fleet: keys.fleet,
            pin: keys.ca.pin()?,
            advertise: self.hub.advertise.clone(),
            hub_version: env!("CARGO_PKG_VERSION").into(),
            ca_expires: keys.ca.expires()?,
            ca_secret: self.hub.options.ca_secret.clone(),
            delivers_secrets: Some(self.hub.options.deliver_secrets),
        };
        let (params, patch) = (PatchParams::apply(NAME).force(), Patch::Apply(profile.to_config_map()));
        Ok(api::call(self.config_maps.patch(NAME, &params, &patch)).await.map(drop)?)
    }
}
