//! Caches WebApps, with their revisions and tombstones.
//!
//! An object reaches the cache both from its watch and as the answer to the hub's write, in either order. Comparing
//! resource versions keeps the older from replacing the newer.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_crds::{DeletionPolicy, Stored, WebApp};
use flotilla_daemon::{api::is_older_version, watch::WatchEvent};
use flotilla_planner::StoredRevision;
use flotilla_proto::AppId;
use kube::ResourceExt;

use crate::state::{AppEntry, CacheSlot, FollowUp, LeaderState, SpecVersion, StoredTombstone, WatchedKind};

fn id_of(app: &Stored<WebApp>) -> AppId {
    AppId::new(app.metadata.namespace.as_deref().unwrap_or_default(), &app.name_any())
}

fn version_of(app: &Stored<WebApp>) -> Option<&str> {
    app.metadata.resource_version.as_deref()
}

/// Remembers a deletion with `--cascade=orphan`, by giving every later version in the cache the policy Keep.
///
/// The only sign of such a deletion is the `orphan` finalizer, which the garbage collector may remove before any
/// reconcile has seen it.
fn carry_over_orphaning(cached: &Stored<WebApp>, app: &mut Arc<Stored<WebApp>>) {
    let was_carried_over = cached.metadata.deletion_timestamp.is_some()
        && cached.spec.as_ref().is_ok_and(|spec| spec.deletion_policy == Some(DeletionPolicy::Keep))
        && cached.metadata.generation == app.metadata.generation;
    if cached.metadata.uid == app.metadata.uid
        && (cached.is_orphaning() || was_carried_over)
        && let Ok(spec) = &mut Arc::make_mut(app).spec
    {
        spec.deletion_policy = Some(DeletionPolicy::Keep);
    }
}

impl LeaderState {
    pub fn observe_apps(&mut self, event: WatchEvent<Stored<WebApp>>) {
        match event {
            WatchEvent::Broken => self.mark_unsynced(WatchedKind::Apps),
            WatchEvent::Listed(apps) => self.replace_apps(apps),
            WatchEvent::Applied(app) => {
                let id = id_of(&app);
                let entry = self.apps.entry(id.clone()).or_default();
                let cached_version = entry.app.as_deref().and_then(version_of);
                if version_of(&app) == cached_version || is_older_version(version_of(&app), cached_version) {
                    return;
                }
                let mut app = Arc::new(app);
                if let Some(cached) = &entry.app {
                    carry_over_orphaning(cached, &mut app);
                }
                self.set_app(&id, Some(app));
                self.follow_ups.push(FollowUp::reconcile_app_now(id));
            }
            WatchEvent::Deleted(app) => {
                let id = id_of(&app);
                let entry = self.apps.entry(id.clone()).or_default();
                if !is_older_version(version_of(&app), entry.app.as_deref().and_then(version_of)) {
                    entry.committed_stamp = None;
                    self.set_app(&id, None);
                }
                self.follow_ups.push(FollowUp::reconcile_app_now(id));
            }
        }
    }

    fn replace_apps(&mut self, apps: Vec<Stored<WebApp>>) {
        self.dns.forget_claims();
        let mut previous_apps = BTreeMap::new();
        for (id, entry) in &mut self.apps {
            previous_apps.extend(entry.app.take().map(|app| (id.clone(), app)));
            // The cache identifies a spec by its generation, which may be another spec's after a restore.
            entry.reconcile_cache = CacheSlot::default();
        }
        for app in apps {
            let id = id_of(&app);
            // If its CRD is being deleted, its finalizer must be removed even if the other caches never sync.
            if app.metadata.deletion_timestamp.is_some() {
                self.follow_ups.push(FollowUp::reconcile_app_now(id.clone()));
            }
            // The list may be the first to show one of the hub's own writes.
            let previous = previous_apps
                .remove(&id)
                .filter(|previous| is_older_version(version_of(previous), version_of(&app)));
            self.dns.update_claims(&id, None, Some(&app));
            self.apps.entry(id.clone()).or_default().app = Some(Arc::new(app));
            if let Some(previous) = previous {
                self.announce_change(&id, &previous);
            }
        }
        self.follow_ups
            .extend(self.apps.iter_mut().filter_map(|(id, entry)| entry.end_urgency_after_rollout(id)));
        self.mark_synced(WatchedKind::Apps);
    }

    /// Caches a WebApp that a write or a live read has returned. It schedules no reconcile.
    pub fn refresh_app(&mut self, mut app: Arc<Stored<WebApp>>) {
        // If the watch has seen its deletion meanwhile, it is not brought back.
        let id = id_of(&app);
        let Some(cached) = self.apps.get(&id).and_then(|entry| entry.app.as_ref()) else { return };
        if !is_older_version(version_of(&app), version_of(cached)) {
            carry_over_orphaning(cached, &mut app);
            self.set_app(&id, Some(app));
        }
    }

    /// Replaces the cached WebApp, and schedules the other apps, policy statuses and notifications that this concerns.
    fn set_app(&mut self, id: &AppId, app: Option<Arc<Stored<WebApp>>>) {
        let entry = self.apps.entry(id.clone()).or_default();
        let (previous_usage, previous) = (entry.usage(), std::mem::replace(&mut entry.app, app));
        // Marking an object for deletion raises its generation too.
        let is_redefined =
            previous.as_deref().map(SpecVersion::of) != entry.app.as_deref().map(SpecVersion::of);
        self.follow_ups.extend(entry.end_urgency_after_rollout(id));
        let rivals = self.dns.update_claims(id, previous.as_deref(), entry.app.as_deref());
        self.follow_ups.extend(rivals.into_iter().map(FollowUp::reconcile_app_now));
        self.react_to_usage(id, previous_usage);
        self.reconcile_dependents(id, is_redefined);
        if is_redefined {
            self.schedule_policy_statuses();
        }
        if let Some(previous) = previous {
            self.announce_change(id, &previous);
        }
    }

    /// Records an event on ControllerRevisions. `None` stands for one that belongs to no app.
    pub fn observe_revisions(&mut self, event: WatchEvent<Option<(AppId, StoredRevision)>>) {
        let (id, name, revision) = match event {
            WatchEvent::Broken => return self.mark_unsynced(WatchedKind::Revisions),
            WatchEvent::Listed(revisions) => {
                self.apps.values_mut().for_each(|entry| entry.revisions = Arc::default());
                for (id, revision) in revisions.into_iter().flatten() {
                    self.set_revision(&id, &revision.name.clone(), Some(revision));
                }
                return self.mark_synced(WatchedKind::Revisions);
            }
            WatchEvent::Applied(Some((id, revision))) => (id, revision.name.clone(), Some(revision)),
            WatchEvent::Deleted(Some((id, revision))) => (id, revision.name, None),
            WatchEvent::Applied(None) | WatchEvent::Deleted(None) => return,
        };
        if self.set_revision(&id, &name, revision) {
            self.follow_ups.push(FollowUp::reconcile_app_now(id));
        }
    }

    /// Caches the revision of this name, or with `None` removes it. Returns whether that changed anything.
    pub fn set_revision(&mut self, id: &AppId, name: &str, revision: Option<StoredRevision>) -> bool {
        let Some(entry) = self.entry_to_store(id, &revision) else { return false };
        if entry.revisions.iter().find(|cached| cached.name == name) == revision.as_ref() {
            return false;
        }
        let revisions = Arc::make_mut(&mut entry.revisions);
        revisions.retain(|cached| cached.name != name);
        // Most apps have only one, and a vector would make room for four.
        revisions.reserve_exact(revision.iter().len());
        revisions.extend(revision);
        true
    }

    /// Records an event on tombstones. `None` stands for one that cannot be read.
    pub fn observe_tombstones(&mut self, event: WatchEvent<Option<StoredTombstone>>) {
        let (id, version, tombstone) = match event {
            WatchEvent::Broken => return self.mark_unsynced(WatchedKind::Tombstones),
            WatchEvent::Listed(tombstones) => {
                self.apps.values_mut().for_each(|entry| entry.tombstone = None);
                for stored in tombstones.into_iter().flatten() {
                    let entry = self.apps.entry(stored.tombstone.app.clone()).or_default();
                    entry.tombstone = Some(Arc::new(stored));
                }
                return self.mark_synced(WatchedKind::Tombstones);
            }
            WatchEvent::Applied(Some(stored)) => {
                (stored.tombstone.app.clone(), stored.version.clone(), Some(Arc::new(stored)))
            }
            WatchEvent::Deleted(Some(stored)) => (stored.tombstone.app, stored.version, None),
            WatchEvent::Applied(None) | WatchEvent::Deleted(None) => return,
        };
        let Some(entry) = self.entry_to_store(&id, &tombstone) else { return };
        let cached_version = entry.tombstone.as_ref().and_then(|cached| cached.version.as_deref());
        if !is_older_version(version.as_deref(), cached_version) {
            entry.tombstone = tombstone;
            self.follow_ups.push(FollowUp::reconcile_app_now(id));
        }
    }

    /// Removes a tombstone that the hub has deleted from the cache.
    pub fn forget_tombstone(&mut self, id: &AppId) {
        if let Some(entry) = self.apps.get_mut(id) {
            entry.tombstone = None;
        }
    }

    /// Returns the app's entry. A missing one is created only if there is an object to store in it.
    fn entry_to_store<T>(&mut self, id: &AppId, object: &Option<T>) -> Option<&mut AppEntry> {
        match object {
            Some(_) => Some(self.apps.entry(id.clone()).or_default()),
            None => self.apps.get_mut(id),
        }
    }
}
