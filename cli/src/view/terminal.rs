//! Writes to standard output and standard error, and asks the user to confirm.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use super::text;

/// Writes to standard output. The caller must have passed any text from a cluster through [`text::sanitize`].
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// Writes one sanitized line to standard error.
pub fn note(line: &str) {
    // If standard error cannot be written, there is nowhere to report that.
    let _ = writeln!(io::stderr(), "{}", text::sanitize(line));
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

pub fn print_error(error: &anyhow::Error) {
    note(&format!("error: {error:#}"));
}

/// Returns whether a person can answer a question. A script is never asked one.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// Asks a question, and returns whether the answer was yes.
pub fn confirm(question: &str) -> io::Result<bool> {
    note(&format!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Returns whether the error only means that a reader such as `head` has closed the pipe.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
