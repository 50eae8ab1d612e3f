//! Takes a snapshot of all that the planner reads about one app, and plans from it.

use std::sync::Arc;

use flotilla_crds::{Stored, Usage, WebApp, blocks::StringMap};
use flotilla_planner::{
    AppCopies, AppPlan, DeliverableSecrets, Dependencies, DnsInput, FleetAvailability, FleetState, FleetView,
    KeptSecret, LiveRead, NeedsLiveRead, Policy, ReconcileCache, ReconcileInput, SLICE_PAUSE, StoredRevision,
    finalize_before_caches_sync, reconcile_in_slices,
};
use flotilla_proto::{AppId, Stamp};

use crate::state::{LeaderState, Now, StoredTombstone, status_bytes};

/// An owned form of `ReconcileInput`, which explains the fields.
#[must_use = "it holds the app's reconcile cache, which `accept_plan` gives back"]
pub struct AppSnapshot {
    id: AppId,
    app: Option<Arc<Stored<WebApp>>>,
    revisions: Arc<Vec<StoredRevision>>,
    tombstone: Option<Arc<StoredTombstone>>,
    secrets: Arc<DeliverableSecrets>,
    kept_secrets: Option<Arc<Vec<KeptSecret>>>,
    namespace_labels: Option<Arc<StringMap>>,
    policies: Arc<Vec<Arc<Policy>>>,
    usage_of_others: Option<Usage>,
    dependencies: Dependencies,
    dns: DnsInput,
    fleet: Arc<FleetState>,
    availability: FleetAvailability,
    has_failover_turn: bool,
    copies: Arc<AppCopies>,
    last_committed: Option<Stamp>,
    live_read: Option<LiveRead>,
    random: u64,
    now: Now,
    is_synced: bool,
    cache: ReconcileCache,
}

/// What the planner made of a snapshot, and the parts of the snapshot that the later steps need.
#[must_use = "it holds the app's reconcile cache, which `accept_plan` gives back"]
pub struct PlannerOutput {
    pub(super) id: AppId,
    pub(super) result: Result<PlanKind, NeedsLiveRead>,
    pub(super) app: Option<Arc<Stored<WebApp>>>,
    pub(super) tombstone_version: Option<String>,
    pub(super) snapshot_time: Now,
    pub(super) usage_of_others: Option<Usage>,
    pub(super) cache: ReconcileCache,
}

pub(super) enum PlanKind {
    /// `status_bytes` is the cost of the plan's status write. It is measured outside the lock because that is slow.
    Full { plan: AppPlan, status_bytes: usize },
    /// The caches are not synced, or more remains to be rendered. Such a plan says nothing about the app's clusters.
    Interim(AppPlan),
}

impl LeaderState {
    /// Takes a snapshot of an app. Returns `None` if there is nothing to plan.
    pub fn snapshot_app(
        &mut self,
        id: &AppId,
        live_read: Option<LiveRead>,
        random: u64,
        now: Now,
    ) -> Option<AppSnapshot> {
        let dependencies = self.watch_dependencies(id);
        let entry = self.apps.get_mut(id)?;
        // From here on, a change is not in the snapshot and must schedule another reconcile.
        (entry.is_reconcile_scheduled, entry.unplanned_progress, entry.awaited) = (false, None, None);
        let cache = entry.reconcile_cache.lend();
        Some(AppSnapshot { live_read, random, cache, ..self.read_app(id, dependencies, now)? })
    }

    /// Plans an app from nothing, if the hub holds that reports have given it no reason to. It changes no state.
    ///
    /// The simulation checks with this that the hub misses no decision by only counting routine progress.
    pub fn plan_skipped_app(&self, id: &AppId, now: Now) -> Option<AppPlan> {
        self.apps.get(id).filter(|entry| entry.is_decision_current())?;
        match self.read_app(id, self.dependencies_of(id), now)?.plan().result {
            Ok(PlanKind::Full { plan, .. }) => Some(plan),
            Ok(PlanKind::Interim(_)) | Err(NeedsLiveRead) => None,
        }
    }

    fn read_app(&self, id: &AppId, dependencies: Dependencies, now: Now) -> Option<AppSnapshot> {
        let entry = self.apps.get(id)?;
        Some(AppSnapshot {
            id: id.clone(),
            app: entry.app.clone(),
            revisions: entry.revisions.clone(),
            tombstone: entry.tombstone.clone(),
            secrets: self.secrets.get(&*id.namespace).cloned().unwrap_or_default(),
            kept_secrets: entry.kept_secrets.clone(),
            namespace_labels: self.namespace_labels.get(&*id.namespace).cloned(),
            policies: self.policies.clone(),
            usage_of_others: self.usage_of_others(id),
            dependencies,
            dns: self.dns.input_for(id, entry.app.as_deref()),
            fleet: self.fleet.clone(),
            availability: self.availability,
            has_failover_turn: entry.failover_turn.is_some_and(|turn| turn <= now.steady),
            copies: entry.copies.clone(),
            last_committed: entry.committed_stamp,
            live_read: None,
            random: 0,
            now,
            is_synced: self.is_synced(),
            cache: ReconcileCache::default(),
        })
    }
}

impl AppSnapshot {
    /// Runs the planner. This drops the snapshot, so that the state no longer has to copy a value to change it.
    pub fn plan(mut self) -> PlannerOutput {
        let result = if self.is_synced { self.plan_synced() } else { self.plan_unsynced() };
        PlannerOutput {
            id: self.id,
            result,
            app: self.app,
            tombstone_version: self.tombstone.and_then(|stored| stored.version.clone()),
            snapshot_time: self.now,
            usage_of_others: self.usage_of_others,
            cache: self.cache,
        }
    }

    fn plan_synced(&mut self) -> Result<PlanKind, NeedsLiveRead> {
        let input = ReconcileInput {
            id: &self.id,
            app: self.app.as_deref(),
            revisions: &self.revisions,
            tombstone: self.tombstone.as_ref().map(|stored| &stored.tombstone),
            secrets: &self.secrets,
            kept_secrets: self.kept_secrets.as_deref().map_or(&[], Vec::as_slice),
            namespace_labels: self.namespace_labels.as_deref(),
            policies: &self.policies,
            usage_of_others: self.usage_of_others,
            dependencies: Some(&self.dependencies),
            dns: &self.dns,
            fleet: &FleetView::new(&self.fleet, &self.copies),
            availability: &self.availability,
            has_failover_turn: self.has_failover_turn,
            last_committed: self.last_committed,
            live_read: self.live_read,
            random: self.random,
            now: self.now.wall,
        };
        Ok(match reconcile_in_slices(&input, &mut self.cache)? {
            Some(plan) => PlanKind::Full { status_bytes: plan.status().map_or(0, status_bytes), plan },
            // More remains to be rendered. Other apps get the planner thread first.
            None => PlanKind::Interim(AppPlan { requeue_after: Some(SLICE_PAUSE), ..AppPlan::default() }),
        })
    }

    fn plan_unsynced(&self) -> Result<PlanKind, NeedsLiveRead> {
        let plan = match &self.app {
            Some(app) => finalize_before_caches_sync(app, self.live_read)?,
            None => AppPlan::default(),
        };
        Ok(PlanKind::Interim(plan))
    }
}
