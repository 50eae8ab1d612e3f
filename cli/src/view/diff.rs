//! Differences between Kubernetes objects, as unified diffs of their YAML.

use anyhow::Result;
use serde_json::Value;
use similar::TextDiff;

use super::{output::OutputFormat, text};

const CONTEXT_LINES: usize = 2;

/// Returns a sanitized diff whose hunks are headed by `title`, or an empty string if the objects are equal. Pass null
/// for an object that does not exist.
pub fn unified(title: &str, old: &Value, new: &Value) -> Result<String> {
    let (old_yaml, new_yaml) = (to_yaml(old)?, to_yaml(new)?);
    let diff =
        TextDiff::from_lines(&old_yaml, &new_yaml).unified_diff().context_radius(CONTEXT_LINES).to_string();
    let format_line = |line: &str| {
        let is_hunk_header = line.starts_with("@@");
        if is_hunk_header { format!("@@ {title}\n") } else { text::sanitize(line) + "\n" }
    };
    Ok(diff.lines().map(format_line).collect())
}

/// Returns a diff without its context lines.
pub fn changed_lines(diff: &str) -> String {
    diff.split_inclusive('\n').filter(|line| !line.starts_with(' ')).collect()
}

fn to_yaml(object: &Value) -> Result<String> {
    if object.is_null() { Ok(String::new()) } else { OutputFormat::Yaml.serialize(object) }
}
