//! Waits for conditions, with a deadline.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Far more than any step needs, so that a busy machine fails nothing.
const TIMEOUT: Duration = Duration::from_secs(90);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Retries until an attempt succeeds. After the timeout, it returns the last attempt's error.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let started = Instant::now();
        match attempt() {
            Err(_) if Instant::now() < deadline => pause_after(started),
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// A costly attempt gets a longer pause, so that polling leaves the CPU to the programs that it waits for.
fn pause_after(attempt_started: Instant) {
    sleep((attempt_started.elapsed() * 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
}

/// Waits until `count_remaining` returns 0, and fails only if the count stops falling. This suits a large
/// job, which may take long on a busy machine.
pub fn until_none_left(what: &str, mut count_remaining: impl FnMut() -> Result<usize>) -> Result<()> {
    let mut fewest = usize::MAX;
    loop {
        let started = Instant::now();
        fewest = until(what, || {
            let found = count_remaining()?;
            ensure!(found < fewest, "{found} are left");
            Ok(found)
        })?;
        if fewest == 0 {
            return Ok(());
        }
        pause_after(started);
    }
}

/// Runs `step`, and fails if it takes much longer than the time limit that Flotilla states for it. The step should
/// cause something and then wait for its effect, so that the whole delay is timed.
///
/// The limits are for release builds on an idle machine, and tests run debug builds side by side. So a step may take
/// three times its limit, but at most 25 seconds more.
pub fn within<T>(limit: Duration, what: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let (started, allowed) = (Instant::now(), (limit * 3).min(limit + Duration::from_secs(25)));
    let result = step()?;
    let elapsed = started.elapsed();
    println!("{what} took {elapsed:.1?}");
    ensure!(elapsed <= allowed, "{what} took {elapsed:.1?}, far over its limit of {limit:?}");
    Ok(result)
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
