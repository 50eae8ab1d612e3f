//! Counts apps and clusters by state, when the metrics are scraped.

use std::collections::BTreeMap;

use flotilla_crds::{
    CheckState, CronJobState, HookState, RolloutPhase, RolloutStatus, WaitingFor, WebAppStatus,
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
    /// Each hook of an app's latest rollout counts once for each of its clusters.
    pub hooks: BTreeMap<HookState, usize>,
    /// Each check of an app's latest rollout counts once, with its worst state.
    pub checks: BTreeMap<CheckState, usize>,
    /// The copies that are held up by a kind which their cluster or its agent cannot take.
    pub unsupported_copies: usize,
    /// The apps whose new revision waits for a freeze on some cluster.
    pub frozen_apps: usize,
    /// The apps that are stalled because a quota holds back their growth.
    pub over_quota_apps: usize,
    pub dns: DnsCounts,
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

#[derive(Default)]
pub(crate) struct DnsCounts {
    pub published: usize,
    /// No cluster serves the app yet.
    pub waiting: usize,
    /// `DnsPublished` is false for any other reason.
    pub failing: usize,
    /// This counts copies, where the others count apps.
    pub withdrawals: usize,
}

impl DnsCounts {
    fn count(&mut self, status: &WebAppStatus) {
        let dns = status.dns.as_deref();
        match condition::find(&status.conditions, Type::DnsPublished) {
            Some(fault) if fault.reason == Reason::NothingServes.as_ref() => self.waiting += 1,
            Some(_) => self.failing += 1,
            None => self.published += usize::from(dns.is_some_and(|dns| !dns.published.is_empty())),
        }
        let withdrawals = dns.into_iter().flat_map(|dns| &dns.withdrawing);
        self.withdrawals += withdrawals.map(|withdrawal| withdrawal.clusters.len()).sum::<usize>();
    }
}

impl MetricsSnapshot {
    fn count_gates(&mut self, rollout: &RolloutStatus) {
        for row in &rollout.hooks {
            *self.hooks.entry(row.state).or_default() += usize::try_from(row.clusters).unwrap_or(0);
        }
        for row in &rollout.checks {
            // The rows stay when a rollout ends, but one that had no outcome by then is no longer measured.
            let has_outcome =
                matches!(row.state, CheckState::Failed | CheckState::Passed | CheckState::Skipped);
            if has_outcome || rollout.phase == RolloutPhase::Progressing {
                *self.checks.entry(row.state).or_default() += 1;
            }
        }
    }

    fn count_parts(&mut self, status: &WebAppStatus) {
        status.rollout.iter().for_each(|rollout| self.count_gates(rollout));
        self.dns.count(status);
        for row in &status.cron_jobs {
            match row.state {
                CronJobState::Scheduled => self.cron_jobs.scheduled += 1,
                CronJobState::Unreachable => self.cron_jobs.unreachable += 1,
                CronJobState::Waiting | CronJobState::Starting => self.cron_jobs.waiting += 1,
                CronJobState::Unassigned => self.cron_jobs.unassigned += 1,
            }
        }
        self.frozen_apps +=
            usize::from(status.problems.iter().any(|problem| problem.reason == Reason::Frozen.as_ref()));
        let stall = condition::find(&status.conditions, Type::Stalled);
        self.over_quota_apps +=
            usize::from(stall.is_some_and(|stall| stall.reason == Reason::OverQuota.as_ref()));
        let reasons = [
            Reason::AgentTooOld.as_ref(),
            Reason::SecretsNotAccepted.as_ref(),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hooks_count_by_cluster_and_a_check_without_an_outcome_counts_only_during_its_rollout() {
        let mut snapshot = MetricsSnapshot::default();
        for phase in ["Progressing", "RolledBack"] {
            let hook = |state, clusters| json!({"name": "smoke", "when": "After", "state": state, "clusters": clusters});
            let rollout = json!({
                "revision": 2, "phase": phase, "since": "2027-01-05T12:00:00Z", "message": "",
                "hooks": [hook("Failed", 1), hook("Passed", 3), hook("Running", -1)],
                "checks": [{"name": "errors", "state": "Failed"}, {"name": "latency", "state": "NoData"}],
            });
            snapshot.count_parts(&serde_json::from_value(json!({"rollout": rollout})).unwrap());
        }
        assert_eq!(
            snapshot.hooks,
            [(HookState::Failed, 2), (HookState::Running, 0), (HookState::Passed, 6)].into()
        );
        assert_eq!(snapshot.checks, [(CheckState::Failed, 2), (CheckState::NoData, 1)].into());
    }
}
