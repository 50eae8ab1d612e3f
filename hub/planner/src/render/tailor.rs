//! Fits a spec to one cluster: its overrides in order, and then its variables.

use std::collections::BTreeMap;

use flotilla_crds::{WebAppSpec, blocks::StringMap, without_nulls};
use flotilla_proto::ClusterName;
use serde_json::{Value, json};

use super::{
    merge::{merge, merge_pod},
    variables::{expand, first_lookalike},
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
    labels: &StringMap,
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

/// A warning for each field in which something that looks like a variable will stay as it was typed.
pub(crate) fn unexpanded_variables(spec: &WebAppSpec) -> Vec<String> {
    let mut whole = without_nulls(json!(spec));
    let overrides = whole.as_object_mut().and_then(|fields| fields.remove("overrides"));
    let overrides =
        overrides.and_then(|list| serde_json::from_value::<Vec<Value>>(list).ok()).unwrap_or_default();
    let parts =
        overrides.into_iter().enumerate().map(|(index, part)| (format!("spec.overrides[{index}]"), part));

    let mut warnings = BTreeMap::new();
    for (place, mut part) in [("spec".to_owned(), whole)].into_iter().chain(parts) {
        for path in WITH_VARIABLES {
            let field = format!("{place}.{}", path.split('/').next().unwrap_or(path));
            let mut check = |text: &mut String| {
                if let Some((written, _)) = first_lookalike(&std::mem::take(text), true) {
                    let why = "is no variable; the two forms are $(cluster.name) and $(cluster.labels.KEY)";
                    warnings
                        .entry(field.clone())
                        .or_insert(format!("{written} stays as typed, since it {why}"));
                }
                Ok(())
            };
            each_text(&mut part, path, &mut check).ok();
        }
        // The texts in which variables work have been emptied by now.
        for (name, value) in part.as_object().into_iter().flatten() {
            if let Some((written, true)) = first_lookalike(&value.to_string(), false) {
                let why = "variables do not work in this field";
                warnings
                    .entry(format!("{place}.{name}"))
                    .or_insert(format!("{written} stays as typed, since {why}"));
            }
        }
    }
    warnings.into_iter().map(|(field, warning)| format!("{field}: {warning}")).collect()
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
