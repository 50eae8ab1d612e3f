//! Reads the objects to import, from files or from a cluster, and prepares them for conversion.

mod check;
mod clean;
mod cluster;
mod env;
mod hook_timing;
mod jobs;
mod portable;
mod triage;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

#[cfg(test)]
pub use self::check::check_object;
pub use self::{
    clean::{clean_namespace, clean_rest},
    cluster::read_namespace,
    jobs::{PreparedJobs, prepare_jobs},
    triage::{InputNamespace, RestObject, triage},
};
use super::fields::kind_and_name;
use crate::manifest;

pub fn read_files(files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut all_objects = Vec::new();
    for file in files {
        let source = if file == "-" { "standard input".into() } else { file.display().to_string() };
        let objects = manifest::read(file)?;
        for (object, number) in objects.iter().zip(1..) {
            check::check_object(object)
                .with_context(|| format!("{source}: {} (object {number})", kind_and_name(object)))?;
        }
        all_objects.extend(objects);
    }
    Ok(all_objects)
}
