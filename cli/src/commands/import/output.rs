//! Prints manifests with their fields in the order that a person would write them, and writes the files.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{manifest, view::output::OutputFormat};

/// The fields that come first wherever they occur, in this order. Others follow by name, and then [`LAST_FIELDS`].
#[rustfmt::skip]
const FIRST_FIELDS: [&str; 66] = [
    "apiVersion", "kind", "enabled", "create", "name", "fullName", "namespace", "metadata", "type",
    "schedule", "timeZone", "per", "before", "timeout", "retries",
    "image", "imagePullPolicy", "imagePullSecrets", "containerName", "replicas",
    "minReplicas", "maxReplicas", "command", "args", "className", "hosts", "host", "path", "key", "operator",
    "containerPort", "port", "targetPort", "selector", "podSelector", "policyTypes", "ports",
    "config", "env", "envFrom", "files", "resources", "requests", "httpGet", "tcpSocket", "grpc", "exec",
    "defaultReadinessProbe", "startupProbe", "readinessProbe", "livenessProbe", "securityContext", "serviceAccount",
    "service", "extraServices", "ingress", "httpRoute", "autoscaling", "disruptionBudget", "deployment",
    "commonLabels", "labels", "annotations", "podLabels", "podAnnotations", "podSpec",
];
const LAST_FIELDS: [&str; 10] = [
    "initContainers",
    "containers",
    "volumes",
    "workers",
    "cronJobs",
    "hooks",
    "secrets",
    "patches",
    "objects",
    "$patch",
];
/// The maps whose keys are the user's, and so are in alphabetical order.
const USER_MAPS: [&str; 10] = [
    "annotations",
    "commonLabels",
    "config",
    "data",
    "files",
    "labels",
    "matchLabels",
    "podAnnotations",
    "podLabels",
    "stringData",
];

struct Ordered<'a> {
    /// The name of the field that holds `value`.
    field: &'a str,
    value: &'a Value,
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Array(items) => {
                serializer.collect_seq(items.iter().map(|value| Ordered { field: self.field, value }))
            }
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                if !USER_MAPS.contains(&self.field) {
                    let position = |list: &[&str], key: &str| list.iter().position(|known| *known == key);
                    fields.sort_by_key(|(key, _)| {
                        (position(&LAST_FIELDS, key), position(&FIRST_FIELDS, key).unwrap_or(usize::MAX))
                    });
                }
                serializer
                    .collect_map(fields.into_iter().map(|(field, value)| (field, Ordered { field, value })))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

pub fn serialize(format: OutputFormat, objects: &[Value]) -> Result<String> {
    match format {
        OutputFormat::Json => format.serialize_manifests(objects),
        OutputFormat::Yaml => objects.iter().map(to_yaml_document).collect(),
    }
}

fn to_yaml_document(object: &Value) -> Result<String> {
    let ordered = Ordered { field: "", value: object };
    let yaml = serde_saphyr::to_string(&ordered)?;
    // YAML has many ways to misread text. JSON is YAML too, and has none.
    let reads_back =
        manifest::parse(yaml.as_bytes()).is_ok_and(|parsed| parsed.objects.first() == Some(object));
    Ok(format!("---\n{}", if reads_back { yaml } else { serde_json::to_string_pretty(&ordered)? + "\n" }))
}

/// Refuses output files that would replace the input or each other, or that would show Secrets on a terminal.
pub fn check_paths(secrets: Option<&Path>, rest: Option<&Path>, inputs: &[PathBuf]) -> Result<()> {
    let mut taken: Vec<_> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
    for (flag, path) in [("--secrets", secrets), ("--rest", rest)] {
        let Some(path) = path else { continue };
        let is_file = path != "-" && !path.starts_with("/dev") && (path.is_file() || !path.exists());
        ensure!(is_file, "{flag} needs a plain file, and {} is none", path.display());
        let resolved = resolve(path)?;
        ensure!(
            !taken.contains(&resolved),
            "{flag} would replace {}, which this command uses too; name another file",
            path.display()
        );
        taken.push(resolved);
    }
    Ok(())
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

/// Writes a file that only the user can read. Renaming a new file into place also tightens the mode of an old one.
pub fn write_private_file(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let path = resolve(path)?;
        // Only the error's kind is kept, because its message names the temporary file.
        let mut file =
            tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).map_err(|error| error.kind())?;
        file.write_all(text.as_bytes())?;
        file.persist(&path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
