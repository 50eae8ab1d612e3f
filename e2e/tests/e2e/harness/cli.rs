//! Runs `flotilla` and `kubectl` against the management cluster, in a test's namespace.

use std::process::Command;

use anyhow::{Context, Result};
use flotilla_e2e::{programs, sandbox};
use serde_json::Value;

use super::fleet::TestFleet;

#[derive(Debug)]
pub struct CliOutput {
    /// Standard output, followed by standard error.
    pub text: String,
    pub exit_code: i32,
}

#[derive(Debug)]
pub struct DoctorOutput {
    pub text: String,
    pub passed: bool,
}

impl TestFleet {
    /// Returns a `flotilla` command that has not been started.
    pub fn cli_command(&self, args: &[&str]) -> Result<Command> {
        let mut command = programs::cli(&self.sandbox, &self.cluster)?;
        command.args(args).args(["-n", &self.namespace]);
        Ok(command)
    }

    /// Runs `flotilla`, and returns its standard output. If it fails, the error holds its standard error.
    pub fn cli(&self, args: &[&str]) -> Result<String> {
        sandbox::run(&mut self.cli_command(args)?)
    }

    /// Runs `flotilla` with `-o json`, and parses the output.
    pub fn cli_json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.cli(&[args, &["-o", "json"]].concat())?)?)
    }

    /// Runs `flotilla`, and returns all that it printed, whatever its exit code.
    pub fn cli_output(&self, args: &[&str]) -> Result<CliOutput> {
        let output = self.cli_command(args)?.output()?;
        Ok(CliOutput {
            text: String::from_utf8([output.stdout, output.stderr].concat())?,
            exit_code: output.status.code().context("a signal ended the command")?,
        })
    }

    /// Runs the `flotilla` command that a message suggests between backticks.
    pub fn run_suggested_command(&self, message: &str) -> Result<()> {
        let command = message.split('`').nth(1).context("the message suggests no command")?;
        self.cli(&command.split(' ').skip(1).collect::<Vec<_>>()).map(drop)
    }

    pub fn doctor(&self) -> Result<DoctorOutput> {
        let output = programs::cli(&self.sandbox, &self.cluster)?.arg("doctor").output()?;
        Ok(DoctorOutput { text: String::from_utf8(output.stdout)?, passed: output.status.success() })
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["-n", &self.namespace], args].concat())
    }

    /// Runs `kubectl` with `-f` and a file that holds `manifest`.
    pub fn kubectl_with(&self, args: &[&str], manifest: impl ToString) -> Result<String> {
        self.cluster.kubectl_with(&[&["-n", &self.namespace], args].concat(), &manifest.to_string())
    }
}
