//! Adds up what a namespace's apps count for against its quota.
//!
//! An app's usage is stored with its decision, so a new leader knows it before it plans anything. Between a plan and
//! its commit, the plan's claim counts too.

use flotilla_crds::Usage;
use flotilla_planner::{NamespacePolicies, QuotaClaim};
use flotilla_proto::AppId;

use super::{app::AppEntry, follow_up::FollowUp, leader_state::LeaderState};

impl AppEntry {
    /// Returns `None` if the app was last decided while no quota applied to it, and has not been planned since.
    pub(crate) fn usage(&self) -> Option<Usage> {
        let live = self.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none());
        let Some(status) = live.and_then(|app| app.status.as_ref().ok()) else {
            return Some(Usage::default());
        };
        let stored =
            status.decision.as_ref().map_or(Some(Usage::default()), |decision| Some(decision.quota?.usage));
        stored.into_iter().chain(self.claimed_usage.as_deref().copied()).reduce(Usage::max)
    }
}

impl LeaderState {
    pub(crate) fn policies_of(&self, namespace: &str) -> NamespacePolicies {
        NamespacePolicies::new(
            &self.policies,
            namespace,
            self.namespace_labels.get(namespace).map(|labels| &**labels),
        )
    }

    /// Returns `None` if no quota applies, or if one of the other apps has yet to be counted.
    pub(crate) fn usage_of_others(&self, id: &AppId) -> Option<Usage> {
        let others = self.apps_in(&id.namespace).filter(|(other, _)| *other != id);
        self.policies_of(&id.namespace).has_quota().then(|| others.map(|(_, entry)| entry.usage()).sum())?
    }

    /// Records a plan's claim, unless other apps have taken its room since the snapshot. `seen` is what they used then.
    #[must_use]
    pub(crate) fn claim_quota(
        &mut self,
        id: &AppId,
        claim: Option<&QuotaClaim>,
        seen: Option<Usage>,
    ) -> bool {
        let others = claim.and_then(|_| self.usage_of_others(id));
        if claim.is_some_and(|claim| !claim.fits_beside(others)) {
            return false;
        }
        if claim.is_some_and(|claim| claim.is_held) {
            self.held_by_quota.insert(id.clone());
            self.follow_ups
                .extend(may_leave_more_room(seen, others).then(|| FollowUp::reconcile_app_now(id.clone())));
        } else {
            self.held_by_quota.remove(id);
        }
        if let Some(entry) = self.apps.get_mut(id) {
            let previous = entry.usage();
            entry.claimed_usage = claim.map(|claim| Box::new(claim.usage));
            self.react_to_usage(id, previous);
        }
        true
    }

    /// Schedules the apps that a quota holds back, if this app now leaves them more room than with `previous`.
    pub(crate) fn react_to_usage(&mut self, id: &AppId, previous: Option<Usage>) {
        let current = self.apps.get(id).map_or(Some(Usage::default()), AppEntry::usage);
        if current != previous {
            self.schedule_policy_statuses();
        }
        if may_leave_more_room(previous, current) {
            let held = self.held_by_quota.range(AppId::new(&id.namespace, "")..);
            let held = held.take_while(|other| other.namespace == id.namespace);
            self.follow_ups.extend(held.cloned().map(FollowUp::reconcile_app_now));
        }
    }
}

fn may_leave_more_room(previous: Option<Usage>, current: Option<Usage>) -> bool {
    current.is_some_and(|current| previous.is_none_or(|previous| previous.max(current) != current))
}
