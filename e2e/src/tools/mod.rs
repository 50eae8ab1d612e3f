//! Gets the Kubernetes programs, once, into a cache: from a given folder, else from conda-forge, else from
//! the upstream projects' releases.

mod conda;
mod download;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

const FOLDER_VARIABLE: &str = "FLOTILLA_KUBERNETES_BIN";
const KUBERNETES_VERSION: &str = "1.34.3";
/// Of the oldest minor release that the charts' `kubeVersion` admits.
const OLDEST_KUBERNETES_VERSION: &str = "1.30.3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    OldestApiServer,
    ControllerManager,
    Kubectl,
    Helm,
    Helm3,
    Scheduler,
    Kubelet,
    Proxy,
}

impl Tool {
    /// What every local fleet needs.
    pub const USUAL: &[Self] =
        &[Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Kubectl, Self::Helm];
    pub const FOR_NODES: &[Self] = &[Self::Scheduler, Self::Kubelet, Self::Proxy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::OldestApiServer => "kube-apiserver-1.30",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Helm3 => "helm3",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Proxy => "kube-proxy",
        }
    }

    /// Its name in its package or archive.
    fn upstream_name(self) -> &'static str {
        match self {
            Self::Helm3 => Self::Helm.name(),
            Self::OldestApiServer => Self::ApiServer.name(),
            _ => self.name(),
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::Etcd => "3.6.5",
            Self::Helm => "4.2.0",
            Self::Helm3 => "3.19.0",
            Self::OldestApiServer => OLDEST_KUBERNETES_VERSION,
            _ => KUBERNETES_VERSION,
        }
    }

    pub fn path(self) -> Result<PathBuf> {
        // Those that are needed together are fetched together.
        let group = [Self::USUAL, Self::FOR_NODES].into_iter().find(|group| group.contains(&self));
        Ok(folder(group.unwrap_or(&[self]))?.join(self.name()))
    }
}

pub(crate) fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub(crate) fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Ok(base
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?
        .join("flotilla"))
}

/// A folder that holds these tools.
pub fn folder(tools: &[Tool]) -> Result<PathBuf> {
    if let Some(given) = env::var_os(FOLDER_VARIABLE).filter(|path| !path.is_empty()) {
        let folder = std::path::absolute(given)?;
        return match missing_from(&folder, tools)[..] {
            [] => Ok(folder),
            ref missing => {
                bail!("{FOLDER_VARIABLE} names {}, which lacks {}", folder.display(), names(missing))
            }
        };
    }
    let folder = cache()?.join(format!("kubernetes-{KUBERNETES_VERSION}"));
    fill(
        &folder,
        tools,
        &[&conda::install, &|tools, into| download::Releases::upstream().install(tools, into)],
    )?;
    Ok(folder)
}

/// Puts the given tools into the given folder.
type Source<'a> = &'a dyn Fn(&[Tool], &Path) -> Result<()>;

fn fill(folder: &Path, tools: &[Tool], sources: &[Source]) -> Result<()> {
    if missing_from(folder, tools).is_empty() {
        return Ok(());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let lock = File::create(folder.join(".lock"))?;
    lock.lock()?;
    let missing = missing_from(folder, tools);
    if missing.is_empty() {
        return Ok(());
    }

    let mut failures = String::new();
    for source in sources {
        // Only a whole, checked file ever gets its real name.
        let staging = tempfile::tempdir_in(folder)?;
        let Err(error) = source(&missing, staging.path()) else {
            let mut names = missing.iter().map(|tool| tool.name());
            return Ok(names.try_for_each(|name| fs::rename(staging.path().join(name), folder.join(name)))?);
        };
        failures += &format!("\n  - {error:#}");
    }
    bail!(
        "cannot get {}:{failures}\nInstall micromamba, mamba, conda or pixi and run this again, or put the programs in \
         a folder and name it in {FOLDER_VARIABLE}.",
        names(&missing)
    )
}

fn missing_from(folder: &Path, tools: &[Tool]) -> Vec<Tool> {
    tools.iter().copied().filter(|tool| !folder.join(tool.name()).is_file()).collect()
}

fn names(tools: &[Tool]) -> String {
    tools.iter().map(|tool| tool.name()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_source_is_tried_and_a_full_cache_asks_none() {
        let cache = tempfile::tempdir().unwrap();
        let works: Source =
            &|tools, into| Ok(tools.iter().try_for_each(|tool| fs::write(into.join(tool.name()), "x"))?);
        fill(cache.path(), Tool::USUAL, &[&|_, _| bail!("offline"), works]).unwrap();
        assert_eq!(missing_from(cache.path(), Tool::USUAL), []);
        fill(cache.path(), Tool::USUAL, &[&|_, _| bail!("must not be asked")]).unwrap();
    }

    #[test]
    fn when_no_source_works_the_message_says_why_and_what_to_install() {
        let cache = tempfile::tempdir().unwrap();
        let half_done: Source =
            &|_, into| fs::write(into.join("etcd"), "cut off").map(|()| bail!("reset"))?;
        let message =
            fill(cache.path(), Tool::USUAL, &[&|_, _| bail!("no conda"), half_done]).unwrap_err().to_string();
        assert!(message.contains("- no conda\n  - reset\nInstall micromamba"), "{message}");
        assert_eq!(missing_from(cache.path(), Tool::USUAL), Tool::USUAL);
    }
}
