//! Caches FleetPolicies, and schedules the apps that a change of one concerns.

use std::sync::Arc;

use flotilla_crds::{FleetPolicy, Stored};
use flotilla_daemon::watch::WatchEvent;
use flotilla_planner::{Policy, read_policy};
use kube::ResourceExt;

use crate::state::{FollowUp, LeaderState, WatchedKind};

impl LeaderState {
    pub fn observe_policies(&mut self, event: WatchEvent<Stored<FleetPolicy>>) {
        match event {
            WatchEvent::Broken => self.mark_unsynced(WatchedKind::Policies),
            WatchEvent::Listed(stored) => {
                let mut policies: Vec<_> = stored.iter().map(read_policy).map(Arc::new).collect();
                policies.sort_by(|a, b| a.name.cmp(&b.name));
                self.policies = Arc::new(policies);
                self.stored_policies =
                    stored.into_iter().map(|stored| (stored.name_any(), Arc::new(stored))).collect();
                self.mark_synced(WatchedKind::Policies);
            }
            WatchEvent::Applied(stored) => {
                self.set_policy(&stored.name_any(), Some(read_policy(&stored)));
                self.stored_policies.insert(stored.name_any(), Arc::new(stored));
            }
            WatchEvent::Deleted(stored) => {
                self.set_policy(&stored.name_any(), None);
                self.stored_policies.remove(&stored.name_any());
            }
        }
        // A target that is taken out of every policy starts afresh if it is put back.
        let targets = self.policies.iter().flat_map(|policy| &policy.spec).flat_map(|spec| &spec.notify);
        self.failing_targets.retain(|secret, _| targets.clone().any(|target| target.secret_name == *secret));
        self.schedule_policy_statuses();
    }

    fn set_policy(&mut self, name: &str, policy: Option<Policy>) {
        let position = self.policies.binary_search_by(|cached| cached.name.as_str().cmp(name));
        // Most events are about the status, which no app depends on.
        if position.ok().map(|index| &*self.policies[index]) == policy.as_ref() {
            return;
        }
        let (policies, current) = (Arc::make_mut(&mut self.policies), policy.map(Arc::new));
        let range = position.map_or_else(|index| index..index, |index| index..index + 1);
        let previous = policies.splice(range, current.clone()).next();

        let is_concerned = |namespace: &str| {
            let labels = self.namespace_labels.get(namespace).map(|labels| &**labels);
            previous.iter().chain(&current).any(|policy| policy.applies_to(namespace, labels) != Some(false))
        };
        let concerned = self.apps.keys().filter(|id| is_concerned(&id.namespace));
        self.follow_ups.extend(concerned.cloned().map(FollowUp::reconcile_app_now));
    }
}
