//! A CycloneDX list of the crates that are compiled into the three programs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::options::VERSION;
use crate::{checkout, sandbox::run, workspace};

pub fn document() -> Result<Value> {
    let mut cargo = checkout::cargo(workspace());
    cargo.args([
        "tree",
        "--locked",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--no-dedupe",
        "--format={p}|{l}",
    ]);
    let tree = run(cargo.args(["--package=flotilla", "--package=flotilla-hub", "--package=flotilla-agent"]))?;
    let crates: BTreeSet<_> = tree.lines().filter(|line| !line.is_empty()).collect();
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "flotilla", "version": VERSION}},
        "components": crates.into_iter().map(component).collect::<Result<Vec<_>>>()?,
    }))
}

/// Reads a line such as `serde v1.0.1|MIT OR Apache-2.0`. A crate of the workspace also has its path, before the bar.
fn component(line: &str) -> Result<Value> {
    let parse = || {
        let (package, licence) = line.rsplit_once('|')?;
        let mut words = package.split(' ');
        let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
        Some(json!({
            "type": "library",
            "name": name,
            "version": version,
            "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
            // Cargo once wrote a choice of licences with a slash.
            "licenses": [{"expression": licence.split('/').map(str::trim).collect::<Vec<_>>().join(" OR ")}],
        }))
    };
    parse().with_context(|| format!("cannot read this line of `cargo tree`: {line}"))
}
