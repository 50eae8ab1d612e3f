//! Tools from conda-forge, through whichever of its installers is on the path.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use super::{KUBERNETES_VERSION, Tool};
use crate::sandbox::{Sandbox, run, tail};

const INSTALLERS: [&str; 4] = ["micromamba", "mamba", "conda", "pixi"];

fn package(tool: Tool) -> String {
    match tool {
        Tool::Etcd => "etcd".into(),
        Tool::ApiServer | Tool::ControllerManager => format!("kubernetes-server={KUBERNETES_VERSION}"),
        Tool::Kubectl => format!("kubernetes-client={KUBERNETES_VERSION}"),
    }
}

pub fn install(tools: &[Tool], into: &Path) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_present =
        |installer: &&str| env::split_paths(&path).any(|folder| folder.join(installer).is_file());
    let mut outcome = Err(anyhow!("none of {} is installed", INSTALLERS.join(", ")));
    for installer in INSTALLERS.into_iter().filter(is_present) {
        eprintln!("Getting {} from conda-forge with {installer}. This happens once.", super::names(tools));
        let sandbox = Sandbox::new()?;
        let packages = tools.iter().map(|&tool| package(tool)).collect();
        outcome =
            environment(&sandbox, installer, &packages).map_err(|error| anyhow!(tail(&error.to_string(), 5)));
        if let Ok(prefix) = &outcome {
            // These programs need nothing else from their environment.
            let copy =
                |name| fs::copy(prefix.join("bin").join(name), into.join(name)).map(drop).context(name);
            return tools.iter().map(|tool| tool.name()).try_for_each(copy);
        }
    }
    outcome.map(drop)
}

fn environment(sandbox: &Sandbox, installer: &str, packages: &BTreeSet<String>) -> Result<PathBuf> {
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
