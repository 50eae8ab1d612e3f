//! What the agent holds in memory about an app's hooks: timers, and the causes of delays. Outcomes are in the record.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use flotilla_daemon::rate_limiter::RateLimiter;
use flotilla_proto::{Cause, TaskSetId};
use jiff::SignedDuration;

use crate::record::one_line;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// How long a pod may be unable to start. A registry may fail briefly, and a Secret may be on its way.
const START_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct HookProgress {
    /// The tasks for which the app's Jobs have been listed.
    pub surveyed: Option<TaskSetId>,
    /// Why the objects in `prepare` could not be written.
    pub prepare_failure: Option<Cause>,
    pub(super) prepare_limiter: Option<RateLimiter>,
    /// The name of the Job that could not be started, and why.
    pub start_failure: Option<(String, String)>,
    /// The name of a running Job that the ledger has no place for, and that the next hook waits for.
    pub other_job: Option<String>,
    /// Since when each hook that is next has been unable to start, by the name of its Job.
    pub(super) waiting_since: BTreeMap<String, Instant>,
    /// The number of reconciles in a row in which a call for the hooks has failed.
    pub failures: u32,
    poll: Option<JobPoll>,
}

/// The polling of the running Job. Neither Jobs nor pods are watched.
struct JobPoll {
    uid: String,
    first_at: Instant,
    next_at: Instant,
    holdup: Option<(Holdup, Instant)>,
}

/// Why a running Job is not simply at work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holdup {
    pub kind: HoldupKind,
    /// The name of the pod that it is about, if any. Each pod has its own time to start.
    pub pod: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldupKind {
    /// There is no pod on a node yet, and no known cause. It is not reported, because every Job starts so.
    Starting,
    /// The cause may pass, as when nodes are added. The hook is ended after its timeout.
    Waiting,
    /// The cause is unlikely to pass. The hook is ended after a short grace.
    CannotStart,
    /// As `CannotStart`, but the kubelet is trying again and is left to finish.
    PullingAgain,
    /// The agent only reports it.
    Remark,
}

impl HoldupKind {
    /// Returns how long such a holdup may last.
    fn limit(self, timeout: Duration) -> Option<Duration> {
        match self {
            Self::Starting | Self::Waiting => Some(timeout),
            Self::CannotStart | Self::PullingAgain => Some(START_GRACE.min(timeout)),
            Self::Remark => None,
        }
    }
}

/// Words a duration as in `1m 30s`.
pub fn duration_in_words(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// Words the failure of a hook that `cause` has kept from starting.
pub fn start_timeout_message(timeout: Duration, cause: &str) -> String {
    one_line(&format!("it did not start within its timeout of {}: {cause}", duration_in_words(timeout)))
}

impl HookProgress {
    /// Returns whether the Job is to be read now, and the time until the next read. Polls start often, since many
    /// hooks are short.
    pub fn schedule_poll(&mut self, uid: &str, now: Instant) -> (bool, Duration) {
        self.poll.take_if(|poll| poll.uid != uid);
        let new_poll = || JobPoll { uid: uid.into(), first_at: now, next_at: now, holdup: None };
        let poll = self.poll.get_or_insert_with(new_poll);
        let is_due = poll.next_at <= now;
        if is_due {
            poll.next_at = now + ((now - poll.first_at) / 2).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        }
        (is_due, poll.next_at - now)
    }

    /// Stores what a poll has found. Returns the message to fail the hook with, if the holdup has lasted too long.
    pub fn note_holdup(&mut self, holdup: Option<Holdup>, timeout: Duration, now: Instant) -> Option<String> {
        let poll = self.poll.as_mut()?;
        let (previous, mut holdup) = (poll.holdup.take(), holdup?);
        let limit = holdup.kind.limit(timeout);
        let cannot_start = |kind| matches!(kind, HoldupKind::CannotStart | HoldupKind::PullingAgain);
        let mut since = now;
        if let Some((previous, began)) = previous
            && previous.pod == holdup.pod
            && previous.kind.limit(timeout) == limit
        {
            since = began;
            // The kubelet alternates between two messages for one failing pull, and the first has more detail.
            if cannot_start(previous.kind) && cannot_start(holdup.kind) {
                holdup.message = previous.message;
            }
        }
        let (holdup, _) = poll.holdup.insert((holdup, since));
        match holdup.kind {
            _ if now - since < limit? => None,
            HoldupKind::PullingAgain => None,
            HoldupKind::CannotStart => Some(one_line(&holdup.message)),
            _ => Some(start_timeout_message(timeout, &holdup.message)),
        }
    }

    /// Returns what holds up the Job with this UID, if that is worth reporting.
    pub fn holdup_message(&self, uid: &str) -> Option<&str> {
        let (holdup, _) = self.poll.as_ref().filter(|poll| poll.uid == uid)?.holdup.as_ref()?;
        (holdup.kind != HoldupKind::Starting).then_some(&holdup.message)
    }

    /// Returns how much longer a hook may wait to start. The first call for a Job starts its time.
    pub fn time_left_to_start(&mut self, job: &str, timeout: Duration, now: Instant) -> Duration {
        timeout.saturating_sub(now - *self.waiting_since.entry(job.into()).or_insert(now))
    }

    /// Forgets how long the hooks have waited, because the time in which none may start does not count.
    pub fn restart_waits(&mut self) {
        self.waiting_since.clear();
    }

    /// Counts a failed call, and returns the time until the next try.
    pub fn note_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        MIN_POLL_INTERVAL.saturating_mul(2u32.saturating_pow(self.failures - 1)).min(MAX_RETRY_DELAY)
    }
}
