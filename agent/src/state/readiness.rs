//! Since when an app's child set has been ready, judged as the hub does for a rollout. Checks are timed from then.

use std::time::Instant;

use flotilla_proto::{AgentReason, Cause};

/// The child set has become ready, and has lost no ready pod since. It stays so while it scales up or down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadyStreak {
    pub since: Instant,
    ready_replicas: u32,
}

/// The parts of an app's health that its readiness follows from.
pub struct ReadinessInput {
    pub is_done: bool,
    pub cause: Option<Cause>,
    pub ready_replicas: u32,
    /// The replica count that an autoscaler has chosen, if one owns it.
    pub scaled_to: Option<u32>,
}

impl ReadyStreak {
    /// Returns the readiness that follows `previous`. The clock is read only if the child set has just become ready.
    pub fn next(
        previous: Option<Self>,
        input: &ReadinessInput,
        now: impl FnOnce() -> Instant,
    ) -> Option<Self> {
        let &ReadinessInput { is_done, ready_replicas, scaled_to, .. } = input;
        let Some(previous) = previous else {
            return is_done.then(|| Self { since: now(), ready_replicas });
        };
        // Pods that an autoscaler takes away are not lost.
        let has_lost_pod = ready_replicas < previous.ready_replicas.min(scaled_to.unwrap_or(u32::MAX));
        let is_down = !is_done && (has_lost_pod || input.cause.as_ref().is_some_and(is_worker_fault));
        (!is_down).then_some(Self { ready_replicas, ..previous })
    }
}

/// Only the main Deployment's pods are counted, so a worker that crashes shows in the cause alone.
fn is_worker_fault(cause: &Cause) -> bool {
    use AgentReason::{CannotStart, CrashLoopBackOff, ProbeFailing};
    cause.is_outside_main_deployment
        && !cause.pod_is_starting
        && matches!(cause.reason, CrashLoopBackOff | ProbeFailing | CannotStart)
}
