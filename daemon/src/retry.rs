//! Growing, jittered pauses between attempts. This is the only module that uses the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff};

/// Pauses that double up to a limit and never give up. Each is spread by half its length either way.
pub struct Retry(ExponentialBackoff);

impl Retry {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut pauses = ExponentialBackoffBuilder::new();
        pauses.with_initial_interval(first).with_max_interval(longest).with_multiplier(2.0);
        Self(pauses.with_randomization_factor(0.5).with_max_elapsed_time(None).build())
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_level_off_at_the_limit_and_stay_jittered() {
        let mut retry = Retry::new(Duration::from_secs(1), Duration::from_secs(10));
        let late: BTreeSet<_> = std::iter::repeat_with(|| retry.next_pause()).skip(10).take(100).collect();
        assert!(late.iter().all(|pause| (5.0..=15.1).contains(&pause.as_secs_f64())));
        assert!(late.len() > 50);
        assert_eq!(retry.0.max_elapsed_time, None);
    }
}
