//! Assertions on text, and a wait for a yes-or-no condition.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;

#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[track_caller]
pub fn assert_contains_all(text: impl ToString, expected: &[&str]) {
    let text = text.to_string();
    for phrase in expected {
        assert_contains(&text, phrase);
    }
}

/// Asserts that a program printed a single line, and that the line contains `expected`.
#[track_caller]
pub fn assert_one_line(log: &str, expected: &str) {
    assert_eq!(log.lines().count(), 1, "{log}");
    assert_contains(log, expected);
}

pub fn wait_until_true(description: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    wait::until(description, || {
        ensure!(check()?, "it has not happened");
        Ok(())
    })
}
