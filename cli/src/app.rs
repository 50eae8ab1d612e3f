//! Questions about one WebApp that can be answered from the object alone.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use flotilla_crds::{
    Check, CronJobRow, CronJobState, Decision, Request, RolloutStatus, Stored, WebApp, WebAppStatus,
    condition::{self, Type},
};
use flotilla_proto::{AppId, ClusterName};
use kube::ResourceExt;

/// An app's Ready and Stalled conditions. Conditions that describe a previous spec are ignored.
pub struct AppReadiness<'a> {
    pub is_ready: bool,
    pub is_stalled: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub trait WebAppExt {
    fn id(&self) -> AppId;

    /// Returns the status, or an error if it cannot be parsed, as when a later release wrote it.
    fn readable_status(&self) -> Result<&WebAppStatus>;

    /// Returns whether the status describes the current spec.
    fn is_observed(&self) -> bool;

    fn readiness(&self) -> AppReadiness<'_>;

    fn rollout(&self) -> Option<&RolloutStatus>;

    /// Returns `spec.rollout.checks`, or none if the spec is unreadable.
    fn checks(&self) -> &[Check];

    /// Returns the clusters that the app is assigned to and is not leaving.
    fn staying_clusters(&self) -> Result<BTreeSet<&ClusterName>>;

    /// Returns the cron jobs that no cluster runs at present. They do not keep the app from being Ready.
    fn unscheduled_cron_jobs(&self) -> impl Iterator<Item = &CronJobRow>;

    /// Returns the names of the jobs with `per: Fleet` or `perLabel` that this cluster is chosen to run.
    fn cron_jobs_on(&self, cluster: &ClusterName) -> BTreeSet<String>;

    /// Returns the id that a request of this kind must name, if the hub is waiting for one.
    fn awaited_request_id(&self, request: Request) -> Option<String>;

    /// Returns the id of the last request of this kind that the hub handled.
    fn handled_request_id(&self, request: Request) -> Option<String>;
}

impl WebAppExt for Stored<WebApp> {
    fn id(&self) -> AppId {
        AppId::new(&self.namespace().unwrap_or_default(), &self.name_any())
    }

    fn readable_status(&self) -> Result<&WebAppStatus> {
        self.status
            .as_ref()
            .map_err(|unreadable| anyhow!("cannot read {}; upgrade flotilla", unreadable.error))
    }

    fn is_observed(&self) -> bool {
        self.status.as_ref().is_ok_and(|status| Some(status.observed_generation) >= self.metadata.generation)
    }

    fn readiness(&self) -> AppReadiness<'_> {
        let conditions = self.conditions();
        match condition::find(conditions, Type::Ready) {
            Some(ready) if ready.observed_generation == self.metadata.generation => AppReadiness {
                is_ready: condition::is_true(conditions, Type::Ready),
                is_stalled: condition::is_true(conditions, Type::Stalled),
                reason: &ready.reason,
                message: &ready.message,
            },
            _ => AppReadiness {
                is_ready: false,
                is_stalled: false,
                reason: "Unobserved",
                message: "the hub has not seen this spec yet",
            },
        }
    }

    fn rollout(&self) -> Option<&RolloutStatus> {
        self.status.as_ref().ok()?.rollout.as_ref()
    }

    fn checks(&self) -> &[Check] {
        let rollout = self.spec.as_ref().ok().and_then(|spec| spec.rollout.as_ref());
        rollout.and_then(|rollout| rollout.checks.as_deref()).unwrap_or_default()
    }

    fn staying_clusters(&self) -> Result<BTreeSet<&ClusterName>> {
        let status = self.readable_status()?;
        let assigned: BTreeSet<_> = status.assignments.iter().flat_map(|group| &group.clusters).collect();
        let leaving: BTreeSet<_> = status.leaving.iter().flat_map(|group| &group.clusters).collect();
        Ok(&assigned - &leaving)
    }

    fn unscheduled_cron_jobs(&self) -> impl Iterator<Item = &CronJobRow> {
        let rows = self.status.iter().flat_map(|status| &status.cron_jobs);
        rows.filter(|row| matches!(row.state, CronJobState::Unassigned | CronJobState::Waiting))
    }

    fn cron_jobs_on(&self, cluster: &ClusterName) -> BTreeSet<String> {
        let decision = self.status.as_ref().ok().and_then(|status| status.decision.as_ref());
        decision.map(|decision| cron_jobs_on(decision, cluster)).unwrap_or_default()
    }

    fn awaited_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.awaiting.clone().id_mut(request).take()
    }

    fn handled_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.handled.clone().id_mut(request).take()
    }
}

/// Reads the decision, because `status.cronJobs` has room for only some of the runners.
pub fn cron_jobs_on(decision: &Decision, cluster: &ClusterName) -> BTreeSet<String> {
    let runners = decision.cron_jobs.runners.iter().filter(|group| group.clusters.contains(cluster));
    runners.flat_map(|group| group.jobs.iter().cloned()).collect()
}
