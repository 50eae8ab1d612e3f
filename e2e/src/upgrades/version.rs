//! The two versions of Flotilla that an upgrade involves: the checkout, and the last release.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{checkout::cargo, programs, sandbox::run, tools, workspace};

/// The commit of the last release.
const RELEASE: &str = "d51bdcff4dbefaa1e62f0b84d920955c465c0913";
const PROGRAMS: [&str; 4] = ["flotilla", "kubectl-flotilla", "flotilla-hub", "flotilla-agent"];

#[derive(Clone)]
pub struct Version {
    /// The folder that holds its programs.
    pub programs: PathBuf,
    /// The root of its source, which holds its charts and examples.
    pub source: PathBuf,
}

/// Returns the path of a fixture that was captured from the last release.
pub fn fixture(name: &str) -> PathBuf {
    workspace().join("e2e/fixtures").join(release_name()).join(name)
}

fn release_name() -> String {
    format!("release-{}", &RELEASE[..7])
}

impl Version {
    pub fn current() -> Result<Self> {
        Ok(Self { programs: programs::folder()?, source: workspace().to_owned() })
    }

    /// Builds the release from this repository's history, unless the user's cache has it already.
    pub fn released() -> Result<Self> {
        let folder = tools::cache()?.join(release_name());
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let lock = File::create(folder.join(".lock"))?;
        lock.lock()?;

        // Each folder gets its real name only once it is complete.
        let version = Self { programs: folder.join("bin"), source: folder.join("source") };
        if !version.source.exists() {
            let staging = tempfile::tempdir_in(&folder)?;
            export_source(staging.path())?;
            fs::rename(staging.keep(), &version.source)?;
        }
        if !version.programs.exists() {
            eprintln!("Building the released programs into {}. This happens once.", folder.display());
            run(version.cargo("build").args(PROGRAMS.map(|program| format!("--bin={program}"))))?;
            let staging = tempfile::tempdir_in(&folder)?;
            for program in PROGRAMS {
                fs::copy(build_folder().join("debug").join(program), staging.path().join(program))
                    .with_context(|| format!("cannot copy the released {program}"))?;
            }
            fs::rename(staging.keep(), &version.programs)?;
        }
        Ok(version)
    }

    /// Returns a Cargo command for this version's workspace, with its output in [`build_folder`].
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo(&self.source);
        command.args([subcommand, "--locked", "--workspace", "--target-dir"]).arg(build_folder());
        command
    }
}

/// Returns the release's target folder. It is separate because its programs have the same names as the
/// checkout's.
pub fn build_folder() -> PathBuf {
    workspace().join("target").join(release_name())
}

fn export_source(into: &Path) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    let mut git = Command::new("git");
    git.args(["archive", "--format=tar", "--output"]).arg(archive.path()).arg(RELEASE);
    run(git.current_dir(workspace())).with_context(|| {
        format!(
            "cannot read the released commit {RELEASE}; this needs a Git clone with its history, which \
             `git fetch --unshallow` adds to a shallow one"
        )
    })?;
    tar::Archive::new(archive.reopen()?).unpack(into).context("cannot unpack the released source")
}
