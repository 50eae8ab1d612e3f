//! Checks that a cluster is given a `per: Fleet` cron job only once every other has stopped it.

use std::collections::BTreeSet;

use flotilla_crds::{CronJobState, WebAppSpec, WebAppStatus, condition::Reason};
use flotilla_proto::{Action, ClusterName, Instruction};

use super::checker::{CopyId, InvariantChecker};

impl InvariantChecker {
    /// Exception: failover does not wait for an unreachable cluster, which keeps the job until it returns.
    pub(super) fn excuse_unreachable_runners(&mut self, app: &str, spec: &WebAppSpec, status: &WebAppStatus) {
        let has_failover = spec.placement.as_ref().is_some_and(|placement| placement.failover.is_some());
        // The row of a copy that waits to leave does not say whether its cluster is unreachable.
        let reasons = [
            Reason::AgentUnreachable,
            Reason::ApiServerUnreachable,
            Reason::Flapping,
            Reason::AwaitingReplacement,
            Reason::AwaitingApproval,
            Reason::AwaitingDns,
        ];
        let unreachable =
            status.clusters.iter().filter(|row| reasons.iter().any(|reason| reason.as_ref() == row.reason));
        self.unaccounted_copies
            .extend(unreachable.filter(|_| has_failover).map(|row| CopyId::new(app, &row.name)));
    }

    /// Exception: a hub that was restored, or whose app or member was deleted, no longer knows who had the job.
    pub fn excuse_forgotten_runners(&mut self, apps: &[&str], clusters: &[&str]) {
        for cluster in clusters.iter().map(|cluster| ClusterName::new(cluster)) {
            self.unaccounted_copies.extend(apps.iter().map(|app| CopyId::new(app, &cluster)));
        }
    }

    /// Ends those exceptions for a connected cluster of a fleet at rest, if the hub's status is right about it.
    pub fn on_cluster_at_rest(
        &mut self,
        app: &str,
        cluster: &ClusterName,
        has_job: bool,
        status: &WebAppStatus,
    ) {
        let is_runner = |state| {
            status.cron_jobs.iter().any(|row| row.cluster.as_ref() == Some(cluster) && row.state == state)
        };
        let is_ready = status.row(cluster).is_some_and(|row| row.reason.is_empty());
        if is_ready && has_job == is_runner(CronJobState::Scheduled) {
            self.unaccounted_copies.remove(&CopyId::new(app, cluster));
        }
    }

    /// Checks an instruction as it is sent. `holders` are the clusters that have the CronJob, or have it in their record.
    pub fn check_cron_job_grant(
        &self,
        cluster: &ClusterName,
        instruction: &Instruction,
        holders: &BTreeSet<ClusterName>,
    ) {
        let Instruction { app, action: Action::Run(children), .. } = instruction else { return };
        let copy = CopyId::new(&app.name, cluster);
        let fits = instruction.applied_to(self.slots.get(&copy).map(|recorded| recorded.slot)).is_some();
        let has_job =
            children.decode().is_ok_and(|children| children.iter().any(|child| child["kind"] == "CronJob"));
        if !has_job || !fits || holders.contains(cluster) || self.unaccounted_copies.contains(&copy) {
            return;
        }
        for holder in holders {
            assert!(
                self.unaccounted_copies.contains(&CopyId::new(&app.name, holder)),
                "{cluster} is given the cron job of {app} while {holder} still has it"
            );
        }
    }
}
