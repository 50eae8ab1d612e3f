//! The last finding about why a workload's pods are not ready, and when to read them again. Pods are not watched.

use std::time::{Duration, Instant};

use flotilla_proto::{AgentReason, Cause};

/// A rollout that ends sooner than this costs no read of its pods.
const MIN_READ_INTERVAL: Duration = Duration::from_secs(2);
const MAX_READ_INTERVAL: Duration = Duration::from_secs(12);

pub struct PodDiagnosis {
    /// The generation of the workload that this is about.
    pub generation: Option<i64>,
    pub cause: Option<Cause>,
    unready_since: Instant,
    next_read: Instant,
}

impl PodDiagnosis {
    pub fn new(generation: Option<i64>, now: Instant) -> Self {
        Self { generation, cause: None, unready_since: now, next_read: now + MIN_READ_INTERVAL }
    }

    pub fn time_until_read(&self, now: Instant) -> Duration {
        self.next_read.saturating_duration_since(now)
    }

    /// Stores what a read has found. The longer the pods stay unready, the less often they are read.
    pub fn update(&mut self, cause: Option<Cause>, now: Instant) {
        // The kubelet alternates between two messages for one failing pull, and the first has more detail.
        let is_pull_failure = |cause: &Option<Cause>| {
            cause.as_ref().is_some_and(|cause| cause.reason == AgentReason::ImagePullBackOff)
        };
        if !(is_pull_failure(&self.cause) && is_pull_failure(&cause)) {
            self.cause = cause;
        }
        self.next_read = now + ((now - self.unready_since) / 4).clamp(MIN_READ_INTERVAL, MAX_READ_INTERVAL);
    }
}
