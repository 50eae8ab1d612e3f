//! Counts apps and clusters by state, when the metrics are scraped.

use flotilla_crds::{
    CronJobState, WaitingFor, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_planner::{ConnectionState, JoinState, UnreachableCause};
use flotilla_proto::{AgentReason, AppId, ClusterName};

use super::leader_state::LeaderState;

#[derive(Default)]
pub(crate) struct MetricsSnapshot {
    pub clusters: ClusterCounts,
    pub apps: AppCounts,
    /// The copies whose removal waits for approval.
    pub held_removals: usize,
    pub cron_jobs: CronJobCounts,
    /// The copies that are held up by a kind which their cluster or its agent cannot take.
    pub unsupported_copies: usize,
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

/// The rows of `status.cronJobs`.
#[derive(Default)]
pub(crate) struct CronJobCounts {
    pub scheduled: usize,
    pub unreachable: usize,
    /// Being sent, or waiting for another cluster to stop.
    pub waiting: usize,
    pub unassigned: usize,
}

impl MetricsSnapshot {
    fn count_parts(&mut self, status: &WebAppStatus) {
        for row in &status.cron_jobs {
            match row.state {
                CronJobState::Scheduled => self.cron_jobs.scheduled += 1,
                CronJobState::Unreachable => self.cron_jobs.unreachable += 1,
                CronJobState::Waiting | CronJobState::Starting => self.cron_jobs.waiting += 1,
                CronJobState::Unassigned => self.cron_jobs.unassigned += 1,
            }
        }
        let reasons = [
            Reason::AgentTooOld.as_ref(),
            Reason::KindNotAllowed.as_ref(),
            AgentReason::KindMissing.as_ref(),
            AgentReason::KindUnavailable.as_ref(),
        ];
        let unsupported = status.problems.iter().filter(|problem| reasons.contains(&problem.reason.as_str()));
        self.unsupported_copies += unsupported.map(|problem| problem.clusters.len()).sum::<usize>();
    }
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
            app.status.iter().for_each(|status| snapshot.count_parts(status));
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
