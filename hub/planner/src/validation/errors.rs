//! The errors in a spec that can be found without looking at any cluster.

use flotilla_crds::{Override, Placement, WebAppSpec, blocks::RawObject, without_nulls};
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::json;

use crate::format;

const MAX_SPEC_BYTES: usize = 512 * 1024;

pub(crate) fn check_spec(spec: &WebAppSpec) -> Result<(), String> {
    if let Some(placement) = &spec.placement {
        check_placement(spec, placement)?;
    }
    let bytes = without_nulls(json!(spec)).to_string().len();
    if bytes > MAX_SPEC_BYTES {
        return Err(format::too_large("the spec", bytes, MAX_SPEC_BYTES));
    }
    check_pod_spec("spec.podSpec", &spec.pod_spec)?;
    for (index, entry) in spec.overrides.iter().flatten().enumerate() {
        check_pod_spec(&format!("spec.overrides[{index}].podSpec"), &entry.pod_spec)?;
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
    let sets_counts = |entry: &Override| {
        entry.replicas.is_some()
            || entry.autoscaling.as_ref().is_some_and(|autoscaling| {
                autoscaling.enabled.is_some()
                    || autoscaling.min_replicas.or(autoscaling.max_replicas).is_some()
            })
    };
    if placement.split.is_some()
        && (spec.replicas.is_some() || spec.overrides.iter().flatten().any(sets_counts))
    {
        return Err("spec.placement.split sets the replica counts, so replicas and the overrides may not");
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
