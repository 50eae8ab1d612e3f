//! Finds the smallest patch that turns one object into another, under the planner's rules for merging.

use flotilla_planner::env_references;
use serde_json::{Map, Value, json};

use crate::commands::import::fields::{copy_fields, entries, text};

#[derive(Clone, Copy)]
pub struct DiffOptions {
    /// Whether the patch may remove things. A `podSpec` cannot.
    pub deletes: bool,
    /// Whether every list must keep its order. Otherwise the order counts only where it changes what a pod does.
    pub keeps_order: bool,
}

/// Returns `None` if the objects are equivalent. A merge cannot reorder a list, so the patch deletes such a list, and a
/// second diff then adds it again.
pub fn diff(actual: &Value, wanted: &Value, options: DiffOptions) -> Option<Value> {
    let removed_keys = entries(actual).filter(|(key, _)| wanted.get(key).is_none());
    let changes: Map<_, _> = entries(wanted)
        .chain(removed_keys)
        .filter_map(|(key, _)| Some((key.clone(), diff_field(key, &actual[key], &wanted[key], options)?)))
        .collect();
    (!changes.is_empty()).then_some(Value::Object(changes))
}

fn deletion() -> Value {
    json!({"$patch": "delete"})
}

fn diff_field(key: &str, actual: &Value, wanted: &Value, options: DiffOptions) -> Option<Value> {
    match (actual, wanted) {
        _ if actual == wanted => None,
        // These maps are never deleted whole, because Flotilla has entries of its own in them.
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null)
            if ["metadata", "labels", "annotations"].contains(&key) =>
        {
            diff(actual, wanted, options)
        }
        (_, Value::Null) => options.deletes.then(deletion),
        (Value::Object(_), Value::Object(_)) => diff(actual, wanted, options),
        (Value::Array(actual), Value::Array(wanted)) if !list_keys(key).is_empty() => {
            diff_list(key, actual, wanted, options)
        }
        // A quantity may be written as a number or as text.
        (Value::String(text), Value::Number(number)) if *text == number.to_string() => None,
        _ => Some(wanted.clone()),
    }
}

/// Returns the fields that identify the items of a list. A list that has none is replaced as a whole.
fn list_keys(list: &str) -> &'static [&'static str] {
    match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" | "resourceClaims"
        | "schedulingGates" | "secrets" => &["name"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "ports" => &["containerPort", "port", "protocol"],
        "hostAliases" => &["ip"],
        "topologySpreadConstraints" => &["topologyKey", "whenUnsatisfiable"],
        _ => &[],
    }
}

fn diff_list(list: &str, actual: &[Value], wanted: &[Value], options: DiffOptions) -> Option<Value> {
    let key_of = |item: &Value| copy_fields(item, list_keys(list));
    let find = |items: &[Value], item: &Value| items.iter().position(|other| key_of(other) == key_of(item));

    // A merge leaves the items that exist where they are, and appends the new ones.
    let kept = actual.iter().filter_map(|item| find(wanted, item));
    let added = (0..wanted.len()).filter(|&index| find(actual, &wanted[index]).is_none());
    let order: Vec<_> = kept.chain(added).collect();
    // A podSpec can place the main container, so its containers are worth listing even if they are out of order.
    let can_reorder = list == "containers" && !options.deletes;
    if !can_reorder && !is_order_acceptable(list, wanted, &order, options) {
        return options.deletes.then(deletion);
    }

    let with_key = |item: &Value, patch: Value| -> Value {
        entries(&key_of(item))
            .chain(entries(&patch))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut patches = Vec::new();
    for item in wanted {
        let Some(existing) = find(actual, item).map(|index| &actual[index]) else {
            patches.push(item.clone());
            continue;
        };
        // The planner replaces a variable, and a volume whose source changes, where it merges other items.
        let has_new_source = list == "volumes" && entries(item).any(|(key, _)| existing.get(key).is_none());
        if (list == "env" || has_new_source) && existing != item {
            patches.push(item.clone());
        } else {
            patches.extend(diff(existing, item, options).map(|patch| with_key(item, patch)));
        }
    }
    let removed = actual.iter().filter(|item| options.deletes && find(wanted, item).is_none());
    patches.extend(removed.map(|item| with_key(item, deletion())));
    (!patches.is_empty()).then_some(Value::Array(patches))
}

/// `order` has the position in `wanted` of each item that a merge would give.
fn is_order_acceptable(list: &str, wanted: &[Value], order: &[usize], options: DiffOptions) -> bool {
    match list {
        _ if order.is_sorted() => true,
        _ if options.keeps_order => false,
        "containers" | "initContainers" => false,
        // A variable can read only those that come before it.
        "env" => order.iter().enumerate().all(|(position, &reader)| {
            env_references(text(&wanted[reader]["value"])).into_iter().all(|(_, name)| {
                let source = wanted.iter().position(|entry| entry["name"] == name);
                source.is_none_or(|source| (source < reader) == order[..position].contains(&source))
            })
        }),
        _ => true,
    }
}

/// Returns the path of each field that a patch changes, such as `spec.replicas`.
pub fn changed_fields(patch: &Value) -> Vec<String> {
    let paths = |(key, field): (&String, &Value)| match changed_fields(field) {
        nested if nested.is_empty() || *field == deletion() => vec![key.clone()],
        nested => nested.into_iter().map(|path| format!("{key}.{path}")).collect(),
    };
    entries(patch).flat_map(paths).collect()
}
