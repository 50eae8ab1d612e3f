//! Prints the demo's steps, and the commands that it runs.

use std::time::Instant;

use anyhow::Result;

use crate::shell::Shell;

/// Announces each step with the time since the demo started.
pub struct Narrator(pub Instant);

impl Narrator {
    pub fn announce(&self, what: &str) {
        println!("\n[{:>3}s] {what}", self.0.elapsed().as_secs());
    }
}

/// Runs a command, and prints it with its output.
pub fn run_and_show(shell: &Shell, line: &str) -> Result<()> {
    println!("\n  $ {line}");
    shell.run(line)?.lines().for_each(|line| println!("{}", format!("  {line}").trim_end()));
    Ok(())
}
