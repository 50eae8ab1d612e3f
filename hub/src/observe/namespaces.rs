//! Caches the labels of the hub's namespaces. A MemberCluster can admit apps by the labels of their namespace.

use std::sync::Arc;

use flotilla_crds::blocks::StringMap;
use flotilla_daemon::watch::WatchEvent;

use crate::state::{FollowUp, LeaderState, WatchedKind};

impl LeaderState {
    /// Records an event on namespaces, each of which is given as its name and its labels.
    pub fn observe_namespaces(&mut self, event: WatchEvent<(String, StringMap)>) {
        match event {
            WatchEvent::Broken => self.mark_unsynced(WatchedKind::Namespaces),
            WatchEvent::Listed(namespaces) => {
                self.namespace_labels =
                    namespaces.into_iter().map(|(name, labels)| (name, Arc::new(labels))).collect();
                self.mark_synced(WatchedKind::Namespaces);
            }
            WatchEvent::Applied((name, labels)) => {
                if self.namespace_labels.get(&name).is_none_or(|cached| **cached != labels) {
                    self.reconcile_apps_in(&name);
                    self.namespace_labels.insert(name, Arc::new(labels));
                    self.schedule_policy_statuses();
                }
            }
            WatchEvent::Deleted((name, _)) => {
                self.namespace_labels.remove(&name);
                self.schedule_policy_statuses();
            }
        }
    }

    pub(super) fn reconcile_apps_in(&mut self, namespace: &str) {
        let ids: Vec<_> = self.apps_in(namespace).map(|(id, _)| id.clone()).collect();
        self.follow_ups.extend(ids.into_iter().map(FollowUp::reconcile_app_now));
    }
}
