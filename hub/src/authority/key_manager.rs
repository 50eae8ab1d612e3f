//! Keeps the fleet's keys in their Secret: creates them, rotates them on request, and follows an external CA.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flotilla_crds::hub::{NAME, Profile, ROTATE_ANNOTATION};
use flotilla_daemon::{
    api,
    backoff::Backoff,
    log::describe_error,
    watch::{WatchEvent, WatchFilter, list_and_watch},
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
    certificates::CertificateAuthority,
    keys::{CaKeyPair, FleetKeys},
};
use crate::context::HubContext;

pub struct KeyManager<'a> {
    hub: &'a HubContext,
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    /// The keys in use.
    current: Option<FleetKeys>,
}

/// An error that retrying cannot fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UnusableKeys(String);

impl<'a> KeyManager<'a> {
    pub fn new(hub: &'a HubContext) -> Self {
        let (client, namespace) = (&hub.client, &hub.options.namespace);
        let secrets = Api::namespaced(client.clone(), namespace);
        let config_maps = Api::namespaced(client.clone(), namespace);
        Self { hub, secrets, config_maps, current: None }
    }

    /// Loads or creates the keys at the start of a term.
    pub async fn initial_authority(&mut self) -> Result<CertificateAuthority> {
        self.sync_keys_with_retries().await?.context("the fleet's keys were in use already")
    }

    /// Fails only if the stored keys are unusable and none are in use yet. Otherwise the hub carries on with those it has.
    async fn sync_keys_with_retries(&mut self) -> Result<Option<CertificateAuthority>> {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            match self.sync_keys().await {
                Err(error) if self.current.is_some() || !error.is::<UnusableKeys>() => {
                    warn!(error = describe_error(&error), "cannot sync the fleet's keys; trying again");
                }
                outcome => return outcome,
            }
            backoff.sleep().await;
        }
    }

    /// Waits until the CA has changed.
    pub async fn wait_for_new_authority(&mut self) -> CertificateAuthority {
        let (changed, secrets) = (Notify::new(), self.secrets.clone());
        let names = [Some(NAME.to_owned()), self.hub.options.ca_secret.clone()];
        let notify = |event: WatchEvent<()>| {
            if !matches!(event, WatchEvent::Broken) {
                changed.notify_one();
            }
        };
        let watches =
            join_all(names.into_iter().flatten().map(|name| {
                list_and_watch("the CA", secrets.clone(), WatchFilter::Named(name), drop, notify)
            }));
        let new_authority = async {
            loop {
                changed.notified().await;
                if let Ok(Some(authority)) = self.sync_keys_with_retries().await {
                    return authority;
                }
            }
        };
        tokio::select! {
            authority = new_authority => authority,
            _ = watches => std::future::pending().await,
        }
    }

    /// Brings the Secret and the profile up to date. Returns a new authority if the keys differ from those in use.
    async fn sync_keys(&mut self) -> Result<Option<CertificateAuthority>> {
        let stored_secret =
            api::call(self.secrets.get_opt(NAME)).await.context("cannot read the hub's Secret")?;
        let stored_keys = stored_secret
            .as_ref()
            .map(FleetKeys::from_secret)
            .transpose()
            .map_err(|error| self.unusable(&error))?;
        // A restore may bring back a CA that agents no longer trust.
        let is_outdated =
            |keys: &FleetKeys| self.current.as_ref().is_some_and(|current| current.is_rotated_from(keys));
        let keys = match stored_keys.clone().filter(|keys| !is_outdated(keys)).or(self.current.clone()) {
            Some(keys) => self.rotate_if_requested(keys, stored_secret.as_ref()).await?,
            None => self.create_fleet_keys().await?,
        };
        let authority = CertificateAuthority::from_keys(&keys).map_err(|error| self.unusable(&error))?;

        if stored_keys.as_ref() != Some(&keys) {
            let exists = stored_secret.is_some();
            let mut secret = stored_secret.unwrap_or_default();
            let params = PostParams::default();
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
        self.publish_profile(&keys).await.context("cannot publish the hub's profile")?;
        self.current = Some(keys);
        Ok(Some(authority))
    }

    fn unusable(&self, error: &anyhow::Error) -> UnusableKeys {
        UnusableKeys(format!(
            "cannot use the Secret {}/{NAME} ({error:#}); run `flotilla restore --keys-only`",
            self.hub.options.namespace
        ))
    }

    /// Creates keys, unless the hub's profile shows that a fleet exists. New keys would lock its agents out.
    async fn create_fleet_keys(&self) -> Result<FleetKeys> {
        if api::call(self.config_maps.get_opt(NAME)).await.context("cannot read the hub's profile")?.is_some()
        {
            let namespace = &self.hub.options.namespace;
            return Err(anyhow!(UnusableKeys(format!(
                "the Secret {namespace}/{NAME} with the fleet's keys is missing; run `flotilla restore --keys-only`, or delete the ConfigMap \
                 {namespace}/{NAME} to start a new fleet"
            ))));
        }
        Ok(FleetKeys::new(self.external_ca().await?.map_or_else(CaKeyPair::generate, Ok)?))
    }

    /// Returns `keys` rotated to the external CA if there is one, or to a new CA if the Secret's annotation asks for that.
    async fn rotate_if_requested(
        &self,
        keys: FleetKeys,
        stored_secret: Option<&Secret>,
    ) -> Result<FleetKeys> {
        let adopt = |ca: CaKeyPair| {
            keys.rotated_to(ca).and_then(|rotated| CertificateAuthority::from_keys(&rotated).map(|_| rotated))
        };
        match self.external_ca().await.and_then(|ca| ca.map(adopt).transpose()) {
            Ok(Some(adopted)) => return Ok(adopted),
            Ok(None) => {}
            Err(error) if error.is::<kube::Error>() => return Err(error),
            Err(error) => {
                warn!(error = describe_error(&error), "keeping the CA that is in use");
                return Ok(keys);
            }
        }
        let pin_to_retire = stored_secret.and_then(|secret| secret.annotations().get(ROTATE_ANNOTATION));
        if pin_to_retire == Some(&keys.ca.pin()?.to_string()) {
            keys.rotated_to(CaKeyPair::generate()?)
        } else {
            Ok(keys)
        }
    }

    /// Reads the CA that `--ca-secret` names, if that is set.
    async fn external_ca(&self) -> Result<Option<CaKeyPair>> {
        let Some(name) = &self.hub.options.ca_secret else { return Ok(None) };
        let read = async {
            CaKeyPair::from_tls_secret(
                &api::call(self.secrets.get_opt(name)).await?.context("it does not exist")?,
            )
        };
        read.await.map(Some).with_context(|| format!("cannot use the CA in the Secret {name}"))
    }

    /// Writes the ConfigMap in which the CLI finds the hub's addresses and pin.
    async fn publish_profile(&self, keys: &FleetKeys) -> Result<()> {
        let profile = Profile {
            format: FormatVersion,
            fleet: keys.fleet,
            pin: keys.ca.pin()?,
            advertise: self.hub.advertise.clone(),
            hub_version: env!("CARGO_PKG_VERSION").into(),
            ca_expires: keys.ca.expires()?,
            ca_secret: self.hub.options.ca_secret.clone(),
            delivers_secrets: Some(self.hub.options.deliver_secrets),
            access: Some(self.hub.access_route),
            dns_domains: self.hub.dns_domains.to_vec(),
        };
        let params = PatchParams::apply(NAME).force();
        let patch = Patch::Apply(profile.to_config_map());
        Ok(api::call(self.config_maps.patch(NAME, &params, &patch)).await.map(drop)?)
    }
}
