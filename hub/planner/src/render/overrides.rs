//! Customises a spec for one cluster: first its overrides, in order, and then its variables.

use flotilla_crds::{WebAppSpec, blocks::StringMap, without_nulls};
use flotilla_proto::{ClusterName, GroupKind};
use serde_json::{Value, json};

use super::merge::{merge, merge_child, merge_pod_spec};
use crate::revision::{Revision, variables};

/// The paths at which variables are expanded. A star stands for every item of a list, or every value of a map, and
/// two stars for every string below.
pub(crate) const VARIABLE_FIELDS: [&str; 19] = [
    "config/*",
    "files/*",
    "env/*/value",
    "args/*",
    "podAnnotations/*",
    "deployment/annotations/*",
    "serviceAccount/annotations/*",
    "service/annotations/*",
    "extraServices/*/annotations/*",
    "ingress/annotations/*",
    "ingress/hosts/*",
    "ingress/tls/*/hosts/*",
    "httpRoute/hostnames/*",
    "podSpec/**",
    "workers/**",
    "cronJobs/**",
    "hooks/**",
    "objects/**",
    "patches/**",
];

/// The CRD has these limits for the spec and for each override, but cannot check their sum.
const LIST_LIMITS: [(&str, usize); 4] =
    [("workers", 16), ("cronJobs", 16), ("objects", 100), ("patches", 64)];

/// Returns the indices of the overrides that apply to a cluster.
pub(crate) fn overrides_for(spec: &WebAppSpec, cluster: &ClusterName, labels: &StringMap) -> Vec<usize> {
    let overrides = spec.overrides.iter().flatten().enumerate();
    overrides.filter(|(_, entry)| entry.applies_to(cluster, labels)).map(|(index, _)| index).collect()
}

/// Applies the overrides with these indices. Returns the cluster's spec, and the registry that the overrides ask for.
pub(super) fn apply(
    Revision { spec, renderer, .. }: &Revision,
    indices: &[usize],
    cluster: &ClusterName,
    labels: &StringMap,
) -> Result<(WebAppSpec, Option<String>), String> {
    let (mut merged, registry) = merge_all(spec, indices);
    check_limits(&merged)?;
    for path in
        VARIABLE_FIELDS.into_iter().filter(|path| *path != "podSpec/**" || renderer.expands_pod_spec())
    {
        for_each_string(&mut merged, path, &mut |text| {
            variables::expand(text, cluster, labels).map(|expanded| *text = expanded)
        })?;
    }
    let merged = serde_json::from_value(merged)
        .map_err(|error| format!("the overrides give no valid spec: {error}"))?;
    Ok((merged, registry))
}

/// Works like `apply`, but expands no variable and checks nothing.
pub(super) fn merge_all(spec: &WebAppSpec, indices: &[usize]) -> (Value, Option<String>) {
    let mut merged = without_nulls(json!(WebAppSpec { overrides: None, ..spec.clone() }));
    let mut registry = None;
    for entry in indices.iter().filter_map(|&index| spec.overrides.as_ref()?.get(index)) {
        registry = entry.registry.clone().or(registry);
        let Value::Object(fields) = without_nulls(json!(entry)) else { continue };
        apply_unset(&mut merged, fields.get("unset").unwrap_or(&Value::Null));
        for (name, value) in fields {
            match name.as_str() {
                "name" | "clusters" | "selector" | "registry" | "unset" => {}
                "env" | "podSpec" => merge_pod_spec(&mut merged, json!({name: value})),
                "workers" | "cronJobs" | "objects" | "patches" => merge_entries(&mut merged, &name, value),
                _ => merge(&mut merged, json!({name: value})),
            }
        }
    }
    (merged, registry)
}

fn check_limits(merged: &Value) -> Result<(), String> {
    for (field, limit) in LIST_LIMITS {
        let count = merged[field].as_array().map_or(0, Vec::len);
        if count > limit {
            return Err(format!(
                "{field} has {count} entries once the overrides are merged, over the limit of {limit}; remove some, or \
                 split the app"
            ));
        }
    }
    Ok(())
}

/// Returns what identifies an entry of a list: `KIND/NAME` for an object or a patch, and otherwise its name.
fn entry_key(entry: &Value) -> String {
    let parts = [&entry["kind"], &entry["name"], &entry["metadata"]["name"]];
    parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("/")
}

/// Merges an override's workers, cron jobs, objects or patches into the spec's.
fn merge_entries(spec: &mut Value, field: &str, additions: Value) {
    let mut entries = spec[field].as_array().cloned().unwrap_or_default();
    let group = |object: &Value| GroupKind::of(object).map(|kind| kind.group);
    for addition in additions.as_array().into_iter().flatten().cloned() {
        let is_same = |entry: &&mut Value| {
            entry_key(entry) == entry_key(&addition)
                && (addition["apiVersion"].is_null() || group(entry) == group(&addition))
        };
        // Applying two patches in turn has the effect of merging them.
        let Some(entry) = entries.iter_mut().find(is_same).filter(|_| field != "patches") else {
            entries.push(addition);
            continue;
        };
        if field == "cronJobs" && (addition.get("per").is_some() || addition.get("perLabel").is_some()) {
            (entry["per"], entry["perLabel"]) = (Value::Null, Value::Null);
        }
        merge_child(entry, addition);
    }
    spec[field] = entries.into();
}

/// Removes the map keys and the named list items that an override's `unset` lists.
fn apply_unset(spec: &mut Value, unset: &Value) {
    for (field, names) in unset.as_object().into_iter().flatten() {
        let is_listed = |name: &Value| names.as_array().is_some_and(|names| names.contains(name));
        match spec.get_mut(field) {
            Some(Value::Object(entries)) => entries.retain(|key, _| !is_listed(&json!(key))),
            Some(Value::Array(items)) => items.retain(|item| !is_listed(&json!(entry_key(item)))),
            _ => {}
        }
    }
}

/// Visits each string at one of the [`VARIABLE_FIELDS`], and stops at the first error.
pub(crate) fn for_each_string(
    value: &mut Value,
    path: &str,
    visit: &mut impl FnMut(&mut String) -> Result<(), String>,
) -> Result<(), String> {
    let (step, rest) = path.split_once('/').unwrap_or((path, ""));
    let rest = if step == "**" { step } else { rest };
    match (step, value) {
        ("" | "**", Value::String(text)) => visit(text),
        ("*" | "**", Value::Array(items)) => {
            items.iter_mut().try_for_each(|item| for_each_string(item, rest, visit))
        }
        ("*" | "**", Value::Object(fields)) => {
            fields.values_mut().try_for_each(|field| for_each_string(field, rest, visit))
        }
        (name, value) => value.get_mut(name).map_or(Ok(()), |field| for_each_string(field, rest, visit)),
    }
}
