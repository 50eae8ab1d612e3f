//! What a child set counts for against a quota. It is read from the children, so overrides and patches count too.

use flotilla_crds::{QuotaResource, Usage};
use serde_json::Value;

/// Adds up the pods of every workload. A hook's Job is not among the children, and so does not count.
pub(super) fn of(children: &[Value]) -> Usage {
    let of_workload = |child: &Value| {
        let spec = &child["spec"];
        // A custom workload that has a pod template in the usual place counts like a Deployment.
        let (pod, count) = match spec.get("jobTemplate") {
            Some(job) => (&job["spec"]["template"]["spec"], &job["spec"]["parallelism"]),
            None => (&spec["template"]["spec"], &spec["replicas"]),
        };
        pod.get("containers")?;
        let replicas = autoscaler_maximums(children, child).fold(count.as_u64().unwrap_or(1), u64::max);
        Some(Usage::from_fn(|resource| match resource {
            QuotaResource::Apps => 0,
            QuotaResource::Replicas => replicas,
            QuotaResource::Cpu | QuotaResource::Memory => replicas.saturating_mul(pod_request(pod, resource)),
        }))
    };
    children.iter().filter_map(of_workload).sum()
}

/// Returns the upper bound of each HorizontalPodAutoscaler and KEDA ScaledObject that targets a workload.
fn autoscaler_maximums<'a>(children: &'a [Value], workload: &'a Value) -> impl Iterator<Item = u64> {
    const KEDA_DEFAULT_MAXIMUM: u64 = 100;
    let targets_it = |child: &&Value| child["spec"]["scaleTargetRef"]["name"] == workload["metadata"]["name"];
    children.iter().filter(targets_it).filter_map(|child| match child["kind"].as_str()? {
        "ScaledObject" => Some(child["spec"]["maxReplicaCount"].as_u64().unwrap_or(KEDA_DEFAULT_MAXIMUM)),
        _ => child["spec"]["maxReplicas"].as_u64(),
    })
}

/// Returns what the scheduler reserves for a pod: the sum of the containers that run together, or more if an init
/// container or the pod itself asks for more.
fn pod_request(pod: &Value, resource: QuotaResource) -> u64 {
    let name = if resource == QuotaResource::Cpu { "cpu" } else { "memory" };
    // A limit without a request is the request too.
    let request = |owner: &Value| {
        ["requests", "limits"]
            .iter()
            .find_map(|list| resource.parse(&owner["resources"][list][name]))
            .unwrap_or(0)
    };
    let containers = |list: &str| pod[list].as_array().into_iter().flatten();
    let (mut sidecars, mut peak) = (0_u64, request(pod));
    for container in containers("initContainers") {
        let running = sidecars.saturating_add(request(container));
        peak = peak.max(running);
        if container["restartPolicy"] == "Always" {
            sidecars = running;
        }
    }
    containers("containers").map(request).fold(sidecars, u64::saturating_add).max(peak)
}
