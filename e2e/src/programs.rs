//! Builds Flotilla's programs from the checkout, and runs them against local clusters.

use std::{
    env,
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::{
    chart, checkout,
    cluster::Cluster,
    port::ReservedPort,
    sandbox::{self, Process, Sandbox},
    workspace,
};

/// Names a folder of programs to use instead of building them, such as one filled by `cargo install`.
const FOLDER_VARIABLE: &str = "FLOTILLA_BIN";

/// Returns the folder that holds `flotilla`, `kubectl-flotilla`, `flotilla-hub` and `flotilla-agent`.
pub fn folder() -> Result<PathBuf> {
    static FOLDER: OnceLock<Result<PathBuf>> = OnceLock::new();
    let found = FOLDER.get_or_init(|| given_or_built(!cfg!(debug_assertions), &[]));
    found.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
}

/// Returns the folder of the programs built in release mode.
pub fn release_folder() -> Result<PathBuf> {
    given_or_built(true, &[])
}

/// Works like [`release_folder`]. The CLI's invitations name this chart by default.
pub(crate) fn release_folder_with_chart(agent_chart: &str) -> Result<PathBuf> {
    given_or_built(true, &[("FLOTILLA_DEFAULT_AGENT_CHART", agent_chart)])
}

fn given_or_built(release: bool, variables: &[(&str, &str)]) -> Result<PathBuf> {
    if let Some(given) = env::var_os(FOLDER_VARIABLE) {
        return Ok(std::path::absolute(given)?);
    }
    let mut cargo = checkout::cargo(workspace());
    cargo.envs(variables.iter().copied());
    // Build the entire workspace, so that features resolve as they did for this program and nothing is built
    // twice.
    cargo.args(["build", "--workspace", "--message-format=json-render-diagnostics"]);
    cargo
        .args(["--bin=flotilla", "--bin=kubectl-flotilla", "--bin=flotilla-hub", "--bin=flotilla-agent"])
        .args(release.then_some("--release"));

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
    ["webapps", "memberclusters", "fleetpolicies", "logrequests", "execrequests"].into_iter().try_for_each(
        |plural| {
            let path = format!("/apis/flotilla.dev/v1alpha1/{plural}");
            crate::wait::until("the CRDs", || {
                cluster.request("GET", &path, None)?.map(drop).context("not served yet")
            })
        },
    )
}

/// A hub or an agent that can be stopped and started again. It has exactly the RBAC roles that its chart
/// gives.
pub struct Daemon {
    pub name: String,
    /// The arguments for the next start.
    pub args: Vec<String>,
    pub kubeconfig: Value,
    pub env: Vec<(&'static str, String)>,
    program: &'static str,
    namespace: String,
    sandbox: Arc<Sandbox>,
    admin_port: ReservedPort,
    process: Option<Process>,
}

impl Daemon {
    pub fn hub(sandbox: &Arc<Sandbox>, name: &str, cluster: &Cluster, listen: &ReservedPort) -> Result<Self> {
        Ok(Self::new(sandbox, "flotilla-hub", name, cluster, flotilla_crds::hub::DEFAULT_NAMESPACE)?
            .with_args(&[&format!("--listen={listen}")]))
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
            kubeconfig: chart::grant_roles(sandbox, cluster, program, namespace, &[])?,
            env: Vec::new(),
            program,
            namespace: namespace.to_owned(),
            sandbox: sandbox.clone(),
            admin_port: ReservedPort::reserve()?,
            process: None,
        })
    }

    pub fn with_args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Gives a flag one value for the next start, in place of any that it had.
    pub fn set_flag(&mut self, flag: &str, value: impl std::fmt::Display) {
        self.unset_flag(flag);
        self.args.push(format!("{flag}={value}"));
    }

    /// Enables an optional feature: grants the roles that the chart adds when `value` is true, and adds
    /// `flag`.
    pub fn enable_feature(&mut self, cluster: &Cluster, value: &str, flag: &str) -> Result<()> {
        self.args.push(flag.to_owned());
        chart::grant_roles(
            &self.sandbox,
            cluster,
            self.program,
            &self.namespace,
            &[&format!("--set={value}=true")],
        )
        .map(drop)
    }

    /// Gives an agent the role that the chart makes for these `allowKinds`, given as `Kind.group,...`.
    pub fn grant_kinds(&self, cluster: &Cluster, kinds: &str) -> Result<()> {
        let value = format!("--set=allowKinds={{{kinds}}}");
        chart::grant_roles(&self.sandbox, cluster, self.program, &self.namespace, &[&value]).map(drop)
    }

    /// Gives an agent the flag and the role that the chart makes for this `allowAccess`, given as `logs,exec`.
    pub fn allow_access(&mut self, cluster: &Cluster, access: &str) -> Result<()> {
        self.set_flag("--allow-access", access);
        let value = format!("--set=allowAccess={{{access}}}");
        chart::grant_roles(&self.sandbox, cluster, self.program, &self.namespace, &[&value]).map(drop)
    }

    /// Gives a hub the flag and the role that the chart makes for these `dns.domains`, given as `a.test,b.test`.
    pub fn allow_dns_domains(&mut self, cluster: &Cluster, domains: &str) -> Result<()> {
        self.set_flag("--dns-domains", domains);
        let value = format!("--set=dns.domains={{{domains}}}");
        chart::grant_roles(&self.sandbox, cluster, self.program, &self.namespace, &[&value]).map(drop)
    }

    pub fn unset_flag(&mut self, flag: &str) {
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
        command.args(&self.args).arg(format!("--admin-listen={}", self.admin_port));
        command.env("KUBECONFIG", kubeconfig).envs(self.env.clone());
        Ok(self.process.insert(self.sandbox.spawn(&self.name, &mut command)?))
    }

    /// Starts it, and waits until it is ready.
    pub fn start(&mut self) -> Result<()> {
        let url = format!("http://{}/readyz", self.admin_port);
        self.launch()?.wait_until_up(|| get(&url).map(drop))
    }

    /// Starts it, checks that it exits with code 1, and returns all that it printed.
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

    /// Returns the log of all its runs.
    pub fn full_log(&self) -> String {
        std::fs::read_to_string(self.sandbox.path(&format!("{}.log", self.name))).unwrap_or_default()
    }

    /// Returns the peak resident memory of the current run.
    pub fn peak_mib(&self) -> Result<u64> {
        self.process()?.peak_mib()
    }

    pub fn get_admin_page(&self, path: &str) -> Result<String> {
        get(&format!("http://{}{path}", self.admin_port))
    }

    /// Returns the sum of the samples whose name and labels start with `series`.
    pub fn metric(&self, series: &str) -> Result<u64> {
        let metrics = self.get_admin_page("/metrics")?;
        let samples = metrics.lines().filter(|line| line.starts_with(series));
        samples.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u64>()?)).sum()
    }
}

/// Requests a page from a server on loopback.
pub fn get(url: &str) -> Result<String> {
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(std::time::Duration::from_secs(10)));
    Ok(config.build().new_agent().get(url).call()?.body_mut().read_to_string()?)
}
