//! Waits for conditions, with a deadline.

use std::{
    fmt::Debug,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Far more than any step needs, so that a busy machine fails nothing.
const PATIENCE: Duration = Duration::from_secs(90);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tries until an attempt succeeds. Past the deadline, the last attempt's error says what was seen.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let started = Instant::now();
        match attempt() {
            Err(_) if Instant::now() < deadline => pause_after(started),
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// A costly attempt gets a longer pause, so that polling leaves the CPU to the programs that it waits for.
fn pause_after(attempt_started: Instant) {
    sleep((attempt_started.elapsed() * 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
}

/// For a large job, which may take long on a busy machine: it fails only if `left` stops falling.
pub fn until_none_left(what: &str, mut left: impl FnMut() -> Result<usize>) -> Result<()> {
    let mut fewest = usize::MAX;
    loop {
        let started = Instant::now();
        fewest = until(what, || {
            let found = left()?;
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
    let outcome = step()?;
    let took = started.elapsed();
    println!("{what} took {took:.1?}");
    ensure!(took <= allowed, "{what} took {took:.1?}, far over its limit of {limit:?}");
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
