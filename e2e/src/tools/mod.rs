//! Gets the Kubernetes programs and Prometheus, once, into a cache: from a given folder, else from conda-forge,
//! else from the upstream projects' releases.

mod conda;
mod download;
mod host;
mod tool;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
pub use host::on_path;
pub(crate) use host::{architecture, cache};
pub use tool::Tool;
use tool::{KUBERNETES_VERSION, names};

const FOLDER_VARIABLE: &str = "FLOTILLA_KUBERNETES_BIN";

impl Tool {
    /// Returns the path of the program, fetching it first if need be.
    pub fn path(self) -> Result<PathBuf> {
        // Tools that are needed together are fetched together.
        let group = [Self::FOR_LOCAL_FLEETS, Self::FOR_NODES].into_iter().find(|group| group.contains(&self));
        Ok(folder(group.unwrap_or(&[self]))?.join(self.name()))
    }
}

/// Returns a folder that holds these tools, fetching any that are missing.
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
    let folder = cache()?.join(format!("kubernetes-{}", *KUBERNETES_VERSION));
    fetch_missing(
        &folder,
        tools,
        &[&conda::install, &|tools, into| download::ReleaseSites::upstream().install(tools, into)],
    )?;
    Ok(folder)
}

/// Puts the given tools into the given folder.
type ToolSource<'a> = &'a dyn Fn(&[Tool], &Path) -> Result<()>;

fn fetch_missing(folder: &Path, tools: &[Tool], sources: &[ToolSource]) -> Result<()> {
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
        // A file is moved into place only once it is complete and verified.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_source_is_tried_and_a_full_cache_asks_none() {
        let cache = tempfile::tempdir().unwrap();
        let working_source: ToolSource =
            &|tools, into| Ok(tools.iter().try_for_each(|tool| fs::write(into.join(tool.name()), "x"))?);
        fetch_missing(cache.path(), Tool::FOR_LOCAL_FLEETS, &[&|_, _| bail!("offline"), working_source])
            .unwrap();
        assert_eq!(missing_from(cache.path(), Tool::FOR_LOCAL_FLEETS), []);
        fetch_missing(cache.path(), Tool::FOR_LOCAL_FLEETS, &[&|_, _| bail!("must not be asked")]).unwrap();
    }

    #[test]
    fn when_no_source_works_the_message_says_why_and_what_to_install() {
        let cache = tempfile::tempdir().unwrap();
        let half_done: ToolSource =
            &|_, into| fs::write(into.join("etcd"), "cut off").map(|()| bail!("reset"))?;
        let message =
            fetch_missing(cache.path(), Tool::FOR_LOCAL_FLEETS, &[&|_, _| bail!("no conda"), half_done])
                .unwrap_err()
                .to_string();
        assert!(message.contains("- no conda\n  - reset\nInstall micromamba"), "{message}");
        assert_eq!(missing_from(cache.path(), Tool::FOR_LOCAL_FLEETS), Tool::FOR_LOCAL_FLEETS);
    }
}
