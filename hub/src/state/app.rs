//! What the leader keeps for one app name.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use flotilla_crds::{RolloutPhase, Stored, Usage, WebApp};
use flotilla_planner::{
    AppCopies, KeptSecret, Progress, RecentReports, ReconcileCache, StoredRevision, Tombstone,
};
use flotilla_proto::{AppId, ClusterName, Stamp};
use k8s_openapi::api::core::v1::ConfigMap;
use tracing::warn;

use super::{
    budget::{Budget, WriteTurn},
    change_timer::ChangeTimer,
    clock::Now,
    follow_up::FollowUp,
};

/// A reconcile spends about this many times as long on a cluster that the app watches as on any other.
const WATCHED_CLUSTER_COST: usize = 10;

/// An entry outlives its WebApp for as long as a revision, a tombstone, a kept Secret or a copy is left.
#[derive(Default)]
pub(crate) struct AppEntry {
    // From the API server.
    pub app: Option<Arc<Stored<WebApp>>>,
    pub revisions: Arc<Vec<StoredRevision>>,
    pub tombstone: Option<Arc<StoredTombstone>>,
    /// `None` if there are none, which is so for most apps.
    pub kept_secrets: Option<Arc<Vec<KeptSecret>>>,
    /// The last spec for which the API server was asked about Secrets that are missing from the cache.
    pub secrets_checked_for: Option<SpecVersion>,

    /// What the current streams have reported, and what has been sent on them.
    pub copies: Arc<AppCopies>,
    pub recent_reports: RecentReports,
    /// The routine progress that has been reported since the last snapshot, if any has.
    pub unplanned_progress: Option<Progress>,

    // From earlier reconciles. The first six are the fields of the same name in the last `AppPlan`.
    pub watched_clusters: BTreeSet<ClusterName>,
    pub watches_fleet: bool,
    pub watches_outages: bool,
    pub awaits_dependencies: bool,
    pub orphans: BTreeSet<ClusterName>,
    pub awaited: Option<Progress>,
    /// What the last write of the status that was planned costs in the budget.
    pub status_bytes: Option<usize>,
    /// What the last plan claimed of a quota.
    pub claimed_usage: Option<Box<Usage>>,
    pub committed_stamp: Option<Stamp>,
    pub reconcile_cache: CacheSlot,
    pub change_timer: ChangeTimer,

    // Its places in the rate limits.
    pub is_reconcile_scheduled: bool,
    /// A copy has failed during the rollout that is under way.
    is_urgent: bool,
    pub write_turn: Option<WriteTurn>,
    /// When the app may fail over, once it has asked to.
    pub failover_turn: Option<Instant>,
}

impl AppEntry {
    /// Schedules a reconcile within the budget, unless one is scheduled already.
    ///
    /// This is for changes that agents cause. However many more arrive before it starts, they cost that one reconcile.
    pub fn schedule_reconcile(
        &mut self,
        id: &AppId,
        fleet_size: usize,
        budget: &mut Budget,
        now: Now,
    ) -> Option<FollowUp> {
        if std::mem::replace(&mut self.is_reconcile_scheduled, true) {
            return None;
        }
        let cost = self.watched_clusters.len() + fleet_size / WATCHED_CLUSTER_COST;
        Some(FollowUp::ReconcileApp { id: id.clone(), delay: budget.reserve_reconcile(cost, now.steady) })
    }

    /// Puts the app first for the rest of its rollout, since a rollback may be due. Only its first failure skips the budget.
    pub fn record_failure(&mut self, id: &AppId, follow_ups: &mut Vec<FollowUp>) {
        if !self.is_urgent && self.is_rolling_out() {
            self.is_urgent = true;
            follow_ups.extend([
                FollowUp::SetUrgent { id: id.clone(), is_urgent: true },
                FollowUp::reconcile_app_now(id.clone()),
            ]);
        }
    }

    pub fn end_urgency_after_rollout(&mut self, id: &AppId) -> Option<FollowUp> {
        (self.is_urgent && !self.is_rolling_out()).then(|| {
            self.is_urgent = false;
            FollowUp::SetUrgent { id: id.clone(), is_urgent: false }
        })
    }

    fn is_rolling_out(&self) -> bool {
        let rollout = self.app.as_ref().and_then(|app| app.status.as_ref().ok()?.rollout.as_ref());
        rollout.is_some_and(|rollout| rollout.phase == RolloutPhase::Progressing)
    }

    /// Returns whether the reports since the last plan leave its decision and its instructions as they are.
    pub fn is_decision_current(&self) -> bool {
        let ready = self.unplanned_progress.unwrap_or_default().ready;
        !self.is_reconcile_scheduled && self.awaited.is_some_and(|awaited| ready < awaited.ready)
    }

    pub fn is_being_planned(&self) -> bool {
        matches!(self.reconcile_cache, CacheSlot::LentToPlanner)
    }

    /// What a plan that is being made will wait for is not known yet.
    pub fn may_await_dependencies(&self) -> bool {
        self.awaits_dependencies || self.is_being_planned()
    }

    /// Returns whether nothing is left of the app, so that the entry can be removed.
    pub fn is_empty(&self) -> bool {
        self.app.is_none()
            && self.tombstone.is_none()
            && self.kept_secrets.is_none()
            && self.revisions.is_empty()
            && self.copies.is_empty()
            && self.orphans.is_empty()
    }
}

/// Holds an app's `ReconcileCache`, which the planner needs to itself while it runs.
pub(crate) enum CacheSlot {
    Held(ReconcileCache),
    LentToPlanner,
}

impl Default for CacheSlot {
    fn default() -> Self {
        Self::Held(ReconcileCache::default())
    }
}

impl CacheSlot {
    pub fn lend(&mut self) -> ReconcileCache {
        match std::mem::replace(self, Self::LentToPlanner) {
            Self::Held(cache) => cache,
            Self::LentToPlanner => ReconcileCache::default(),
        }
    }

    /// Takes back a cache that was lent. If the slot was reset meanwhile, that cache is out of date and is dropped.
    pub fn take_back(&mut self, cache: ReconcileCache) {
        if matches!(self, Self::LentToPlanner) {
            *self = Self::Held(cache);
        }
    }
}

/// Identifies one spec of one WebApp.
#[derive(PartialEq, Eq)]
pub(crate) struct SpecVersion {
    uid: Option<String>,
    generation: Option<i64>,
}

impl SpecVersion {
    pub fn of(app: &Stored<WebApp>) -> Self {
        Self { uid: app.metadata.uid.clone(), generation: app.metadata.generation }
    }
}

#[derive(Clone, PartialEq)]
pub struct StoredTombstone {
    /// The resource version of its ConfigMap.
    pub version: Option<String>,
    pub tombstone: Tombstone,
}

impl StoredTombstone {
    /// Parses a tombstone's ConfigMap. Logs a warning and returns `None` if that fails.
    pub fn read(config_map: ConfigMap) -> Option<Self> {
        match Tombstone::from_config_map(&config_map) {
            Ok(tombstone) => Some(Self { version: config_map.metadata.resource_version, tombstone }),
            Err(error) => {
                warn!(name = config_map.metadata.name, %error, "cannot read a tombstone, so its deletion waits");
                None
            }
        }
    }
}
