//! Exponential backoff with jitter. This is the only module that uses the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Delays that double up to a limit and never run out. Each has up to 50% of jitter in either direction.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(initial: Duration, max: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder.with_initial_interval(initial).with_max_interval(max).with_multiplier(2.0);
        Self(builder.with_randomization_factor(0.5).with_max_elapsed_time(None).build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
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
    fn delays_level_off_at_the_limit_and_stay_jittered() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        let late_delays: BTreeSet<_> =
            std::iter::repeat_with(|| backoff.next_delay()).skip(10).take(100).collect();
        assert!(late_delays.iter().all(|delay| (5.0..=15.1).contains(&delay.as_secs_f64())));
        assert!(late_delays.len() > 50);
        assert_eq!(backoff.0.max_elapsed_time, None);
    }
}
