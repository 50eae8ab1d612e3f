//! The current time, which the state is always given as an argument.

use std::time::Instant;

use jiff::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The monotonic clock, for timeouts and rate limits.
    pub steady: Instant,
    /// The wall clock, for times that are stored or shown.
    pub wall: Timestamp,
}

impl Now {
    /// Reads the real clocks.
    pub fn read() -> Self {
        Self { steady: Instant::now(), wall: Timestamp::now() }
    }
}
