//! Schedules an app when one that it depends on changes.

use flotilla_planner::{Dependencies, DependencyState};
use flotilla_proto::AppId;

use super::{clock::Now, follow_up::FollowUp, leader_state::LeaderState};

impl LeaderState {
    /// Returns an app's dependencies for a snapshot. From now on, a change of one of them schedules the app.
    pub(crate) fn watch_dependencies(&mut self, id: &AppId) -> Dependencies {
        let dependencies = self.dependencies_of(id);
        self.dependency_index
            .set(id, dependencies.names().map(|name| AppId::new(&id.namespace, name)).collect());
        dependencies
    }

    pub(crate) fn dependencies_of(&self, id: &AppId) -> Dependencies {
        let find = |name: &str| {
            let entry = self.apps.get(&AppId::new(&id.namespace, name))?;
            Some(DependencyState { app: entry.app.clone()?, copies: Some(entry.copies.clone()) })
        };
        self.cached_app(id).map(|app| Dependencies::collect(&app, find)).unwrap_or_default()
    }

    /// Schedules the apps that depend on one whose WebApp has changed. Only a change of its spec or of its existence
    /// concerns those that are not waiting for it.
    pub(crate) fn reconcile_dependents(&mut self, id: &AppId, is_redefined: bool) {
        let dependents = self.dependency_index.dependents(id);
        let is_concerned = |dependent: &&AppId| {
            is_redefined || self.apps.get(dependent).is_some_and(|entry| entry.may_await_dependencies())
        };
        self.follow_ups.extend(dependents.filter(is_concerned).cloned().map(FollowUp::reconcile_app_now));
    }

    /// Schedules the apps that wait for one on which an agent has reported.
    pub(crate) fn schedule_waiting_dependents(&mut self, id: &AppId, now: Now) {
        for dependent in self.dependency_index.dependents(id) {
            if let Some(entry) = self.apps.get_mut(dependent).filter(|entry| entry.may_await_dependencies()) {
                self.follow_ups.extend(entry.schedule_reconcile(
                    dependent,
                    self.fleet.len(),
                    &mut self.budget,
                    now,
                ));
            }
        }
    }
}
