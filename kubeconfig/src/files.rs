//! Finds and merges the kubeconfig files.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_proto::root_cause;
use kube::config::Kubeconfig;

/// Reads the given file, or else the files in `KUBECONFIG`, or else `~/.kube/config`.
pub fn read(given: Option<&Path>) -> Result<Kubeconfig> {
    if let Some(path) = given {
        return read_one(path);
    }
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> =
        env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        paths.push(env::home_dir().context("there is no home folder")?.join(".kube").join("config"));
    }

    let found: Vec<_> = paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))).collect();
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    ensure!(!found.is_empty(), "there is no file {}", names.join(" or "));
    found.into_iter().try_fold(Kubeconfig::default(), |merged, path| {
        merged.merge(read_one(path)?).map_err(|error| anyhow!("{}: {error}", path.display()))
    })
}

fn read_one(path: &Path) -> Result<Kubeconfig> {
    let mut file =
        Kubeconfig::read_from(path).map_err(|error| anyhow!("{}: {}", path.display(), root_cause(&error)))?;
    // kubectl writes an empty name where a file has no current context, and a later file may then set it.
    file.current_context.take_if(|name| name.is_empty());
    Ok(file)
}
