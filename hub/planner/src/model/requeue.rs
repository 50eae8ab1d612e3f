//! Works out when an app next needs a reconcile, from the timers that this reconcile checks.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

pub(crate) struct RequeueAt {
    now: Timestamp,
    earliest: Cell<Option<Timestamp>>,
}

impl RequeueAt {
    pub fn new(now: Timestamp) -> Self {
        Self { now, earliest: Cell::new(None) }
    }

    /// Asks for a reconcile at `time`, if that is in the future.
    pub fn schedule(&self, time: Timestamp) {
        if time > self.now {
            self.earliest.set(Some(self.earliest.get().map_or(time, |earliest| earliest.min(time))));
        }
    }

    /// Asks for another reconcile as soon as this one's writes have been made.
    pub fn schedule_soon(&self) {
        self.schedule(self.now.checked_add(Duration::from_millis(1)).unwrap_or(self.now));
    }

    /// Returns whether `time` has come. If it has not, this schedules a reconcile for then.
    pub fn is_due(&self, time: Timestamp) -> bool {
        self.schedule(time);
        time <= self.now
    }

    /// Returns the time until the earliest reconcile that was scheduled.
    pub fn delay(&self) -> Option<Duration> {
        self.earliest.get().map(|earliest| earliest.duration_since(self.now).unsigned_abs())
    }
}
