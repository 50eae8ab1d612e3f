//! Tracks a copy's readiness flaps, and how long a fault has blocked it.
//!
//! A flap begins when a Ready copy loses a ready pod, and ends when it is Ready again. Reconciles are coalesced and can
//! miss a short flap, so this is updated on every report.

use std::ops::RangeInclusive;

use flotilla_proto::{AgentReason, Cause, Health, Phase};
use jiff::Timestamp;

/// A copy fails a rollout after this many flaps that its pods caused, by crashing or failing their probes.
const POD_FAULT_LIMIT: usize = 3;
/// The limit on flaps of any cause is three for each replica, which allows for node drains, but within these bounds.
/// Without it, a revision whose pods the kubelet keeps evicting would soak for ever.
const TOTAL_LIMIT: RangeInclusive<usize> = 10..=256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReadinessHistory {
    /// Whether the copy became Ready with its current children and has lost no ready pod since. It stays true while
    /// the copy scales up.
    pub is_up: bool,
    /// This is boxed to save memory, because few copies ever have a problem.
    problems: Option<Box<Problems>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Problems {
    /// Newest first.
    flaps: Vec<Flap>,
    /// When the newest flap ended, if it has.
    recovered_at: Option<Timestamp>,
    /// Since when every report has been Failed, with no pod becoming ready.
    stuck_since: Option<Timestamp>,
    /// Since when the copy has waited for a gateway to accept or refuse its route.
    awaiting_gateway_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Flap {
    began: Timestamp,
    /// False for an eviction, for example.
    is_pod_fault: bool,
}

fn is_pod_fault(cause: &Cause) -> bool {
    use AgentReason::{CannotStart, CrashLoopBackOff, ProbeFailing};
    matches!(cause.reason, CrashLoopBackOff | ProbeFailing | CannotStart) && !cause.pod_is_starting
}

/// Returns whether a cause may only mean that the pods are slow, which is for the rollout's deadline to judge.
///
/// That includes the Deployment's progress deadline: it is unrelated to the rollout's, and its condition can be left
/// over from an earlier revision.
pub(crate) fn is_only_slow(cause: &Cause) -> bool {
    use AgentReason::{ObjectNotReady, ProbeFailing, ProgressDeadlineExceeded, Unschedulable};
    matches!(cause.reason, ProgressDeadlineExceeded | ProbeFailing | Unschedulable | ObjectNotReady)
}

/// Returns whether more ready pods of the main Deployment are a sign that this fault is passing.
fn may_pass_as_pods_start(cause: &Cause) -> bool {
    !cause.is_outside_main_deployment
        && !matches!(cause.reason, AgentReason::ImmutableField | AgentReason::ObjectFailed)
}

impl ReadinessHistory {
    pub const EMPTY: Self = Self { is_up: false, problems: None };

    pub fn record(&mut self, previous: &Health, current: &Health, now: Timestamp) {
        // Pods that an autoscaler takes away are not lost.
        let expected = previous.ready_replicas.min(current.scaled_to.unwrap_or(u32::MAX));
        // Only the main Deployment's pods are counted, so a worker that crashes shows in the cause alone.
        let is_crashing = current
            .cause
            .as_ref()
            .is_some_and(|cause| cause.is_outside_main_deployment && is_pod_fault(cause));
        let flap_begins =
            self.is_up && current.phase != Phase::Done && (current.ready_replicas < expected || is_crashing);
        let is_stuck = current.phase == Phase::Failed && !current.cause.as_ref().is_some_and(is_only_slow);
        self.is_up = current.phase == Phase::Done || (self.is_up && !flap_begins);
        if self.problems.is_none() && !flap_begins && !is_stuck && !current.awaits_gateway {
            return;
        }

        let problems = self.problems.get_or_insert_default();
        if flap_begins {
            problems.flaps.insert(0, Flap { began: now, is_pod_fault: false });
            problems.flaps.truncate(*TOTAL_LIMIT.end());
            problems.recovered_at = None;
        }
        if let Some(flap) = problems.flaps.first_mut().filter(|_| problems.recovered_at.is_none()) {
            flap.is_pod_fault |= current.cause.as_ref().is_some_and(is_pod_fault);
            problems.recovered_at = self.is_up.then_some(now);
        }
        problems.awaiting_gateway_since =
            current.awaits_gateway.then(|| problems.awaiting_gateway_since.unwrap_or(now));
        let made_progress = current.ready_replicas > previous.ready_replicas
            && current.cause.as_ref().is_none_or(may_pass_as_pods_start);
        problems.stuck_since =
            is_stuck.then(|| problems.stuck_since.filter(|_| !made_progress).unwrap_or(now));
    }

    /// Returns how many times the copy has flapped since `start`, if that reaches a limit.
    pub fn excessive_flaps_since(&self, start: Timestamp, replicas: usize) -> Option<usize> {
        let flaps =
            || self.problems.iter().flat_map(|problems| &problems.flaps).filter(|flap| flap.began >= start);
        let (pod_faults, total) = (flaps().filter(|flap| flap.is_pod_fault).count(), flaps().count());
        let total_limit = (3 * replicas).clamp(*TOTAL_LIMIT.start(), *TOTAL_LIMIT.end());
        (pod_faults >= POD_FAULT_LIMIT).then_some(pod_faults).or((total >= total_limit).then_some(total))
    }

    pub fn is_in_flap(&self) -> bool {
        self.problems
            .as_ref()
            .is_some_and(|problems| !problems.flaps.is_empty() && problems.recovered_at.is_none())
    }

    pub fn awaiting_gateway_since(&self) -> Option<Timestamp> {
        self.problems.as_ref()?.awaiting_gateway_since
    }

    pub fn recovered_at(&self) -> Option<Timestamp> {
        self.problems.as_ref()?.recovered_at
    }

    pub fn stuck_since(&self) -> Option<Timestamp> {
        self.problems.as_ref()?.stuck_since
    }
}
