//! Counts apps and clusters by state, when the metrics are scraped.

use flotilla_crds::{
    WaitingFor,
    condition::{self, Type},
};
use flotilla_planner::{ConnectionState, JoinState, UnreachableCause};
use flotilla_proto::{AppId, ClusterName};

use super::leader_state::LeaderState;

#[derive(Default)]
pub(crate) struct MetricsSnapshot {
    pub clusters: ClusterCounts,
    pub apps: AppCounts,
    /// The copies whose removal waits for approval.
    pub held_removals: usize,
    /// The apps whose reconcile or status write waits for the budget.
    pub delayed_apps: Vec<AppId>,
    pub delayed_members: Vec<ClusterName>,
}

#[derive(Default)]
pub(crate) struct ClusterCounts {
    pub ready: usize,
    pub unreachable: usize,
    /// Not joined, not approved, or reconnecting.
    pub pending: usize,
}

#[derive(Default)]
pub(crate) struct AppCounts {
    pub ready: usize,
    pub stalled: usize,
    pub reconciling: usize,
}

impl LeaderState {
    pub(crate) fn metrics_snapshot(&self) -> MetricsSnapshot {
        let mut snapshot = MetricsSnapshot::default();
        for member in self.fleet.values() {
            let counts = &mut snapshot.clusters;
            match member.connection {
                _ if !matches!(member.join_state, JoinState::Joined { .. }) => counts.pending += 1,
                ConnectionState::Unreachable(UnreachableCause::Approval) | ConnectionState::Reconnecting => {
                    counts.pending += 1
                }
                ConnectionState::Connected if !member.history.is_flapping => counts.ready += 1,
                _ => counts.unreachable += 1,
            }
        }
        for app in self.apps.values().filter_map(|entry| entry.app.as_deref()) {
            if condition::is_true(app.conditions(), Type::Ready) {
                snapshot.apps.ready += 1;
            } else if condition::is_true(app.conditions(), Type::Stalled) {
                snapshot.apps.stalled += 1;
            } else {
                snapshot.apps.reconciling += 1;
            }
            let leaving = app.status.iter().flat_map(|status| &status.leaving);
            let held = leaving.filter(|group| group.waiting_for == WaitingFor::Approval);
            snapshot.held_removals += held.map(|group| group.clusters.len()).sum::<usize>();
        }
        for (id, entry) in &self.apps {
            if entry.is_reconcile_scheduled || entry.write_turn.is_some() {
                snapshot.delayed_apps.push(id.clone());
            }
        }
        for (cluster, entry) in &self.members {
            if entry.is_reconcile_scheduled || entry.write_turn.is_some() {
                snapshot.delayed_members.push(cluster.clone());
            }
        }
        snapshot
    }
}
