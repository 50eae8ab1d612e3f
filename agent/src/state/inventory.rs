//! Decides what enters and leaves an app's inventory.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use flotilla_proto::CopyDetails;

use super::{app_state::AppState, kind_status::KindStatus};
use crate::{
    children::ChildId,
    kinds::ChildKind,
    record::{AppRecord, Inventory},
};

/// The API server gives up on a request after a minute, so an apply that got no answer has landed by then, or never will.
const APPLY_LANDS_WITHIN: Duration = Duration::from_secs(60);

impl AppState {
    /// Returns the recorded inventory, with all that is about to be applied or released.
    pub(crate) fn grown_inventory(&self) -> Inventory {
        let Some(record) = &self.record else { return Inventory::default() };
        let mut inventory = self.inventory_for(record, self.wanted_ids());
        let obsolete = self.obsolete_children().filter(|(_, observed)| observed.is_kept);
        let room = CopyDetails::MAX_NOTES.saturating_sub(inventory.kept.len());
        inventory.kept.extend(obsolete.map(|(child_id, _)| child_id).take(room));
        inventory
    }

    /// Returns the inventory of `record`, with the kinds that it uses and the CronJobs among `wanted`.
    pub(super) fn inventory_for<'a>(
        &self,
        record: &AppRecord,
        wanted: impl Iterator<Item = &'a ChildId>,
    ) -> Inventory {
        let mut inventory = (*record.inventory).clone();
        // Nothing of a kind is applied until it is synced. One that never is holds up no removal.
        let synced = record
            .outlines()
            .flat_map(|outline| &outline.kinds)
            .filter(|(kind, _)| self.is_kind_synced(**kind));
        inventory.kinds.extend(synced.map(|(kind, version)| (*kind, version.clone())));
        if self.is_kind_synced(ChildKind::CRON_JOB) {
            inventory.cron_jobs.extend(wanted.filter_map(cron_job_name).cloned());
        }
        inventory
    }

    /// Returns the kinds for which the inventory names more than the app wants or the watch shows. A list from the
    /// API server must confirm that, unless the kind is missing.
    pub(crate) fn kinds_to_confirm(&self) -> Vec<ChildKind> {
        let Some(record) = &self.record else { return Vec::new() };
        let can_shrink = |&kind: &ChildKind| {
            let applied =
                self.observed.iter().filter(|(id, observed)| id.kind == kind && observed.is_applied_by_agent);
            let mut shrunk = (*record.inventory).clone();
            self.shrink_inventory(&mut shrunk, kind, &applied.map(|(id, _)| id.name.clone()).collect());
            matches!(self.kind_status(kind), KindStatus::Synced | KindStatus::Missing)
                && shrunk != *record.inventory
        };
        record.inventory.kinds.keys().copied().filter(can_shrink).collect()
    }

    /// Removes what the app neither wants nor has, given the names of its objects of one kind.
    pub(crate) fn shrink_inventory(
        &self,
        inventory: &mut Inventory,
        kind: ChildKind,
        names: &BTreeSet<String>,
    ) {
        if kind == ChildKind::CRON_JOB {
            let is_desired = |name: &String| self.desired_cron_jobs().any(|desired| desired == name);
            inventory.cron_jobs.retain(|name| names.contains(name) || is_desired(name));
        }
        if names.is_empty() && !self.wanted_ids().any(|child_id| child_id.kind == kind) {
            inventory.kinds.remove(&kind);
        }
    }

    /// Notes that an apply got no clear answer, and so may still create its object.
    pub(crate) fn note_unanswered_apply(&mut self, now: Instant) {
        self.applies_settle_at = Some(now + APPLY_LANDS_WITHIN);
    }

    /// Returns how long it is until an empty list proves that an object is gone for good.
    pub(crate) fn time_until_applies_settle(&self, now: Instant) -> Option<Duration> {
        self.applies_settle_at?.checked_duration_since(now).filter(|left| !left.is_zero())
    }

    /// Returns the names of the CronJobs that may run here.
    pub(crate) fn possible_cron_jobs(&self) -> BTreeSet<&String> {
        let recorded = self.record.iter().flat_map(|record| &record.inventory.cron_jobs);
        let observed = self.observed.iter().filter(|(_, observed)| observed.is_applied_by_agent);
        recorded
            .chain(self.desired_cron_jobs())
            .chain(observed.filter_map(|(id, _)| cron_job_name(id)))
            .collect()
    }

    fn desired_cron_jobs(&self) -> impl Iterator<Item = &String> {
        self.wanted_ids().filter_map(cron_job_name)
    }
}

fn cron_job_name(child_id: &ChildId) -> Option<&String> {
    (child_id.kind == ChildKind::CRON_JOB).then_some(&child_id.name)
}
