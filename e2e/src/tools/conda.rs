//! Installs tools from conda-forge, through whichever of its installers is on the path.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use super::{Tool, on_path, tool::names};
use crate::sandbox::{Sandbox, run, tail};

const INSTALLERS: [&str; 4] = ["micromamba", "mamba", "conda", "pixi"];

fn package(tool: Tool) -> String {
    let name = match tool {
        // Any release of etcd works, and not every mirror has the latest.
        Tool::Etcd => return "etcd".into(),
        Tool::ApiServer | Tool::OldestApiServer | Tool::ControllerManager | Tool::Scheduler => {
            "kubernetes-server"
        }
        Tool::Kubelet | Tool::Proxy => "kubernetes-node",
        Tool::Kubectl => "kubernetes-client",
        Tool::Helm | Tool::Helm3 => "kubernetes-helm",
        Tool::Prometheus => "prometheus",
    };
    format!("{name}={}", tool.version())
}

pub fn install(tools: &[Tool], into: &Path) -> Result<()> {
    let mut result = Err(anyhow!("none of {} is installed", INSTALLERS.join(", ")));
    for installer in INSTALLERS.into_iter().filter(|installer| on_path(installer).is_some()) {
        eprintln!("Getting {} from conda-forge with {installer}. This happens once.", names(tools));
        let sandbox = Sandbox::new()?;
        let packages = tools.iter().map(|&tool| package(tool)).collect();
        result = create_environment(&sandbox, installer, &packages)
            .map_err(|error| anyhow!(tail(&error.to_string(), 5)));
        if let Ok(prefix) = &result {
            // These programs need nothing else from their environment.
            let copy =
                |tool: &Tool| fs::copy(prefix.join("bin").join(tool.upstream_name()), into.join(tool.name()));
            return tools.iter().try_for_each(|tool| copy(tool).map(drop).context(tool.name()));
        }
    }
    result.map(drop)
}

fn create_environment(sandbox: &Sandbox, installer: &str, packages: &BTreeSet<String>) -> Result<PathBuf> {
    let (prefix, command) = (sandbox.path("environment"), || sandbox.command_with_environment(installer));
    if installer == "pixi" {
        run(command().args(["init", "--channel", "conda-forge"]).arg(&prefix))?;
        run(command().arg("add").args(packages).current_dir(&prefix))?;
        return Ok(prefix.join(".pixi/envs/default"));
    }
    let create =
        ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    run(command().args(create).arg(&prefix).args(packages))?;
    Ok(prefix)
}
