//! Leaves one entry for each variable of a container, with the value that a kubelet would have given it.
//!
//! Kubernetes accepts a name twice in `env`, but server-side apply, which agents use, does not. A kubelet goes through
//! the list in order: a later entry replaces an earlier one, and `$(NAME)` expands to the value that `NAME` has so far.

use serde_json::{Value, json};

/// Rewrites an `env` list, and gives a note for each way in which the container's environment will differ.
pub fn remove_repeats(env: &mut Vec<Value>) -> Vec<String> {
    let mut notes = Vec::new();
    let mut at = 0;
    while at < env.len() {
        let name = env[at]["name"].as_str().unwrap_or_default().to_owned();
        let Some(next) = (at + 1..env.len()).find(|&later| env[later]["name"] == name) else {
            at += 1;
            continue;
        };
        if is_optional(&env[next]) {
            notes.push(format!(
                "{name} is set twice, and only its later, optional source is kept; where that source is missing, {name} no longer falls back on its earlier value"
            ));
        }

        // The entries up to and including the next of this name see this value.
        let readers = at + 1..=next;
        let is_read = env[readers.clone()].iter().any(|entry| replaced(entry, &name, "").is_some());
        let literal = env[at]["value"].as_str().unwrap_or_default();
        let replacement = if !is_read || (env[at]["valueFrom"].is_null() && !literal.contains('$')) {
            let literal = literal.to_owned();
            env.remove(at);
            Replacement { text: literal, readers: at..next }
        } else {
            let alias = unused_name(env, &name);
            notes.push(format!(
                "{name} is set twice, and its earlier value is used, so that is now named {alias}"
            ));
            env[at]["name"] = json!(alias);
            Replacement { text: format!("$({alias})"), readers: at + 1..next + 1 }
        };
        for entry in &mut env[replacement.readers] {
            if let Some(value) = replaced(entry, &name, &replacement.text) {
                entry["value"] = json!(value);
            }
        }
    }
    notes
}

/// What takes the place of a reference to a repeated variable, and in which entries.
struct Replacement {
    text: String,
    readers: std::ops::Range<usize>,
}

fn is_optional(entry: &Value) -> bool {
    entry["valueFrom"].as_object().into_iter().flatten().any(|(_, source)| source["optional"] == true)
}

fn unused_name(env: &[Value], name: &str) -> String {
    let is_taken =
        |alias: &str| env.iter().any(|entry| entry["name"] == alias || replaced(entry, alias, "").is_some());
    (1..).map(|number| format!("{name}_EARLIER_{number}")).find(|alias| !is_taken(alias)).unwrap_or_default()
}

/// An entry's value with `text` in place of each `$(name)`, or `None` if it has no such reference.
fn replaced(entry: &Value, name: &str, text: &str) -> Option<String> {
    let mut value = entry["value"].as_str()?.to_owned();
    let mut references = flotilla_planner::env_references(&value);
    references.retain(|(_, found)| *found == name);
    let places: Vec<_> = references.into_iter().map(|(place, _)| place).collect();
    for place in places.iter().rev() {
        value.replace_range(place.clone(), text);
    }
    (!places.is_empty()).then_some(value)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The environment that a kubelet builds. It shares no code with the rewrite.
    fn environment(env: &[Value]) -> BTreeMap<String, String> {
        let mut known = BTreeMap::<String, String>::new();
        for entry in env {
            let mut value =
                entry["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap_or_default().to_owned();
            let mut rest = entry["value"].as_str().unwrap_or_default();
            while !rest.is_empty() {
                let (text, length) = match rest.strip_prefix("$(").and_then(|inner| inner.split_once(')')) {
                    Some((name, _)) => {
                        (known.get(name).map_or(&rest[..name.len() + 3], String::as_str), name.len() + 3)
                    }
                    None if rest.starts_with("$$") => ("$", 2),
                    None => (&rest[..1], 1),
                };
                value += text;
                rest = &rest[length..];
            }
            known.insert(entry["name"].as_str().unwrap().into(), value);
        }
        known
    }

    fn entries(list: &[(&str, &str)]) -> Vec<Value> {
        list.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    #[test]
    fn an_earlier_literal_goes_into_the_entries_that_read_it() {
        let mut env = entries(&[("A", "1"), ("B", "$(A) $$(A)"), ("A", "$(A):2"), ("C", "$(A)")]);
        assert_eq!(remove_repeats(&mut env), [""; 0]);
        assert_eq!(env, entries(&[("B", "1 $$(A)"), ("A", "1:2"), ("C", "$(A)")]));
    }

    #[test]
    fn what_cannot_be_kept_exactly_gets_a_note() {
        let optional = json!({"secretKeyRef": {"name": "s", "key": "k", "optional": true}});
        let mut env = vec![json!({"name": "A", "value": "1"}), json!({"name": "A", "valueFrom": optional})];
        assert!(remove_repeats(&mut env)[0].contains("no longer falls back"));
        let mut env = entries(&[("A", "$(HOME)"), ("A", "$(A)/bin")]);
        assert!(remove_repeats(&mut env)[0].contains("now named A_EARLIER_1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn every_variable_keeps_its_value_and_is_listed_once(
            list in prop::collection::vec(("[ABC]", r"(\$\([ABC]\)|\$|\(|\)|A|x){0,4}", prop::bool::weighted(0.2)), 0..7)
        ) {
            let entry = |(name, value, has_source): (String, String, bool)| match has_source {
                true => json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": value}}}),
                false => json!({"name": name, "value": value}),
            };
            let mut env: Vec<_> = list.into_iter().map(entry).collect();
            let before = environment(&env);
            let notes = remove_repeats(&mut env);
            let mut after = environment(&env);
            prop_assert_eq!(after.len(), env.len());
            prop_assert_eq!(after.len(), before.len() + notes.len());
            after.retain(|name, _| before.contains_key(name));
            prop_assert_eq!(after, before);
        }
    }
}
