//! The errors in a spec that can be found without looking at any cluster.

use std::collections::BTreeSet;

use flotilla_crds::{
    CronJob, Hooks, Override, Placement, WebAppSpec, Worker, blocks::RawObject, without_nulls,
};
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::json;

use crate::{
    format,
    render::{check_object, describe},
    revision::cron_jobs,
    tasks::validate_checks,
};

const MAX_SPEC_BYTES: usize = 512 * 1024;

pub(crate) fn check_spec(spec: &WebAppSpec) -> Result<(), String> {
    if let Some(placement) = &spec.placement {
        check_placement(spec, placement)?;
    }
    let bytes = without_nulls(json!(spec)).to_string().len();
    if bytes > MAX_SPEC_BYTES {
        return Err(format::too_large("the spec", bytes, MAX_SPEC_BYTES));
    }
    let of_workers = spec
        .workers
        .iter()
        .flatten()
        .enumerate()
        .map(|(index, worker)| (format!("spec.workers[{index}]"), &worker.deployment));
    for (path, deployment) in of_workers.chain([("spec".into(), &spec.deployment)]) {
        if let Some(deployment) = deployment
            && deployment
                .progress_deadline_seconds
                .is_some_and(|deadline| Some(deadline) <= deployment.min_ready_seconds)
        {
            return Err(format!(
                "{path}.deployment.progressDeadlineSeconds must be more than minReadySeconds"
            ));
        }
    }
    check_pod_specs("spec", &spec.pod_spec, &spec.workers, &spec.cron_jobs)?;
    if spec.dns.as_ref().is_some_and(|dns| dns.ttl().0.is_zero()) {
        return Err(
            "spec.dns.ttl must be at least 1s, because external-dns reads 0 as the provider's default".into(),
        );
    }
    check_hooks(spec)?;
    if let Some(checks) = spec.rollout.as_ref().and_then(|rollout| rollout.checks.as_ref()) {
        validate_checks(checks).map_err(|error| format!("spec.rollout.{error}"))?;
    }
    for (index, object) in spec.objects.iter().flatten().enumerate() {
        let object = without_nulls(json!(object));
        check_object(&object)
            .map_err(|error| format!("spec.objects[{index}]: {} {error}", describe(&object)))?;
    }
    for (index, entry) in spec.overrides.iter().flatten().enumerate() {
        check_pod_specs(
            &format!("spec.overrides[{index}]"),
            &entry.pod_spec,
            &entry.workers,
            &entry.cron_jobs,
        )?;
    }
    Ok(())
}

fn check_hooks(spec: &WebAppSpec) -> Result<(), String> {
    // A process's name is a label of its pods, and so must tell them from those of every other process.
    let workers = spec
        .overrides
        .iter()
        .flatten()
        .map(|entry| &entry.workers)
        .chain([&spec.workers])
        .flatten()
        .flatten();
    let mut names: BTreeSet<_> =
        workers.map(|worker| &worker.name).chain(cron_jobs::entries(spec).map(|job| &job.name)).collect();
    for (when, hook) in spec.hooks.iter().flat_map(Hooks::iter) {
        let path = format!("spec.hooks.{}[{}]", when.to_string().to_lowercase(), hook.name);
        if !names.insert(&hook.name) {
            return Err(format!("{path}: another hook, a worker or a cron job has this name; rename one"));
        }
        if hook.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err(format!("{path}.timeout must be at least 1s"));
        }
        check_pod_spec(&format!("{path}.podSpec"), &hook.pod_spec)?;
    }
    Ok(())
}

/// Repeats the CRD's rules, because misreading a malformed placement would move apps.
fn check_placement(spec: &WebAppSpec, placement: &Placement) -> Result<(), &'static str> {
    match (placement.all, &placement.clusters, &placement.selector) {
        (Some(true), None, None) => {}
        (None, Some(names), None) if !names.is_empty() => {}
        (None, None, Some(selector)) if !selector.is_empty() => {}
        _ => {
            return Err(
                "spec.placement needs exactly one of all: true, clusters and selector, and not an empty one",
            );
        }
    }
    if placement.split.is_some() && sets_replica_counts(spec) {
        return Err(
            "spec.placement.split sets the replica counts, so neither the spec nor an override may set replicas, and no override may switch or bound autoscaling",
        );
    }
    Ok(())
}

/// Returns whether the spec says how many replicas some cluster has, which a split would contradict.
pub(crate) fn sets_replica_counts(spec: &WebAppSpec) -> bool {
    let sets_counts = |entry: &Override| {
        entry.replicas.is_some()
            || entry.autoscaling.as_ref().is_some_and(|autoscaling| {
                autoscaling.enabled.is_some()
                    || autoscaling.min_replicas.or(autoscaling.max_replicas).is_some()
            })
    };
    spec.replicas.is_some() || spec.overrides.iter().flatten().any(sets_counts)
}

/// Checks every `podSpec` in the spec itself, or in one override.
fn check_pod_specs(
    path: &str,
    pod_spec: &Option<RawObject>,
    workers: &Option<Vec<Worker>>,
    cron_jobs: &Option<Vec<CronJob>>,
) -> Result<(), String> {
    check_pod_spec(&format!("{path}.podSpec"), pod_spec)?;
    for (index, worker) in workers.iter().flatten().enumerate() {
        check_pod_spec(&format!("{path}.workers[{index}].podSpec"), &worker.pod_spec)?;
    }
    for (index, cron_job) in cron_jobs.iter().flatten().enumerate() {
        check_pod_spec(&format!("{path}.cronJobs[{index}].podSpec"), &cron_job.pod_spec)?;
    }
    Ok(())
}

/// Checks the types of the PodSpec fields that this release knows. The member's API server checks the rest.
fn check_pod_spec(path: &str, pod_spec: &Option<RawObject>) -> Result<(), String> {
    let Some(pod_spec) = pod_spec else { return Ok(()) };
    serde_path_to_error::deserialize::<_, PodSpec>(json!(pod_spec))
        .map(drop)
        .map_err(|error| format!("{path}.{}: {}", error.path(), error.inner()))
}
