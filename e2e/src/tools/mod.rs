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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    ControllerManager,
    Kubectl,
}

impl Tool {
    const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Kubectl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
        }
    }

    pub fn path(self) -> Result<PathBuf> {
        Ok(folder()?.join(self.name()))
    }
}

pub(crate) fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Ok(base
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?
        .join("flotilla"))
}

/// The folder that holds every tool.
pub fn folder() -> Result<PathBuf> {
    if let Some(given) = env::var_os(FOLDER_VARIABLE).filter(|path| !path.is_empty()) {
        let folder = std::path::absolute(given)?;
        return match missing_from(&folder)[..] {
            [] => Ok(folder),
            ref missing => {
                bail!("{FOLDER_VARIABLE} names {}, which lacks {}", folder.display(), names(missing))
            }
        };
    }
    let folder = cache()?.join(format!("kubernetes-{KUBERNETES_VERSION}"));
    fill(&folder, &[&conda::install, &|tools, into| download::Releases::upstream().install(tools, into)])?;
    Ok(folder)
}

/// Puts the given tools into the given folder.
type Source<'a> = &'a dyn Fn(&[Tool], &Path) -> Result<()>;

fn fill(folder: &Path, sources: &[Source]) -> Result<()> {
    if missing_from(folder).is_empty() {
        return Ok(());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let lock = File::create(folder.join(".lock"))?;
    lock.lock()?;
    let missing = missing_from(folder);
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

fn missing_from(folder: &Path) -> Vec<Tool> {
    Tool::ALL.into_iter().filter(|tool| !folder.join(tool.name()).is_file()).collect()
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
        fill(cache.path(), &[&|_, _| bail!("offline"), works]).unwrap();
        assert_eq!(missing_from(cache.path()), []);
        fill(cache.path(), &[&|_, _| bail!("must not be asked")]).unwrap();
    }

    #[test]
    fn when_no_source_works_the_message_says_why_and_what_to_install() {
        let cache = tempfile::tempdir().unwrap();
        let half_done: Source =
            &|_, into| fs::write(into.join("etcd"), "cut off").map(|()| bail!("reset"))?;
        let message = fill(cache.path(), &[&|_, _| bail!("no conda"), half_done]).unwrap_err().to_string();
        assert!(message.contains("- no conda\n  - reset\nInstall micromamba"), "{message}");
        assert_eq!(missing_from(cache.path()), Tool::ALL);
    }
}
