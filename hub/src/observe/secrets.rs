//! Caches the Secrets that are labelled for delivery.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_daemon::watch::WatchEvent;
use flotilla_planner::{DeliverableSecret, DeliverableSecrets, secrets_named_in};
use flotilla_proto::{AppId, tenancy};

use crate::state::{LeaderState, SpecVersion, WatchedKind};

pub struct ObservedSecret {
    pub namespace: String,
    pub name: String,
    pub secret: DeliverableSecret,
}

/// The Secrets that one spec names and that are not in the cache.
pub(super) struct UncachedSecrets {
    pub names: BTreeSet<String>,
    spec_version: SpecVersion,
}

impl LeaderState {
    pub fn observe_deliverable_secrets(&mut self, event: WatchEvent<ObservedSecret>) {
        match event {
            WatchEvent::Broken => self.mark_unsynced(WatchedKind::Secrets),
            WatchEvent::Listed(secrets) => {
                self.secrets.clear();
                for ObservedSecret { namespace, name, secret } in secrets {
                    self.secrets_in(&namespace).insert(name, secret);
                }
                self.mark_synced(WatchedKind::Secrets);
            }
            WatchEvent::Applied(ObservedSecret { namespace, name, secret }) => {
                self.secrets_in(&namespace).insert(name, secret);
                self.reconcile_apps_in(&namespace);
            }
            WatchEvent::Deleted(ObservedSecret { namespace, name, .. }) => {
                self.secrets_in(&namespace).remove(&name);
                self.secrets.retain(|_, secrets| !secrets.is_empty());
                self.reconcile_apps_in(&namespace);
            }
        }
    }

    fn secrets_in(&mut self, namespace: &str) -> &mut DeliverableSecrets {
        Arc::make_mut(self.secrets.entry(namespace.to_owned()).or_default())
    }

    /// Returns the Secrets to look for on the API server, if the app's spec is new and names any that are not cached.
    pub(super) fn uncached_secrets(&self, id: &AppId) -> Option<UncachedSecrets> {
        let entry = self.apps.get(id)?;
        let app = entry.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none())?;
        let is_decided = Some(app.status.as_ref().ok()?.observed_generation) == app.metadata.generation;
        let spec_version = SpecVersion::of(app);
        if is_decided || entry.secrets_checked_for.as_ref() == Some(&spec_version) {
            return None;
        }
        let mut names = secrets_named_in(app.spec.as_ref().ok()?);
        // A name with a cluster variable in it is not one to ask the API server for.
        names.retain(|name| tenancy::is_valid_name(name));
        if let Some(cached) = self.secrets.get(&*id.namespace) {
            names.retain(|name| !cached.contains_key(name));
        }
        (!names.is_empty()).then_some(UncachedSecrets { names, spec_version })
    }

    /// Records that the API server has none of these Secrets either, so that it is not asked again for this spec.
    pub(super) fn record_secrets_absent(&mut self, id: &AppId, uncached: UncachedSecrets) {
        if let Some(entry) = self.apps.get_mut(id) {
            entry.secrets_checked_for = Some(uncached.spec_version);
        }
    }
}
