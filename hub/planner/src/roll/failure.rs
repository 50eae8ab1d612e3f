//! The one rule for when a revision has failed on a cluster before its deadline: a fault of the revision's own has
//! stopped all progress there, and has lasted. Any other trouble is left to the deadline.

use std::time::Duration;

use flotilla_crds::{WebAppSpec, duration::Span};
use flotilla_proto::{Cause, Reason};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);
/// The kubelet retries a pull or a container after 10 s and again after 20 s more.
const SHORTEST_GRACE: Duration = Duration::from_secs(30);
const LONGEST_GRACE: Duration = Duration::from_secs(120);

/// How long a revision that changes the route waits for a gateway's answer before it goes on without one.
pub(super) const GATEWAY_PATIENCE: Span = Span(Duration::from_secs(15));

/// How long a cluster may take to become Ready.
pub(super) fn deadline(spec: &WebAppSpec) -> Span {
    // The default strategy replaces the pods in up to four rounds, and each waits out minReadySeconds.
    let min_ready = spec.deployment.as_ref().and_then(|deployment| deployment.min_ready_seconds).unwrap_or(0);
    let default = DEFAULT_DEADLINE.max(Duration::from_secs(min_ready.unsigned_abs().into()) * 5);
    spec.rollout.as_ref().and_then(|rollout| rollout.deadline).unwrap_or(Span(default))
}

/// How long a fault must last to fail the revision.
pub(super) fn grace(Span(deadline): Span) -> Span {
    Span((deadline / 20).clamp(SHORTEST_GRACE, LONGEST_GRACE).min(deadline / 2))
}

/// Whether a cause only says that the pods are slow. The Deployment's own progress deadline knows nothing of the
/// rollout's, and its condition can be left over from an earlier revision.
pub(crate) fn is_only_slow(cause: &Cause) -> bool {
    matches!(cause.reason, Reason::ProgressDeadlineExceeded | Reason::ProbeFailing | Reason::Unschedulable)
}
