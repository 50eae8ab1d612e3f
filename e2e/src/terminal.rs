//! Runs a command on a pseudo-terminal, by way of util-linux's `script`, and types into it.

use std::{
    io::Write,
    path::PathBuf,
    process::{ChildStdin, Command, Stdio},
};

use anyhow::{Context, Result};

use crate::sandbox::{Process, Sandbox, run};

pub struct Terminal {
    /// Its log is all that was written to the terminal, and its exit code is the command's.
    pub process: Process,
    keyboard: ChildStdin,
    /// The file that holds the path of the terminal's device.
    device_file: PathBuf,
}

impl Terminal {
    /// Starts the program, arguments and environment of `command` on a terminal of 24 rows and 80 columns.
    pub fn start(sandbox: &Sandbox, name: &str, command: &Command) -> Result<Self> {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<_> =
            words.map(|word| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))).collect();
        let line = format!("tty >{name}.tty; stty rows 24 cols 80; exec {}", words.join(" "));
        let mut script = sandbox.command("script");
        script
            .args(["--quiet", "--return", "--flush", "--command", &line, "/dev/null"])
            .stdin(Stdio::piped());
        script.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
        let mut process = sandbox.spawn(name, &mut script)?;
        Ok(Self {
            keyboard: process.take_stdin()?,
            process,
            device_file: sandbox.path(&format!("{name}.tty")),
        })
    }

    pub fn type_keys(&mut self, keys: &str) -> Result<()> {
        Ok(self.keyboard.write_all(keys.as_bytes())?)
    }

    /// Runs `stty` on the terminal, to read its mode or to resize it.
    pub fn stty(&self, args: &[&str]) -> Result<String> {
        let device = std::fs::read_to_string(&self.device_file)?;
        run(Command::new("stty").args(["-F", device.trim()]).args(args))
    }

    pub fn wait_for_text(&self, text: &str) -> Result<()> {
        self.process
            .wait_for_log(text)
            .with_context(|| format!("the terminal shows {:?}", self.process.log()))
    }
}
