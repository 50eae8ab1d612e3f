//! Runs command lines as a user would type them in the checkout, with one kubeconfig for a whole fleet.

use std::{env, ffi::OsString, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    cluster::Cluster,
    programs,
    sandbox::{self, Sandbox},
    tools::{self, Tool},
    workspace,
};

pub struct Shell {
    pub kubeconfig: PathBuf,
    /// What goes in front of `PATH`: Flotilla's programs, kubectl and Helm.
    pub path: OsString,
    /// Where commands run. It is the checkout unless it is changed.
    pub folder: PathBuf,
    sandbox: Arc<Sandbox>,
}

impl Shell {
    /// Creates a shell whose kubeconfig has a context for each cluster, named after it. The first is the
    /// current one.
    pub fn new(sandbox: &Arc<Sandbox>, clusters: &[&Cluster]) -> Result<Self> {
        let configs: Vec<_> = clusters.iter().map(|cluster| cluster.admin_kubeconfig()).collect();
        let mut merged = configs.first().context("a shell needs a cluster")?.clone();
        for list in ["clusters", "users", "contexts"] {
            merged[list] = configs.iter().map(|config| config[list][0].clone()).collect::<Value>();
        }
        Self::attach(sandbox, sandbox.write("kubeconfig", serde_saphyr::to_string(&merged)?)?)
    }

    /// Creates a shell for a fleet that another process runs.
    pub fn attach(sandbox: &Arc<Sandbox>, kubeconfig: PathBuf) -> Result<Self> {
        let path = env::join_paths([programs::folder()?, tools::folder(Tool::FOR_LOCAL_FLEETS)?])?;
        Ok(Self { kubeconfig, path, folder: workspace().into(), sandbox: sandbox.clone() })
    }

    /// Runs a script, stopping at the first command that fails.
    pub fn run(&self, script: &str) -> Result<String> {
        let mut path = self.path.clone();
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        let mut shell = self.sandbox.command("sh");
        shell
            .args(["-euc", script])
            .env("PATH", path)
            .env("KUBECONFIG", &self.kubeconfig)
            .current_dir(&self.folder);
        sandbox::run(&mut shell).with_context(|| script.trim().chars().take(120).collect::<String>())
    }

    /// Runs the `helm` line that an invitation printed, against one context.
    pub fn install_from_invitation(&self, printed: &str, context: &str) -> Result<String> {
        let line = printed
            .lines()
            .find(|line| line.starts_with("helm "))
            .context("the invitation has no helm line")?;
        self.run(&format!("export HELM_KUBECONTEXT={context}\n{line}"))
    }
}
