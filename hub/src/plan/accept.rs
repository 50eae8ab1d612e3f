//! Brings the planner's output back into the state: applies the rate limits to the plan, and records what it watches.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_crds::{Stored, WebApp};
use flotilla_planner::{AppPlan, DeferrableWrite, NeedsLiveRead};
use flotilla_proto::{AppId, ClusterName};

use super::snapshot::{PlanKind, PlannerOutput};
use crate::state::{AppEntry, FollowUp, LeaderState, Now};

/// A plan that is ready for `commit`, with the versions that its writes are conditional on.
#[must_use]
pub struct AcceptedPlan {
    pub(crate) id: AppId,
    pub(crate) plan: AppPlan,
    /// As it was in the snapshot. The cache may have a later version, which the plan has not seen.
    pub(crate) app: Option<Arc<Stored<WebApp>>>,
    pub(crate) tombstone_version: Option<String>,
    /// The time of the snapshot, from which `plan.requeue_after` counts.
    pub(crate) planned_at: Instant,
}

impl LeaderState {
    /// Accepts the planner's output for an app. The state may have changed in any way since the snapshot.
    pub fn accept_plan(&mut self, output: PlannerOutput, now: Now) -> Result<AcceptedPlan, NeedsLiveRead> {
        let id = output.id.clone();
        let accepted = self.record_plan(output, now);
        self.schedule_for_progress(&id, now);
        accepted
    }

    fn record_plan(&mut self, output: PlannerOutput, now: Now) -> Result<AcceptedPlan, NeedsLiveRead> {
        let PlannerOutput { id, result, app, tombstone_version, snapshot_time, usage_of_others, cache } =
            output;
        let planned_at = snapshot_time.steady;
        let entry = self.app_entry(&id);
        entry.reconcile_cache.take_back(cache);
        let (mut plan, status_bytes) = match result? {
            PlanKind::Full { plan, status_bytes } => (plan, status_bytes),
            PlanKind::Interim(plan) => {
                return Ok(AcceptedPlan { id, plan, app, tombstone_version, planned_at });
            }
        };

        if !self.claim_quota(&id, plan.quota_claim.as_ref(), usage_of_others) {
            let plan = AppPlan { requeue_after: Some(Duration::ZERO), ..AppPlan::default() };
            return Ok(AcceptedPlan { id, plan, app, tombstone_version, planned_at });
        }

        let entry = self.apps.entry(id.clone()).or_default();
        entry.awaits_dependencies = plan.awaits_dependencies;
        entry.watched_clusters = std::mem::take(&mut plan.watched_clusters);
        entry.awaited = plan.awaited;
        entry.status_bytes = plan.status().map(|_| status_bytes).or(entry.status_bytes);
        entry.watches_fleet = plan.watches_fleet;
        entry.watches_outages = plan.watches_outages;
        if let Some((app, status)) = app.as_ref().zip(plan.status()) {
            let milestones = entry.change_timer.record(&id, app, status, snapshot_time);
            self.follow_ups.extend(milestones.into_iter().map(FollowUp::RecordMilestone));
        }
        let is_for_dns = |write: &_| {
            matches!(write, DeferrableWrite::SaveDnsEndpoint(_) | DeferrableWrite::DeleteDnsEndpoint(_))
        };
        if !plan.deferrable_writes.iter().any(is_for_dns) {
            self.forget_dns_write_error(&id);
        }
        self.update_orphans(&id, &plan.orphans);

        let until_write_turn = self.rate_limit_status_write(&id, &mut plan, status_bytes, now);
        let until_failover_turn = self.update_failover_turn(&id, plan.wants_failover_turn, now);
        let turns = [until_write_turn, until_failover_turn].into_iter().flatten();
        plan.requeue_after =
            turns.map(|wait| wait + (now.steady - planned_at)).chain(plan.requeue_after).min();

        if self.app_entry(&id).is_empty() {
            self.apps.remove(&id);
        }
        Ok(AcceptedPlan { id, plan, app, tombstone_version, planned_at })
    }

    fn app_entry(&mut self, id: &AppId) -> &mut AppEntry {
        self.apps.entry(id.clone()).or_default()
    }

    /// Counts the plan's status write against the budget. If the write has to wait, removes it from the plan, with its
    /// Events, and returns how long. The reconcile at that time plans it again.
    fn rate_limit_status_write(
        &mut self,
        id: &AppId,
        plan: &mut AppPlan,
        status_bytes: usize,
        now: Now,
    ) -> Option<Duration> {
        let entry = self.apps.get_mut(id)?;
        let update_priority = plan.deferrable_writes.iter().find_map(|write| match write {
            DeferrableWrite::UpdateStatus(update) => Some(update.priority),
            _ => None,
        });
        let Some(priority) = update_priority else {
            entry.write_turn = None;
            // Any other write of the status is a required one.
            if plan.status().is_some() {
                self.budget.record_decision(status_bytes, now.steady);
            }
            return None;
        };
        let delay = self.budget.write_delay(&mut entry.write_turn, priority, status_bytes, now.steady)?;
        plan.deferrable_writes.retain(|write| !matches!(write, DeferrableWrite::UpdateStatus(_)));
        Some(delay)
    }

    /// Reserves, keeps or gives up the app's turn to fail over. Returns the time until that turn.
    fn update_failover_turn(&mut self, id: &AppId, wants_turn: bool, now: Now) -> Option<Duration> {
        let entry = self.apps.get_mut(id)?;
        if !wants_turn {
            entry.failover_turn = None;
            return None;
        }
        let turn = entry.failover_turn.get_or_insert_with(|| self.failover_turns.reserve(now.steady));
        Some(turn.saturating_duration_since(now.steady))
    }

    /// Records on which clusters the app is an orphan, in its entry and in theirs.
    fn update_orphans(&mut self, id: &AppId, planned: &BTreeSet<ClusterName>) {
        // A cluster that was removed since the snapshot has no entry. Leaving it out of the app's too keeps the two in
        // sync, so that the orphan counts as new if the cluster comes back.
        let current: BTreeSet<_> =
            planned.iter().filter(|cluster| self.members.contains_key(*cluster)).cloned().collect();
        let previous = std::mem::replace(&mut self.app_entry(id).orphans, current.clone());
        for cluster in previous.symmetric_difference(&current) {
            let Some(member_entry) = self.members.get_mut(cluster) else { continue };
            if current.contains(cluster) {
                member_entry.orphans.insert(id.clone());
            } else {
                member_entry.orphans.remove(id);
            }
            self.schedule_member_reconcile(cluster);
        }
    }
}
