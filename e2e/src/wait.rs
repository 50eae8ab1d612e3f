//! Waits for conditions, with a deadline.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Far more than any step needs, so that a busy machine fails nothing.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);

/// Tries until an attempt succeeds. Past the deadline, the last attempt's error says what was seen.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(POLL),
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// How many times its stated limit a step may take. The limits are for release builds on an idle machine, and tests
/// run debug builds side by side.
const SLACK: u32 = 3;

/// Runs `step`, and fails if it takes much longer than the time limit that Flotilla states for it. The step should
/// cause something and then wait for its effect, so that the whole delay is timed.
pub fn within<T>(limit: Duration, what: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let outcome = step()?;
    let took = started.elapsed();
    ensure!(took <= limit * SLACK, "{what} took {took:.1?}, more than {SLACK} times its limit of {limit:?}");
    Ok(outcome)
}

pub fn until_equal<T: Debug + PartialEq<U>, U: Debug>(
    what: &str,
    expected: U,
    mut read: impl FnMut() -> Result<T>,
) -> Result<()> {
    until(what, || {
        let found = read()?;
        ensure!(found == expected, "expected {expected:?}, found {found:?}");
        Ok(())
    })
}
