//! The state of the kinds beyond the base ones. Each is watched only while an app uses it, and one that cannot be
//! watched holds up only those apps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_proto::{AgentReason, Cause};

use super::{agent_state::AgentState, app_state::AppState, drift::WriteScope, kind_status::KindStatus};
use crate::{
    children::ChildId,
    kinds::{ApplyOrder, ChildKind},
};

impl AgentState {
    /// Returns the kinds that some app uses, each with a version to try first, and forgets all about the others. The
    /// caller must stop watching those.
    pub fn kinds_to_watch(&mut self) -> BTreeMap<ChildKind, String> {
        self.have_used_kinds_changed = false;
        let used = self.apps.values().flat_map(AppState::used_kinds);
        let used: BTreeMap<_, _> = used.map(|(kind, version)| (kind, version.to_owned())).collect();
        let unused: Vec<_> =
            self.kind_statuses.keys().copied().filter(|kind| !used.contains_key(kind)).collect();
        for kind in unused {
            Arc::make_mut(&mut self.kind_statuses).remove(&kind);
            self.synced_kinds.remove(&kind);
            self.forget_objects(kind);
        }
        used
    }

    /// Returns whether some app waits for the outcome of a list.
    pub(crate) fn is_listing_kinds(&self) -> bool {
        let is_listing = |kind| self.kind_statuses.get(&kind).is_none_or(KindStatus::is_listing);
        self.apps.values().flat_map(AppState::used_kinds).any(|(kind, _)| is_listing(kind))
    }

    /// Stores the status of a kind beyond the base ones, and requeues the apps that use it.
    pub fn set_kind_status(&mut self, kind: ChildKind, status: KindStatus) {
        if self.kind_statuses.get(&kind) == Some(&status) {
            return;
        }
        if status != KindStatus::Synced {
            self.synced_kinds.remove(&kind);
        }
        if status == KindStatus::Missing {
            self.forget_objects(kind);
        }
        Arc::make_mut(&mut self.kind_statuses).insert(kind, status);
        let users = self.apps.iter().filter(|(_, app)| app.uses(kind));
        self.apps_to_reconcile.extend(users.map(|(app_id, _)| app_id.clone()));
    }

    fn forget_objects(&mut self, kind: ChildKind) {
        for (app_id, app) in &mut self.apps {
            let count = app.observed.len();
            app.observed.retain(|child_id, _| child_id.kind != kind);
            app.co_owned.retain(|child_id| child_id.kind != kind);
            if app.observed.len() < count {
                self.apps_to_report.insert(app_id.clone());
            }
        }
    }
}

impl AppState {
    /// Returns the kinds beyond the base ones that the app wants or may still have, each with a version.
    pub(crate) fn used_kinds(&self) -> impl Iterator<Item = (ChildKind, &str)> {
        let kinds = self.record.iter().flat_map(|record| {
            record.inventory.kinds.iter().chain(record.outlines().flat_map(|outline| &outline.kinds))
        });
        kinds.map(|(kind, version)| (*kind, version.as_str()))
    }

    pub(super) fn uses(&self, kind: ChildKind) -> bool {
        self.used_kinds().any(|(used, _)| used == kind)
    }

    /// A base kind counts as synced, because nothing is reconciled while one is not.
    pub(crate) fn kind_status(&self, kind: ChildKind) -> &KindStatus {
        if kind.is_base() {
            return &KindStatus::Synced;
        }
        self.kind_statuses.get(&kind).unwrap_or(&KindStatus::Listing)
    }

    pub(crate) fn is_kind_synced(&self, kind: ChildKind) -> bool {
        *self.kind_status(kind) == KindStatus::Synced
    }

    pub(crate) fn waits_for_list(&self) -> bool {
        self.used_kinds().any(|(kind, _)| self.kind_status(kind).is_listing())
    }

    pub(crate) fn is_optional(&self, child_id: &ChildId) -> bool {
        self.record
            .as_ref()
            .is_some_and(|record| record.outlines().any(|outline| outline.optional.contains(child_id)))
    }

    /// Returns why an optional child is skipped, if it is.
    pub(crate) fn skip_cause(&self, child_id: &ChildId) -> Option<Cause> {
        if !self.is_optional(child_id) {
            return None;
        }
        let from_write = || self.unserved.get(child_id).map(|(cause, _)| cause.clone());
        let cause = self.kind_status(child_id.kind).cause(child_id.kind).or_else(from_write)?;
        matches!(cause.reason, AgentReason::KindMissing | AgentReason::KindNotAllowed).then_some(cause)
    }

    /// Returns the order of the first child that has yet to be applied, and cannot be because of its kind.
    pub(crate) fn first_blocked_order(&self, scope: WriteScope) -> Option<ApplyOrder> {
        let mut blocked = self.out_of_sync(self.in_scope(scope)).filter(|child_id| !self.can_write(child_id));
        blocked
            .find(|child_id| !self.applied.contains_key(child_id))
            .map(|child_id| child_id.kind.row().order)
    }

    /// Returns the kinds beyond the base ones that may hold objects of the app.
    pub(crate) fn kinds_with_objects(&self) -> BTreeSet<ChildKind> {
        let recorded = self.record.iter().flat_map(|record| record.inventory.kinds.keys().copied());
        let observed = self.observed.iter().filter(|(_, observed)| observed.is_applied_by_agent);
        recorded.chain(observed.map(|(child_id, _)| child_id.kind)).filter(|kind| !kind.is_base()).collect()
    }
}
