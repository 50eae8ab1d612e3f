//! The Secrets that are on offer for delivery.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_crds::{Stored, WebApp};
use flotilla_daemon::watch::Change;
use flotilla_planner::{Deliverable, secrets_named_in};
use flotilla_proto::AppId;

use super::{Cache, World};

impl World {
    /// For a spec that no decision has covered yet: the app, and the Secrets that it names and the cache lacks.
    /// Secrets come by a watch of their own, so one that was made just before the app may still be on its way.
    pub(crate) fn unseen_secrets(&self, id: &AppId) -> Option<(Arc<Stored<WebApp>>, BTreeSet<String>)> {
        let entry = self.apps.get(id)?;
        let app = entry.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none())?;
        let (uid, generation) = (&app.metadata.uid, app.metadata.generation);
        let is_decided = Some(app.status.as_ref().ok()?.observed_generation) == generation;
        if is_decided
            || entry
                .secrets_checked
                .as_ref()
                .is_some_and(|checked| (&checked.0, checked.1) == (uid, generation))
        {
            return None;
        }
        let mut names = secrets_named_in(app.spec.as_ref().ok()?);
        names.retain(|name| self.secrets.get(&*id.namespace).is_none_or(|seen| !seen.contains_key(name)));
        (!names.is_empty()).then(|| (app.clone(), names))
    }

    /// A live read has shown that none of those is on offer.
    pub(crate) fn note_secrets_checked(&mut self, id: &AppId, app: &Stored<WebApp>) {
        if let Some(entry) = self.apps.get_mut(id) {
            entry.secrets_checked = Some((app.metadata.uid.clone(), app.metadata.generation));
        }
    }

    /// Each comes with its namespace and name.
    pub fn observe_secrets(&mut self, change: Change<(String, String, Deliverable)>) {
        let namespace = match change {
            Change::Broken => return self.distrust(Cache::Secrets),
            Change::Listed(secrets) => {
                self.secrets.clear();
                for (namespace, name, secret) in secrets {
                    self.secrets.entry(namespace).or_default().insert(name, secret);
                }
                return self.mend(Cache::Secrets);
            }
            Change::Applied((namespace, name, secret)) => {
                self.secrets.entry(namespace.clone()).or_default().insert(name, secret);
                namespace
            }
            Change::Deleted((namespace, name, _)) => {
                self.secrets.entry(namespace.clone()).or_default().remove(&name);
                self.secrets.retain(|_, secrets| !secrets.is_empty());
                namespace
            }
        };
        self.wake_namespace(&namespace);
    }
}
