//! Checks that the hub gives a revision enough time before it calls it failed.

use std::time::Duration;

use flotilla_crds::WebAppStatus;

use super::{checker::InvariantChecker, status_change::StatusChange};
use crate::simulation::gates::{ANSWERS_ERRORS, FAILS_MIGRATION};

/// How long pods may show a definite fault, such as an image that cannot be pulled.
const FAULT_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// How long pods may take to become ready when they show no fault.
const PROGRESS_DEADLINE: Duration = Duration::from_secs(600);
/// The hub stores its timers in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

impl InvariantChecker {
    /// Checks a write in which the spec's revision has this image.
    pub(super) fn check_failure_is_not_early(
        &self,
        StatusChange { previous, next, now, .. }: StatusChange,
        image: &str,
    ) {
        let failure_in = |status: &WebAppStatus| {
            let mut failures = status.decision.iter().flat_map(|decision| &decision.releases.failed);
            failures
                .find(|failure| Some(failure.revision) == next.revision)
                .map(|failure| failure.why.clone())
        };
        let (None, Some(cause)) = (failure_in(previous), failure_in(next)) else { return };
        // Exception: the user may abort any revision, and an object that is in the way does not go away with time.
        if cause == "was aborted" || cause.contains("Conflict") {
            return;
        }
        let fails_its_gate = |suffix, gate| image.ends_with(suffix) && cause.contains(gate);
        if fails_its_gate(FAILS_MIGRATION, "exited with code 3")
            || fails_its_gate(ANSWERS_ERRORS, "the check errors failed")
        {
            return;
        }
        // Exception: a cluster that lacks a CRD, or a Secret whose value nobody has, shows a definite fault with any image.
        let has_fault = image.ends_with("bad")
            || ["KindMissing", "MissingSecret"].iter().any(|reason| cause.contains(reason));
        // A good image can still miss the deadline, on a cluster where no pod becomes ready.
        let minimum = if has_fault { FAULT_GRACE_PERIOD } else { PROGRESS_DEADLINE } - ROUNDING;
        let age = now - self.image_first_requested[image];
        assert!(age >= minimum, "{image} {cause}, only {age:?} after its release");
    }
}
