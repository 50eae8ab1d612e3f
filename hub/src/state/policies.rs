//! What the leader does for FleetPolicies besides planning: it keeps their status current, and announces changes of apps.

use std::collections::BTreeMap;

use flotilla_crds::{Stored, WebApp};
use flotilla_planner::{NamespaceSummary, PolicyStatusInput, StatusChange};
use flotilla_proto::AppId;
use jiff::Timestamp;

use super::{follow_up::FollowUp, leader_state::LeaderState};

impl LeaderState {
    /// Returns `None` until the caches are synced.
    pub(crate) fn policy_status_input(&self, now: Timestamp) -> Option<PolicyStatusInput> {
        if !self.is_synced() {
            return None;
        }
        let mut namespaces = BTreeMap::new();
        for (name, labels) in &self.namespace_labels {
            let mut summary =
                NamespaceSummary { labels: Some(labels.clone()), ..NamespaceSummary::default() };
            for (_, entry) in self.apps_in(name).filter(|(_, entry)| entry.app.is_some()) {
                summary.apps += 1;
                summary.usage = summary.usage + entry.usage().unwrap_or_default();
            }
            namespaces.insert(name.clone(), summary);
        }
        let (policies, failing_targets) = (self.policies.clone(), self.failing_targets.clone());
        Some(PolicyStatusInput { policies, namespaces, failing_targets, now })
    }

    /// Records why the last message for a target's Secret was not sent, or with `None` that it was.
    pub(crate) fn record_notification_outcome(&mut self, secret: &str, failure: Option<String>) {
        let previous = self.failing_targets.remove(secret);
        if previous != failure {
            self.schedule_policy_statuses();
        }
        self.failing_targets.extend(failure.map(|why| (secret.to_owned(), why)));
    }

    /// Queues the notifications for the step from `previous` to the WebApp that is cached now.
    pub(crate) fn announce_change(&mut self, id: &AppId, previous: &Stored<WebApp>) {
        let policies = self.policies_of(&id.namespace);
        if policies.specs().all(|(_, spec)| spec.notify.is_empty()) {
            return;
        }
        let Some(entry) = self.apps.get(id) else { return };
        let Some(app) = entry.app.as_ref().filter(|app| app.metadata.uid == previous.metadata.uid) else {
            return;
        };
        let (Ok(previous), Ok(next)) = (&previous.status, &app.status) else { return };
        let revisions = entry.revisions.iter().filter(|revision| revision.belongs_to(app)).collect();
        for notification in (StatusChange { app: id, previous, next, revisions }).notifications() {
            let targets = notification.targets(&policies);
            self.follow_ups.push(FollowUp::Notify { notification: Box::new(notification), targets });
        }
    }
}
