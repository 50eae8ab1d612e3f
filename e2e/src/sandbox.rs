//! A temporary folder and a process group that are both removed when this process ends, even if it is killed.
//!
//! A cleanup shell holds one end of a pipe. However this process ends, the pipe closes, and the shell kills
//! the group and deletes the folder.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use crate::wait;

/// Takes the group's id and the folder. If the folder has a file named `cleanup`, its commands run once the
/// processes are gone.
const CLEANUP_SCRIPT: &str = r#"
    read -r _
    kill -s KILL -- "-$1"
    for _ in $(seq 150); do
        { [ ! -e "$2/cleanup" ] || sh -e "$2/cleanup"; } && rm -rf -- "$2" && exit
        sleep 0.2
    done
"#;

pub struct Sandbox {
    folder: PathBuf,
    /// Keeps the process group alive, so that its id cannot be reused by an unrelated process.
    group_leader: Child,
    cleaner: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        // Each simulated agent takes a file descriptor here and one in the hub, and the usual soft limit is 1,024.
        // Where it cannot be raised, only the largest fleets fail.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        // Each shell gets a separate process group, so that Ctrl-C reaches neither.
        let shell = |script: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", script, "flotilla-sandbox"]).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        let mut folder = tempfile::Builder::new();
        let folder =
            folder.prefix("flotilla-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = folder.tempdir().context("cannot make a temporary folder")?.keep();
        let group_leader = shell("read -r _").spawn().context("cannot run sh")?;
        let cleaner = shell(CLEANUP_SCRIPT)
            .arg(group_leader.id().to_string())
            .arg(&folder)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self { folder, group_leader, cleaner })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(self.path(name), content).with_context(|| format!("cannot write {name}"))?;
        Ok(self.path(name))
    }

    /// Returns a command that will run in the group, with this process's environment.
    pub fn command_with_environment(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.process_group(self.group_leader.id().cast_signed()).stdin(Stdio::null());
        command
    }

    /// Returns a command that will run in the group, without the user's proxies, kubeconfig or Flotilla
    /// settings.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.command_with_environment(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.folder).current_dir(&self.folder);
        // With fewer garbage collections, Kubernetes' programs use a fifth less CPU. The benchmark, which is a release
        // build, measures against their defaults.
        command.envs(cfg!(debug_assertions).then_some(("GOGC", "300")));
        command
    }

    /// Starts a command, and adds its output to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        self.spawn_with_stdout(name, command, None)
    }

    /// Works like `spawn`, but returns the command's standard output as a pipe, and logs only its standard error.
    pub fn spawn_piped(&self, name: &str, command: &mut Command) -> Result<(Process, ChildStdout)> {
        let mut process = self.spawn_with_stdout(name, command, Some(Stdio::piped()))?;
        let stdout = process.child.stdout.take().context("there is no pipe")?;
        Ok((process, stdout))
    }

    fn spawn_with_stdout(&self, name: &str, command: &mut Command, stdout: Option<Stdio>) -> Result<Process> {
        let path = self.path(&format!("{name}.log"));
        let log = File::options().create(true).append(true).open(&path)?;
        let log_start = log.metadata()?.len().try_into()?;
        let child = command.stdout(stdout.unwrap_or(log.try_clone()?.into())).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Process { name: name.to_owned(), child, log: path, log_start })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the pipe first. A failure leaves nothing more to try.
        let _ = (self.cleaner.wait(), self.group_leader.wait());
    }
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    log_start: usize,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns what this run of the program has printed.
    pub fn log(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(log.get(self.log_start..).unwrap_or_default()).into_owned()
    }

    /// Returns its peak resident memory.
    pub fn peak_mib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("/proc gives no memory")?.trim().parse::<u64>()? / 1024)
    }

    /// Takes the pipe to its standard input, if its command asked for one.
    pub fn take_stdin(&mut self) -> Result<ChildStdin> {
        self.child.stdin.take().with_context(|| format!("{} has no pipe to its input", self.name))
    }

    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        wait::until(&format!("{} to log {text:?}", self.name), || {
            self.log().contains(text).then_some(()).context("it has not")
        })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        wait::until(&format!("{} to exit", self.name), || self.child.try_wait()?.context("it still runs"))
    }

    /// Sends SIGTERM, and checks that the program exits successfully.
    pub fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.wait_for_exit()?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    /// Waits for a sign that the program is up, but fails at once if it exits.
    pub fn wait_until_up(&mut self, mut is_up: impl FnMut() -> Result<()>) -> Result<()> {
        let result = wait::until(&format!("{} to start", self.name), || match self.child.try_wait()? {
            Some(status) => Ok(Some(status)),
            None => is_up().map(|()| None),
        });
        match result.with_context(|| tail(&self.log(), 10))? {
            Some(status) => bail!("{} ended with {status}:\n{}", self.name, tail(&self.log(), 10)),
            None => Ok(()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Runs a command to completion and returns its standard output. On failure, the error holds its standard
/// error.
pub fn run(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn tail(text: &str, lines: usize) -> String {
    text.lines().skip(text.lines().count().saturating_sub(lines)).collect::<Vec<_>>().join("\n")
}
