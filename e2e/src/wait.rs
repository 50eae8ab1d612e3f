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
