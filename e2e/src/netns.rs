//! Runs commands in another process's network namespace.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::sandbox::{Process, Sandbox, run};

/// The network namespace of a process that has left the host's.
#[derive(Clone)]
pub struct Netns {
    pub path: PathBuf,
    pub pid: u32,
}

impl Netns {
    pub fn of(process: &mut Process) -> Result<Self> {
        let (pid, host_netns) = (process.id(), fs::read_link("/proc/self/ns/net")?);
        let path = PathBuf::from(format!("/proc/{pid}/ns/net"));
        process.wait_until_up(|| {
            ensure!(fs::read_link(&path)? != host_netns, "it is still in the host's network");
            Ok(())
        })?;
        Ok(Self { path, pid })
    }

    pub fn command(&self, sandbox: &Sandbox, program: impl AsRef<Path>) -> Command {
        let mut command = sandbox.command("nsenter");
        command.arg(format!("--net={}", self.path.display())).arg(program.as_ref());
        command
    }

    /// Runs `ip` once for each line of arguments.
    pub fn ip(&self, sandbox: &Sandbox, lines: &[&str]) -> Result<()> {
        lines.iter().try_for_each(|line| run(self.command(sandbox, "ip").args(line.split(' '))).map(drop))
    }
}
