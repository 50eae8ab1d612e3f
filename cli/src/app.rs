//! Questions about one WebApp that can be answered from the object alone.

use std::{borrow::Cow, collections::BTreeSet};

use anyhow::{Result, anyhow};
use flotilla_crds::{
    Check, CronJobRow, CronJobState, Decision, Dns, DnsStatus, FieldOrigin, PolicyField, Request,
    RolloutStatus, Stored, WebApp, WebAppSpec, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_proto::{AppId, ClusterName};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde_json::{Value, json};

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

    /// Returns the names of its own checks, and of those that its status has from policies.
    fn check_names(&self) -> BTreeSet<&str>;

    fn policy_fields(&self) -> &[PolicyField];

    /// Returns the spec with the fields that the status has from policies, other than checks. A value that was too long
    /// for the status is left out. Unlike a preview, this needs no right to read the policies.
    fn reported_spec(&self) -> Option<Cow<'_, WebAppSpec>>;

    /// Returns the names in `spec.dependsOn`.
    fn dependencies(&self) -> impl Iterator<Item = &str>;

    /// Returns whether a condition or some cluster has this reason.
    fn has_reason(&self, reason: Reason) -> bool;

    /// Returns the clusters that the app is assigned to and is not leaving.
    fn staying_clusters(&self) -> Result<BTreeSet<&ClusterName>>;

    /// Returns the cron jobs that no cluster runs at present. They do not keep the app from being Ready.
    fn unscheduled_cron_jobs(&self) -> impl Iterator<Item = &CronJobRow>;

    /// Returns the names of the jobs with `per: Fleet` or `perLabel` that this cluster is chosen to run.
    fn cron_jobs_on(&self, cluster: &ClusterName) -> BTreeSet<String>;

    fn dns_settings(&self) -> Option<&Dns>;

    fn dns_status(&self) -> Option<&DnsStatus>;

    /// Returns the condition `DnsPublished`, which is listed only while it is false. It does not affect Ready.
    fn dns_fault(&self) -> Option<&Condition>;

    fn is_published_on(&self, cluster: &ClusterName) -> bool;
    /// Returns the conditions that tell of something amiss with the placement or the Secrets, whether or not it is Ready.
    fn caveats(&self) -> impl Iterator<Item = &Condition>;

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

    fn check_names(&self) -> BTreeSet<&str> {
        let from_policies = self.policy_fields().iter().filter_map(check_name);
        self.checks().iter().map(|check| check.name.as_str()).chain(from_policies).collect()
    }

    fn policy_fields(&self) -> &[PolicyField] {
        self.status.as_ref().map_or(&[], |status| &status.from_policies)
    }

    fn reported_spec(&self) -> Option<Cow<'_, WebAppSpec>> {
        let own = self.spec.as_ref().ok()?;
        if self.policy_fields().is_empty() {
            return Some(Cow::Borrowed(own));
        }
        let mut spec = json!(own);
        for field in self.policy_fields().iter().filter(|field| check_name(field).is_none()) {
            if let Some((block @ ("placement" | "rollout"), name)) = field.path.split_once('.')
                && (field.origin == FieldOrigin::Enforced || spec[block][name].is_null())
            {
                spec[block][name] = serde_json::from_str(&field.value).unwrap_or(Value::Null);
            }
        }
        let spec = serde_json::from_value(flotilla_crds::without_nulls(spec));
        Some(spec.map_or(Cow::Borrowed(own), Cow::Owned))
    }

    fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.spec.iter().flat_map(|spec| spec.depends_on.iter().flatten()).map(|other| other.name.as_str())
    }

    fn has_reason(&self, reason: Reason) -> bool {
        let problems = self.status.iter().flat_map(|status| &status.problems).map(|problem| &problem.reason);
        let conditions = self.conditions().iter().map(|condition| &condition.reason);
        problems.chain(conditions).any(|found| found == reason.as_ref())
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

    fn dns_settings(&self) -> Option<&Dns> {
        self.spec.as_ref().ok()?.dns.as_ref()
    }

    fn dns_status(&self) -> Option<&DnsStatus> {
        self.status.as_ref().ok()?.dns.as_deref()
    }

    fn dns_fault(&self) -> Option<&Condition> {
        condition::find(self.conditions(), Type::DnsPublished)
    }

    fn is_published_on(&self, cluster: &ClusterName) -> bool {
        self.dns_status().is_some_and(|dns| dns.published.iter().any(|entry| entry.cluster == *cluster))
    }

    fn caveats(&self) -> impl Iterator<Item = &Condition> {
        [Type::Placed, Type::SecretsDelivered]
            .into_iter()
            .filter_map(|kind| condition::find(self.conditions(), kind))
    }

    fn awaited_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.awaiting.clone().id_mut(request).take()
    }

    fn handled_request_id(&self, request: Request) -> Option<String> {
        self.status.as_ref().ok()?.handled.clone().id_mut(request).take()
    }
}

/// Returns the name of the check that a policy's field holds, if it holds one.
pub fn check_name(field: &PolicyField) -> Option<&str> {
    field.path.strip_prefix("rollout.checks[")?.strip_suffix(']')
}

/// Reads the decision, because `status.cronJobs` has room for only some of the runners.
pub fn cron_jobs_on(decision: &Decision, cluster: &ClusterName) -> BTreeSet<String> {
    let runners = decision.cron_jobs.runners.iter().filter(|group| group.clusters.contains(cluster));
    runners.flat_map(|group| group.jobs.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Digest, RunId, Stamp, StampHistory};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_status_fills_in_what_policies_give() {
        let field =
            |path, origin, value| json!({"path": path, "policy": "p", "origin": origin, "value": value});
        let fields = [
            field("placement.count", "Default", "2"),
            field("rollout.checks[errors]", "Enforced", "{\"name\":"),
            field("rollout.stages", "Enforced", "[{\"name\":"),
        ];
        let spec = json!({"image": "a", "rollout": {"stages": [{"name": "own"}]}});
        let app = json!({"metadata": {}, "spec": spec, "status": {"fromPolicies": fields}});
        let app: Stored<WebApp> = serde_json::from_value(app).unwrap();
        let spec = app.reported_spec().unwrap().into_owned();
        assert_eq!((spec.placement.unwrap().count, spec.rollout.unwrap().stages), (Some(2), None));
        assert_eq!(app.check_names(), ["errors"].into());
    }

    #[test]
    fn a_revision_with_pins_has_its_own_secret_values() {
        let (stamp, [first, second]) = (Stamp::first(RunId(1)), ["1", "2"].map(Digest::of));
        let decision = json!({
            "format": 1, "born": 0, "stamp": stamp, "fence": stamp, "history": StampHistory::default(),
            "revisions": [{"number": 1, "hash": first}, {"number": 2, "hash": second}], "lastRevision": 2,
            "secrets": {"db": "aaaaaaaa"},
            "pins": [{"revision": second, "spec": first, "own": {"db": "bbbbbbbbcccccccc"}}],
        });
        let decision: Decision = serde_json::from_value(decision).unwrap();
        let hashes = [1, 2].map(|revision| decision.secret_hashes(Some(revision))["db"].clone());
        assert_eq!(hashes, ["aaaaaaaa", "bbbbbbbb"]);
    }
}
