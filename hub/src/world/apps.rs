//! The world by app: its WebApp, revisions, tombstone and copies, and the planner's pass over them.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use flotilla_crds::{DeletionPolicy, Stored, WebApp};
use flotilla_daemon::{api::is_older, watch::Change};
use flotilla_planner::{
    Copies, Fleet, Input, Memo, NeedsLiveRead, Plan, StoredRevision, Tombstone, Urgency, Verified,
    plan_without_caches,
};
use flotilla_proto::{AppId, ClusterName, Stamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tracing::warn;

use super::{
    Cache, Now, Wake, World,
    budget::{Budget, Turn},
    census::Stopwatch,
};

#[derive(Default)]
pub(super) struct AppEntry {
    pub app: Option<Arc<Stored<WebApp>>>,
    revisions: Vec<StoredRevision>,
    tombstone: Option<StoredTombstone>,
    pub copies: Copies,
    committed: Option<Stamp>,
    memo: Memo,
    stopwatch: Stopwatch,
    /// From the last pass.
    pub concerns: BTreeSet<ClusterName>,
    pub is_seeking: bool,
    pub orphans: BTreeSet<ClusterName>,
    /// When it may fail over, once it has asked to.
    failover_turn: Option<Instant>,
    pub has_pass_booked: bool,
    pub write_turn: Option<Turn>,
    /// The UID and generation whose Secrets have been looked for with a live read.
    pub secrets_checked: Option<(Option<String>, Option<i64>)>,
}

impl AppEntry {
    /// For news from a stream. However much of it comes meanwhile, it costs one pass.
    pub fn book_pass(&mut self, id: &AppId, fleet: &Fleet, budget: &mut Budget, now: Now) -> Option<Wake> {
        // A cluster that does not concern the app is only glanced at.
        let clusters = self.concerns.len() + fleet.len() / 8;
        let is_first = !std::mem::replace(&mut self.has_pass_booked, true);
        is_first.then(|| Wake::App(id.clone(), budget.book_pass(clusters, now.steady)))
    }

    /// Takes out of a plan a write of status that must wait for its turn, and the Events that tell of it. Says
    /// whether the write holds a decision.
    fn keep_to(&mut self, budget: &mut Budget, plan: &mut Plan, now: Now) -> bool {
        let before = self.app.as_ref().and_then(|app| app.status.as_ref().ok());
        let Some((before, after)) = before.zip(plan.status()) else {
            self.write_turn = None;
            return false;
        };
        let urgency = if plan.writes.len() > 1 { Urgency::Decision } else { Urgency::of_app(before, after) };
        if let Some(wait) = budget.put_off(&mut self.write_turn, urgency, after, now.steady) {
            (plan.writes, plan.events) = Default::default();
            plan.again_after = Some(plan.again_after.map_or(wait, |alarm| alarm.min(wait)));
        }
        urgency == Urgency::Decision
    }
}

#[derive(Clone, PartialEq)]
pub struct StoredTombstone {
    pub version: Option<String>,
    pub tombstone: Tombstone,
}

impl StoredTombstone {
    pub fn read(stored: ConfigMap) -> Option<Self> {
        match Tombstone::from_config_map(&stored) {
            Ok(tombstone) => Some(Self { version: stored.metadata.resource_version, tombstone }),
            Err(error) => {
                warn!(name = stored.metadata.name, %error, "cannot read a tombstone, so its deletion waits");
                None
            }
        }
    }
}

/// A plan, and the versions that its writes are conditional on.
pub struct Pass {
    pub plan: Plan,
    /// Its status holds something that instructions rest on.
    pub is_deciding: bool,
    pub app: Option<Arc<Stored<WebApp>>>,
    pub tombstone_version: Option<String>,
}

fn id_of(app: &Stored<WebApp>) -> AppId {
    AppId::new(app.metadata.namespace.as_deref().unwrap_or_default(), &app.name_any())
}

/// The garbage collector takes its finalizer off within moments, perhaps before a pass has seen it. So in the
/// cache, a deletion with `--cascade=orphan` turns into the policy Keep for good.
fn carry_over_orphaning(cached: &Stored<WebApp>, app: &mut Arc<Stored<WebApp>>) {
    let was_kept = cached.metadata.deletion_timestamp.is_some()
        && cached.spec.as_ref().is_ok_and(|spec| spec.deletion_policy == Some(DeletionPolicy::Keep));
    if cached.metadata.uid == app.metadata.uid
        && (cached.is_orphaning() || (was_kept && cached.metadata.generation == app.metadata.generation))
        && let Ok(spec) = &mut Arc::make_mut(app).spec
    {
        spec.deletion_policy = Some(DeletionPolicy::Keep);
    }
}

fn version(app: &Stored<WebApp>) -> Option<&str> {
    app.metadata.resource_version.as_deref()
}

impl World {
    pub fn observe_apps(&mut self, change: Change<Stored<WebApp>>) {
        match change {
            Change::Broken => self.distrust(Cache::Apps),
            Change::Listed(apps) => {
                // A restore can give a generation another meaning.
                self.apps.values_mut().for_each(|entry| (entry.app, entry.memo) = Default::default());
                for app in apps {
                    self.wakes
                        .extend(app.metadata.deletion_timestamp.as_ref().map(|_| Wake::app(id_of(&app))));
                    let entry = self.apps.entry(id_of(&app)).or_default();
                    entry.app = Some(Arc::new(app));
                }
                self.mend(Cache::Apps);
            }
            Change::Applied(app) => {
                let id = id_of(&app);
                let cached = &mut self.apps.entry(id.clone()).or_default().app;
                // The hub's own writes come back here after their answers have been taken in.
                let known = cached.as_deref().and_then(version);
                if known != version(&app) && !is_older(version(&app), known) {
                    let mut app = Arc::new(app);
                    cached.iter().for_each(|cached| carry_over_orphaning(cached, &mut app));
                    *cached = Some(app);
                    self.wakes.push(Wake::app(id));
                }
            }
            Change::Deleted(app) => {
                let id = id_of(&app);
                let entry = self.apps.entry(id.clone()).or_default();
                if !is_older(version(&app), entry.app.as_deref().and_then(version)) {
                    (entry.app, entry.committed) = (None, None);
                }
                self.wakes.push(Wake::app(id));
            }
        }
    }

    /// Takes in a WebApp from a write's answer or a live read, without waking it.
    pub fn refresh_app(&mut self, mut app: Arc<Stored<WebApp>>) {
        // If the watch has seen it go in the meantime, it stays gone.
        let cached = self.apps.get_mut(&id_of(&app)).and_then(|entry| entry.app.as_mut());
        if let Some(cached) = cached.filter(|cached| !is_older(version(&app), version(cached))) {
            carry_over_orphaning(cached, &mut app);
            *cached = app;
        }
    }

    pub(crate) fn app(&self, id: &AppId) -> Option<Arc<Stored<WebApp>>> {
        self.apps.get(id)?.app.clone()
    }

    pub fn committed(&self, id: &AppId) -> Option<Stamp> {
        self.apps.get(id)?.committed
    }

    pub fn note_committed(&mut self, id: &AppId, stamp: Stamp) {
        self.apps.entry(id.clone()).or_default().committed = Some(stamp);
    }

    pub fn observe_revisions(&mut self, change: Change<Option<(AppId, StoredRevision)>>) {
        let (id, name, revision) = match change {
            Change::Broken => return self.distrust(Cache::Revisions),
            Change::Listed(revisions) => {
                self.apps.values_mut().for_each(|entry| entry.revisions.clear());
                for (id, revision) in revisions.into_iter().flatten() {
                    self.apps.entry(id).or_default().revisions.push(revision);
                }
                return self.mend(Cache::Revisions);
            }
            Change::Applied(Some((id, revision))) => (id, revision.name.clone(), Some(revision)),
            Change::Deleted(Some((id, revision))) => (id, revision.name, None),
            Change::Applied(None) | Change::Deleted(None) => return,
        };
        if self.set_revision(&id, &name, revision) {
            self.wakes.push(Wake::app(id));
        }
    }

    /// Says whether that changed anything.
    pub fn set_revision(&mut self, id: &AppId, name: &str, revision: Option<StoredRevision>) -> bool {
        let Some(entry) = self.entry_for(id, revision.is_some()) else { return false };
        let before = entry.revisions.extract_if(.., |stored| stored.name == name).next();
        let changed = before != revision;
        entry.revisions.extend(revision);
        changed
    }

    pub fn observe_tombstones(&mut self, change: Change<Option<StoredTombstone>>) {
        let (stored, exists) = match change {
            Change::Broken => return self.distrust(Cache::Tombstones),
            Change::Listed(tombstones) => {
                self.apps.values_mut().for_each(|entry| entry.tombstone = None);
                for stored in tombstones.into_iter().flatten() {
                    let entry = self.apps.entry(stored.tombstone.app.clone()).or_default();
                    entry.tombstone = Some(stored);
                }
                return self.mend(Cache::Tombstones);
            }
            Change::Applied(Some(stored)) => (stored, true),
            Change::Deleted(Some(stored)) => (stored, false),
            Change::Applied(None) | Change::Deleted(None) => return,
        };
        let id = stored.tombstone.app.clone();
        let Some(entry) = self.entry_for(&id, exists) else { return };
        if !is_older(stored.version.as_deref(), entry.tombstone.as_ref().and_then(|t| t.version.as_deref())) {
            entry.tombstone = exists.then_some(stored);
            self.wakes.push(Wake::app(id));
        }
    }

    pub fn forget_tombstone(&mut self, id: &AppId) {
        if let Some(entry) = self.apps.get_mut(id) {
            entry.tombstone = None;
        }
    }

    fn entry_for(&mut self, id: &AppId, make: bool) -> Option<&mut AppEntry> {
        if make { Some(self.apps.entry(id.clone()).or_default()) } else { self.apps.get_mut(id) }
    }

    /// `None` if there is nothing to plan.
    pub fn plan(
        &mut self,
        id: &AppId,
        verified: Option<Verified>,
        random: u64,
        now: Now,
    ) -> Result<Option<Pass>, NeedsLiveRead> {
        let whole = self.is_whole();
        let Some(entry) = self.apps.get_mut(id) else { return Ok(None) };
        entry.has_pass_booked = false;
        if !whole {
            let Some(app) = entry.app.clone() else { return Ok(None) };
            return Ok(Some(Pass {
                plan: plan_without_caches(&app, verified)?,
                app: Some(app),
                is_deciding: false,
                tombstone_version: None,
            }));
        }
        let plan = flotilla_planner::plan_in_slices(&Input {
            id,
            app: entry.app.as_deref(),
            revisions: &entry.revisions,
            tombstone: entry.tombstone.as_ref().map(|stored| &stored.tombstone),
            secrets: self.secrets.get(&*id.namespace).unwrap_or(&[].into()),
            namespace_labels: self.namespaces.get(&*id.namespace),
            fleet: &self.fleet,
            turnout: &self.turnout,
            has_failover_turn: entry.failover_turn.is_some_and(|turn| turn <= now.steady),
            copies: &entry.copies,
            committed: entry.committed,
            memo: &entry.memo,
            verified,
            random,
            now: now.wall,
        })?;
        let Some(mut plan) = plan else {
            // More is to be rendered, and the other apps, the streams and the Lease get their turn first.
            let plan = Plan { again_after: Some(flotilla_planner::SLICE_PAUSE), ..Plan::default() };
            return Ok(Some(Pass { plan, is_deciding: false, app: None, tombstone_version: None }));
        };
        if let Some((app, after)) = entry.app.as_ref().zip(plan.status()) {
            self.wakes.extend(entry.stopwatch.follow(id, app, after, now).into_iter().map(Wake::Reached));
        }
        let is_deciding = entry.keep_to(&mut self.budget, &mut plan, now);
        let tombstone_version = entry.tombstone.as_ref().and_then(|stored| stored.version.clone());
        let app = entry.app.clone();

        (entry.concerns, entry.is_seeking) = (std::mem::take(&mut plan.concerns), plan.is_seeking);
        entry.failover_turn = plan.wants_failover_turn.then(|| {
            entry.failover_turn.unwrap_or_else(|| {
                let turn = self.next_failover.map_or(now.steady, |next| next.max(now.steady));
                self.next_failover = Some(turn + self.failover_interval);
                turn
            })
        });
        let until_turn = entry.failover_turn.map(|turn| turn.saturating_duration_since(now.steady));
        plan.again_after = plan.again_after.into_iter().chain(until_turn).min();
        let before = std::mem::replace(&mut entry.orphans, plan.orphans.clone());
        if app.is_none() && entry.tombstone.is_none() && entry.revisions.is_empty() && entry.copies.is_empty()
        {
            self.apps.remove(id);
        }
        for cluster in before.symmetric_difference(&plan.orphans) {
            self.set_orphan(cluster, id, plan.orphans.contains(cluster));
        }
        Ok(Some(Pass { plan, is_deciding, app, tombstone_version }))
    }
}
