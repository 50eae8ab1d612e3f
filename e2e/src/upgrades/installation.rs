//! A chart that Helm has really installed, and the program that its Deployment describes.
//!
//! Local clusters run no containers. So the program runs as a process on this machine, with the Deployment's
//! arguments, environment and service account. Only its addresses and the path of its token differ.

use std::{fs, process::Command, sync::Arc};

use anyhow::{Context, Result};
use flotilla_crds::hub::DEFAULT_NAMESPACE as NAMESPACE;
use k8s_openapi::api::core::v1::{PodSpec, Secret};

use super::version::Version;
use crate::{
    chart,
    cluster::Cluster,
    port::ReservedPort,
    programs,
    sandbox::{self, Process, Sandbox},
    tools::Tool,
    workspace,
};

pub struct Installation {
    process: Option<Process>,
    pub cluster: Cluster,
    /// The name of the chart, and so of its release, its Deployment and its program.
    chart: &'static str,
    version: Version,
    /// Where a hub listens for agents.
    listen: Option<Arc<ReservedPort>>,
    admin_port: ReservedPort,
    sandbox: Arc<Sandbox>,
}

impl Installation {
    /// Starts a cluster for a hub, without installing the chart yet.
    pub fn hub(
        sandbox: &Arc<Sandbox>,
        name: &str,
        version: &Version,
        listen: &Arc<ReservedPort>,
    ) -> Result<Self> {
        let listen = Some(listen.clone());
        Ok(Self { chart: "flotilla-hub", listen, ..Self::agent(sandbox, name, version)? })
    }

    /// Starts a cluster for an agent, without installing the chart yet.
    pub fn agent(sandbox: &Arc<Sandbox>, name: &str, version: &Version) -> Result<Self> {
        Ok(Self {
            process: None,
            cluster: Cluster::start_member(sandbox, name)?,
            chart: "flotilla-agent",
            version: version.clone(),
            listen: None,
            admin_port: ReservedPort::reserve()?,
            sandbox: sandbox.clone(),
        })
    }

    fn helm(&self) -> Result<Command> {
        let mut helm = chart::helm(&self.sandbox, Tool::Helm)?;
        helm.env("KUBECONFIG", &self.cluster.kubeconfig).current_dir(&self.version.source);
        Ok(helm)
    }

    /// Installs the chart with values as `--set` takes them, and starts the program.
    pub fn install(&mut self, values: &str) -> Result<()> {
        let mut helm = self.helm()?;
        helm.args(["install", self.chart, &format!("./charts/{}", self.chart), "--namespace", NAMESPACE]);
        sandbox::run(helm.args(["--create-namespace", "--wait", "--set", values]))?;
        self.start()
    }

    /// Runs the `helm upgrade` line from the manual. The previous program keeps running until it is stopped,
    /// as its pod would.
    pub fn upgrade_chart(&mut self, to: &Version, more_arguments: &[&str]) -> Result<()> {
        let manual = fs::read_to_string(workspace().join("docs/guides/upgrading.md"))?;
        let start = format!("helm upgrade {} ", self.chart);
        let line = manual.lines().find(|line| line.starts_with(&start));
        let line =
            line.with_context(|| format!("docs/guides/upgrading.md has no line that starts with `{start}`"))?;
        self.version = to.clone();
        sandbox::run(self.helm()?.args(line.split_whitespace().skip(1)).args(more_arguments)).map(drop)
    }

    /// Upgrades the chart, and replaces the program or starts it if it was stopped.
    pub fn upgrade(&mut self, to: &Version, more_arguments: &[&str]) -> Result<()> {
        self.upgrade_chart(to, more_arguments)?;
        self.stop()?;
        self.start()
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), Process::stop)
    }

    pub fn start(&mut self) -> Result<()> {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{}", self.chart);
        let pod: PodSpec =
            serde_json::from_value(self.cluster.get(&path)?["spec"]["template"]["spec"].take())?;
        let container = pod.containers.first().context("the chart's pod has no container")?;
        let account = pod.service_account_name.as_deref().context("the chart's pod has no account")?;
        let kubeconfig = self.cluster.kubeconfig_as(&format!("system:serviceaccount:{NAMESPACE}:{account}"));

        let mut command = self.sandbox.command(self.version.programs.join(self.chart));
        command.env("KUBECONFIG", self.sandbox.write(&self.file("kubeconfig"), kubeconfig.to_string())?);
        for argument in container.args.iter().flatten() {
            command.arg(self.localize_argument(argument)?);
        }
        for variable in container.env.iter().flatten() {
            let field = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
            let value = match field {
                Some(field) => self.pod_field(&field.field_path)?,
                None => variable.value.clone().unwrap_or_default(),
            };
            command.env(&variable.name, value);
        }

        let url = format!("http://{}/readyz", self.admin_port);
        let process = self.process.insert(self.sandbox.spawn(&self.file("program"), &mut command)?);
        process.wait_until_up(|| programs::get(&url).map(drop))
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{}.{name}", self.cluster.name, self.chart)
    }

    fn localize_argument(&self, argument: &str) -> Result<String> {
        Ok(match (argument.split('=').next(), &self.listen) {
            (Some("--listen"), Some(port)) => format!("--listen={port}"),
            (Some("--admin-listen"), _) => format!("--admin-listen={}", self.admin_port),
            (Some("--token-file"), _) => {
                let path = format!("/api/v1/namespaces/{NAMESPACE}/secrets/flotilla-agent-token");
                let secret: Secret = serde_json::from_value(self.cluster.get(&path)?)?;
                let token = secret.data.unwrap_or_default().remove("token").context("there is no token")?;
                format!("--token-file={}", self.sandbox.write(&self.file("token"), token.0)?.display())
            }
            _ => argument.to_owned(),
        })
    }

    /// Returns what the downward API would give one of the chart's pods.
    fn pod_field(&self, field: &str) -> Result<String> {
        let output = format!("--output=jsonpath={{.items[0].{field}}}");
        self.cluster.kubectl(&["get", "pods", "--namespace", NAMESPACE, &output])
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Returns whether the program has nothing queued.
    pub fn is_idle(&self) -> Result<bool> {
        let metrics = programs::get(&format!("http://{}/metrics", self.admin_port))?;
        let mut depths =
            metrics.lines().filter(|line| !line.starts_with('#') && line.contains("_queue_depth"));
        Ok(depths.all(|line| line.ends_with(" 0")))
    }

    /// Returns the end of the log of all its runs.
    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.sandbox.path(&self.file("program.log"))).unwrap_or_default();
        format!("--- {} on {} ---\n{}", self.chart, self.cluster.name, sandbox::tail(&log, 25))
    }
}
