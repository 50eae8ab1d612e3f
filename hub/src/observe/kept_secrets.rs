//! Caches the values that the hub keeps for apps with `stageSecrets`.

use std::sync::Arc;

use flotilla_daemon::watch::WatchEvent;
use flotilla_planner::KeptSecret;
use flotilla_proto::AppId;
use k8s_openapi::api::core::v1::Secret;
use tracing::warn;

use crate::state::{FollowUp, LeaderState, WatchedKind};

/// Logs a warning and returns `None` if the Secret cannot be read. It may come from a later release, so it is left alone.
pub(super) fn read_kept_secret(secret: Secret) -> Option<KeptSecret> {
    let name = secret.metadata.name.clone();
    KeptSecret::from_secret(secret)
        .inspect_err(|error| warn!(name, error, "cannot read a kept Secret, so its value is not delivered"))
        .ok()
}

impl LeaderState {
    /// Records an event on kept Secrets. `None` stands for one that cannot be read.
    ///
    /// The content under a name never changes. So a late event can only be wrong about whether one exists, and the next
    /// event corrects that.
    pub fn observe_kept_secrets(&mut self, event: WatchEvent<Option<KeptSecret>>) {
        let id = match event {
            WatchEvent::Broken => return self.mark_unsynced(WatchedKind::KeptSecrets),
            WatchEvent::Listed(secrets) => {
                self.apps.values_mut().for_each(|entry| entry.kept_secrets = None);
                secrets.into_iter().flatten().for_each(|kept| self.add_kept_secret(kept));
                return self.mark_synced(WatchedKind::KeptSecrets);
            }
            WatchEvent::Applied(Some(kept)) => {
                let id = kept.app.clone();
                self.add_kept_secret(kept);
                id
            }
            WatchEvent::Deleted(Some(kept)) => {
                self.forget_kept_secret(&kept.app, &kept.object_name());
                kept.app
            }
            WatchEvent::Applied(None) | WatchEvent::Deleted(None) => return,
        };
        self.follow_ups.push(FollowUp::reconcile_app_now(id));
    }

    pub(crate) fn add_kept_secret(&mut self, kept: KeptSecret) {
        let cached = Arc::make_mut(
            self.apps.entry(kept.app.clone()).or_default().kept_secrets.get_or_insert_default(),
        );
        cached.retain(|other| (&other.source, other.value.hash) != (&kept.source, kept.value.hash));
        cached.push(kept);
    }

    pub(crate) fn forget_kept_secret(&mut self, id: &AppId, object_name: &str) {
        let Some(entry) = self.apps.get_mut(id) else { return };
        entry.kept_secrets.take_if(|cached| {
            Arc::make_mut(cached).retain(|kept| kept.object_name() != object_name);
            cached.is_empty()
        });
    }
}
