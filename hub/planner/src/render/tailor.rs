//! Fits a spec to one cluster: its overrides in order, and then its variables.

use flotilla_crds::{WebAppSpec, blocks::Strings, without_nulls};
use flotilla_proto::ClusterName;
use serde_json::{Value, json};

use super::{
    merge::{merge, merge_pod},
    variables::expand,
};

/// Where variables work. A star is every item of a list, or every value of a map.
const WITH_VARIABLES: [&str; 13] = [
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
];

/// Also gives the registry that the overrides ask for.
pub(super) fn tailor(
    spec: &WebAppSpec,
    applying: &[usize],
    cluster: &ClusterName,
    labels: &Strings,
) -> Result<(WebAppSpec, Option<String>), String> {
    let (mut tailored, mut registry) =
        (without_nulls(json!(WebAppSpec { overrides: None, ..spec.clone() })), None);
    for change in applying.iter().filter_map(|&index| spec.overrides.as_ref()?.get(index)) {
        registry = change.registry.clone().or(registry);
        let Value::Object(fields) = without_nulls(json!(change)) else { continue };
        unset(&mut tailored, fields.get("unset").unwrap_or(&Value::Null));
        for (name, value) in fields {
            match name.as_str() {
                "clusters" | "selector" | "registry" | "unset" => {}
                "env" | "podSpec" => merge_pod(&mut tailored, json!({name: value})),
                _ => merge(&mut tailored, json!({name: value})),
            }
        }
    }
    for path in WITH_VARIABLES {
        each_text(&mut tailored, path, &mut |text| {
            expand(text, cluster, labels).map(|expanded| *text = expanded)
        })?;
    }
    Ok((
        serde_json::from_value(tailored)
            .map_err(|error| format!("the overrides give no valid spec: {error}"))?,
        registry,
    ))
}

fn unset(spec: &mut Value, unset: &Value) {
    for (field, names) in unset.as_object().into_iter().flatten() {
        let is_named = |name: &Value| names.as_array().is_some_and(|names| names.contains(name));
        match spec.get_mut(field) {
            Some(Value::Object(entries)) => entries.retain(|key, _| !is_named(&json!(key))),
            Some(Value::Array(items)) => items.retain(|item| !is_named(&item["name"])),
            _ => {}
        }
    }
}

fn each_text(
    value: &mut Value,
    path: &str,
    visit: &mut impl FnMut(&mut String) -> Result<(), String>,
) -> Result<(), String> {
    let (step, rest) = path.split_once('/').unwrap_or((path, ""));
    match (step, value) {
        ("", Value::String(text)) => visit(text),
        ("*", Value::Array(items)) => items.iter_mut().try_for_each(|item| each_text(item, rest, visit)),
        ("*", Value::Object(fields)) => {
            fields.values_mut().try_for_each(|field| each_text(field, rest, visit))
        }
        (name, value) => value.get_mut(name).map_or(Ok(()), |field| each_text(field, rest, visit)),
    }
}
