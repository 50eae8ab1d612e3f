//! Flotilla's own programs: built from the checkout, and run against local clusters.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::{
    chart,
    cluster::Cluster,
    port::Port,
    sandbox::{self, Process, Sandbox},
    workspace,
};

/// Names a folder of programs to use instead of building them, such as one filled by `cargo install`.
const FOLDER_VARIABLE: &str = "FLOTILLA_BIN";

/// The folder that holds `flotilla`, `kubectl-flotilla`, `flotilla-hub` and `flotilla-agent`.
pub fn folder() -> Result<PathBuf> {
    static FOLDER: OnceLock<Result<PathBuf>> = OnceLock::new();
    let found = FOLDER.get_or_init(|| given_or_built(!cfg!(debug_assertions)));
    found.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
}

/// The same, but built for release.
pub fn release_folder() -> Result<PathBuf> {
    given_or_built(true)
}

fn given_or_built(release: bool) -> Result<PathBuf> {
    if let Some(given) = env::var_os(FOLDER_VARIABLE) {
        return Ok(std::path::absolute(given)?);
    }
    let mut cargo = Command::new(env!("CARGO"));
    // The whole workspace, so that features resolve as they did for this program and nothing is built twice.
    cargo.args(["build", "--workspace", "--message-format=json-render-diagnostics"]);
    cargo
        .args(["--bin=flotilla", "--bin=kubectl-flotilla", "--bin=flotilla-hub", "--bin=flotilla-agent"])
        .args(release.then_some("--release"))
        .current_dir(workspace())
        .stderr(Stdio::inherit());
    // Cargo set these for this program, and build scripts would take them for a change.
    let is_ours = |name: &str| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|prefix| name.starts_with(prefix))
    };
    env::vars_os()
        .filter(|(name, _)| is_ours(&name.to_string_lossy()))
        .for_each(|(name, _)| _ = cargo.env_remove(name));

    let messages = sandbox::run(&mut cargo)?;
    let executable =
        |line| Some(PathBuf::from(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?));
    messages
        .lines()
        .find_map(|line| Some(executable(line)?.parent()?.to_owned()))
        .context("cargo built no program")
}

/// Runs `flotilla` as a cluster's administrator.
pub fn cli(sandbox: &Sandbox, cluster: &Cluster) -> Result<Command> {
    let mut command = sandbox.command(folder()?.join("flotilla"));
    command.env("KUBECONFIG", &cluster.kubeconfig);
    Ok(command)
}

pub fn install_crds(sandbox: &Sandbox, cluster: &Cluster) -> Result<()> {
    cluster.kubectl_with(&["apply"], &sandbox::run(cli(sandbox, cluster)?.arg("crds"))?)?;
    ["webapps", "memberclusters"].into_iter().try_for_each(|plural| {
        let path = format!("/apis/flotilla.dev/v1alpha1/{plural}");
        crate::wait::until("the CRDs", || {
            cluster.request("GET", &path, None)?.map(drop).context("not served yet")
        })
    })
}

/// A hub or an agent that can be stopped and started again. It has its chart's rights, and no others.
pub struct Daemon {
    pub name: String,
    /// For the next start.
    pub args: Vec<String>,
    pub kubeconfig: Value,
    pub env: Vec<(&'static str, String)>,
    program: &'static str,
    namespace: String,
    sandbox: Arc<Sandbox>,
    admin: Port,
    process: Option<Process>,
}

impl Daemon {
    pub fn hub(sandbox: &Arc<Sandbox>, name: &str, cluster: &Cluster, listen: &Port) -> Result<Self> {
        Ok(Self::new(sandbox, "flotilla-hub", name, cluster, flotilla_crds::hub::DEFAULT_NAMESPACE)?
            .with(&[&format!("--listen={listen}")]))
    }

    pub fn agent(sandbox: &Arc<Sandbox>, name: &str, cluster: &Cluster, namespace: &str) -> Result<Self> {
        Self::new(sandbox, "flotilla-agent", name, cluster, namespace)
    }

    fn new(
        sandbox: &Arc<Sandbox>,
        program: &'static str,
        name: &str,
        cluster: &Cluster,
        namespace: &str,
    ) -> Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            args: vec![format!("--namespace={namespace}")],
            kubeconfig: chart::grant(sandbox, cluster, program, namespace, &[])?,
            env: Vec::new(),
            program,
            namespace: namespace.to_owned(),
            sandbox: sandbox.clone(),
            admin: Port::reserve()?,
            process: None,
        })
    }

    pub fn with(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Gives a flag one value for the next start, in place of any that it had.
    pub fn set(&mut self, flag: &str, value: impl std::fmt::Display) {
        self.unset(flag);
        self.args.push(format!("{flag}={value}"));
    }

    /// Switches on a chart value with its rights, and the flag that goes with it.
    pub fn enable(&mut self, cluster: &Cluster, value: &str, flag: &str) -> Result<()> {
        self.args.push(flag.to_owned());
        chart::grant(&self.sandbox, cluster, self.program, &self.namespace, &[&format!("--set={value}=true")])
            .map(drop)
    }

    pub fn unset(&mut self, flag: &str) {
        self.args.retain(|arg| !arg.starts_with(&format!("{flag}=")));
    }

    pub fn with_token(mut self, token: &str) -> Self {
        self.env = vec![("FLOTILLA_TOKEN", token.to_owned())];
        self
    }

    /// Starts it, and does not wait.
    pub fn launch(&mut self) -> Result<&mut Process> {
        ensure!(self.process.is_none(), "{} is running already", self.name);
        let kubeconfig =
            self.sandbox.write(&format!("{}.kubeconfig", self.name), self.kubeconfig.to_string())?;
        let mut command = self.sandbox.command(folder()?.join(self.program));
        command.args(&self.args).arg(format!("--admin-listen={}", self.admin));
        command.env("KUBECONFIG", kubeconfig).envs(self.env.clone());
        Ok(self.process.insert(self.sandbox.spawn(&self.name, &mut command)?))
    }

    /// Starts it, and waits until it is ready.
    pub fn start(&mut self) -> Result<()> {
        let url = format!("http://{}/readyz", self.admin);
        self.launch()?.wait_until_up(|| get(&url).map(drop))
    }

    /// Starts it, and gives all that it printed before it failed.
    pub fn fail_to_start(&mut self) -> Result<String> {
        let status = self.launch()?.wait_for_exit()?;
        let log = self.process()?.log();
        self.kill();
        ensure!(status.code() == Some(1), "{} ended with {status}: {log}", self.name);
        Ok(log)
    }

    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().with_context(|| format!("{} is not running", self.name))
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.take().with_context(|| format!("{} is not running", self.name))?.stop()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// The log of all its runs.
    pub fn whole_log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path(&format!("{}.log", self.name))).unwrap_or_default()
    }

    /// The most resident memory that this run has had.
    pub fn peak_mib(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process()?.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("/proc gives no memory")?.trim().parse::<u64>()? / 1024)
    }

    pub fn admin(&self, path: &str) -> Result<String> {
        get(&format!("http://{}{path}", self.admin))
    }

    /// The sum of the samples whose name and labels start with `series`.
    pub fn metric(&self, series: &str) -> Result<u64> {
        let metrics = self.admin("/metrics")?;
        let samples = metrics.lines().filter(|line| line.starts_with(series));
        samples.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?)).sum()
    }
}

pub(crate) fn get(url: &str) -> Result<String> {
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(std::time::Duration::from_secs(10)));
    Ok(config.build().new_agent().get(url).call()?.body_mut().read_to_string()?)
}
