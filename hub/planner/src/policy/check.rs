//! Finds the errors in a FleetPolicy that its schema cannot.

use flotilla_crds::{FleetPolicy, FleetPolicySpec, QuotaResource, Stored};

use crate::{model::Policy, tasks::validate_checks};

pub fn read_policy(stored: &Stored<FleetPolicy>) -> Policy {
    let error = match &stored.spec {
        Ok(spec) => check(spec).err(),
        Err(error) => Some(format!("the hub cannot read {error}")),
    };
    Policy { name: stored.metadata.name.clone().unwrap_or_default(), spec: stored.spec.clone().ok(), error }
}

fn check(spec: &FleetPolicySpec) -> Result<(), String> {
    let defaults = spec.defaults.as_ref().and_then(|defaults| defaults.rollout.as_ref());
    let enforced = spec.enforce.as_ref().and_then(|enforced| enforced.rollout.as_ref());
    for (block, rollout) in [("defaults", defaults), ("enforce", enforced)] {
        let checks = rollout.and_then(|rollout| rollout.checks.as_deref()).unwrap_or_default();
        validate_checks(checks).map_err(|error| format!("spec.{block}.rollout.{error}"))?;
        if rollout.and_then(|rollout| rollout.deadline).is_some_and(|deadline| deadline.0.is_zero()) {
            return Err(format!(
                "spec.{block}.rollout.deadline is 0s, which would fail every revision; give it longer"
            ));
        }
    }
    let is_invalid = |&resource: &QuotaResource| {
        spec.quota
            .as_ref()
            .is_some_and(|quota| quota.field(resource).is_some() && quota.limit(resource).is_none())
    };
    match QuotaResource::ALL.into_iter().find(is_invalid) {
        Some(resource) => {
            Err(format!("spec.quota.{resource} must be a quantity of 0 or more, such as 200 or 400Gi"))
        }
        None => Ok(()),
    }
}
