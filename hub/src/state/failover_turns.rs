//! Spaces out the failovers of different apps, as `--failovers-per-minute` asks.

use std::time::{Duration, Instant};

pub(crate) struct FailoverTurns {
    interval: Duration,
    next_free: Option<Instant>,
}

impl FailoverTurns {
    pub fn new(per_minute: u32) -> Self {
        Self { interval: Duration::from_secs(60) / per_minute.max(1), next_free: None }
    }

    /// Reserves the next free turn, and returns when it comes.
    pub fn reserve(&mut self, now: Instant) -> Instant {
        let turn = self.next_free.map_or(now, |next_free| next_free.max(now));
        self.next_free = Some(turn + self.interval);
        turn
    }
}
