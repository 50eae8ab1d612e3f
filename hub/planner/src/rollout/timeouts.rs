//! How long a rollout waits before it calls a cluster failed.
//!
//! A cluster fails at the deadline, or sooner if a fault of the revision has stopped all progress there for the grace
//! period. Any other trouble is left to the deadline.

use std::time::Duration;

use flotilla_crds::{WebAppSpec, duration::HumanDuration};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);
/// The kubelet retries a pull or a container after 10 s, and again after 20 s more.
const SHORTEST_GRACE: Duration = Duration::from_secs(30);
const LONGEST_GRACE: Duration = Duration::from_secs(120);

/// How long a revision that changes the route waits for a gateway to accept it, before it goes on without an answer.
pub(super) const GATEWAY_TIMEOUT: HumanDuration = HumanDuration(Duration::from_secs(15));

/// Returns how long a cluster may take to become Ready.
pub(super) fn deadline(spec: &WebAppSpec) -> HumanDuration {
    // The default strategy replaces the pods in up to four rounds, and each waits for `minReadySeconds`.
    let seconds = |count: Option<i32>| Duration::from_secs(count.unwrap_or(0).unsigned_abs().into());
    let of_workers = spec.workers.iter().flatten().flat_map(|worker| &worker.deployment);
    let needed = spec.deployment.iter().chain(of_workers).map(|deployment| {
        (seconds(deployment.min_ready_seconds) * 5).max(seconds(deployment.progress_deadline_seconds))
    });
    let default = needed.fold(DEFAULT_DEADLINE, Duration::max);
    spec.rollout.as_ref().and_then(|rollout| rollout.deadline).unwrap_or(HumanDuration(default))
}

/// Returns how long a fault must last to fail the cluster.
pub(super) fn grace_period(spec: &WebAppSpec) -> HumanDuration {
    let HumanDuration(deadline) = deadline(spec);
    HumanDuration((deadline / 20).clamp(SHORTEST_GRACE, LONGEST_GRACE).min(deadline / 2))
}
