//! Leaves one entry for each environment variable of a container, with the value that a kubelet would have given it.
//!
//! Kubernetes accepts a name twice in `env`, but server-side apply, which agents use, does not. A kubelet goes through
//! the list in order: a later entry replaces an earlier one, and `$(NAME)` expands to the value that `NAME` has so far.

use serde_json::{Value, json};

/// Rewrites an `env` list, and returns a note for each way in which the container's environment will differ.
pub fn remove_duplicates(env: &mut Vec<Value>) -> Vec<String> {
    let mut notes = Vec::new();
    let mut index = 0;
    while index < env.len() {
        let name = env[index]["name"].as_str().unwrap_or_default().to_owned();
        let Some(duplicate_index) = (index + 1..env.len()).find(|&later| env[later]["name"] == name) else {
            index += 1;
            continue;
        };
        if has_optional_source(&env[duplicate_index]) {
            notes.push(format!(
                "{name} is set twice, and only its later, optional source is kept; where that source is missing, \
                 {name} no longer falls back on its earlier value"
            ));
        }

        // The entries after this one, up to and including the duplicate, see this entry's value.
        let readers = index + 1..=duplicate_index;
        let is_read = env[readers.clone()].iter().any(|entry| refers_to(entry, &name));
        let value = env[index]["value"].as_str().unwrap_or_default().to_owned();
        let is_literal = env[index]["valueFrom"].is_null() && !value.contains('$');
        if is_literal || !is_read {
            replace_references(&mut env[readers], &name, &value);
            env.remove(index);
        } else {
            // The value is known only when the container starts, so the entry has to stay, under another name.
            let alias = unused_alias(env, &name);
            notes.push(format!(
                "{name} is set twice, and its earlier value is used, so that is now named {alias}"
            ));
            replace_references(&mut env[readers], &name, &format!("$({alias})"));
            env[index]["name"] = json!(alias);
        }
    }
    notes
}

fn has_optional_source(entry: &Value) -> bool {
    entry["valueFrom"].as_object().into_iter().flatten().any(|(_, source)| source["optional"] == true)
}

/// Returns a name for a variable's earlier value that no entry defines or refers to.
fn unused_alias(env: &[Value], name: &str) -> String {
    let is_used = |alias: &str| env.iter().any(|entry| entry["name"] == alias || refers_to(entry, alias));
    (1..).map(|number| format!("{name}_EARLIER_{number}")).find(|alias| !is_used(alias)).unwrap_or_default()
}

/// Returns the byte range of each `$(name)` in an entry's value.
fn reference_ranges(entry: &Value, name: &str) -> Vec<std::ops::Range<usize>> {
    let references = flotilla_planner::env_references(entry["value"].as_str().unwrap_or_default());
    references.into_iter().filter(|(_, referenced)| *referenced == name).map(|(range, _)| range).collect()
}

fn refers_to(entry: &Value, name: &str) -> bool {
    !reference_ranges(entry, name).is_empty()
}

/// Replaces each `$(name)` in the entries' values with `replacement`.
fn replace_references(entries: &mut [Value], name: &str, replacement: &str) {
    for entry in entries {
        let ranges = reference_ranges(entry, name);
        if let Some(Value::String(value)) = entry.get_mut("value") {
            // Working backwards keeps the remaining ranges valid.
            for range in ranges.into_iter().rev() {
                value.replace_range(range, replacement);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Returns the environment that a kubelet would build. It shares no code with the rewrite that it checks.
    /// An entry with a `fieldRef` gets the field's path as its value.
    fn kubelet_environment(env: &[Value]) -> BTreeMap<String, String> {
        let mut environment = BTreeMap::<String, String>::new();
        for entry in env {
            let mut value =
                entry["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap_or_default().to_owned();
            let mut input = entry["value"].as_str().unwrap_or_default();
            while !input.is_empty() {
                let reference = input.strip_prefix("$(").and_then(|rest| rest.split_once(')'));
                let (expansion, consumed) = match reference {
                    Some((name, _)) => {
                        let length = name.len() + "$()".len();
                        (environment.get(name).map_or(&input[..length], String::as_str), length)
                    }
                    None if input.starts_with("$$") => ("$", 2),
                    None => (&input[..1], 1),
                };
                value += expansion;
                input = &input[consumed..];
            }
            environment.insert(entry["name"].as_str().unwrap().into(), value);
        }
        environment
    }

    fn entries(pairs: &[(&str, &str)]) -> Vec<Value> {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    #[test]
    fn an_earlier_literal_is_substituted_into_the_entries_that_read_it() {
        let mut env = entries(&[("A", "1"), ("B", "$(A) $$(A)"), ("A", "$(A):2"), ("C", "$(A)")]);
        assert_eq!(remove_duplicates(&mut env), [""; 0]);
        assert_eq!(env, entries(&[("B", "1 $$(A)"), ("A", "1:2"), ("C", "$(A)")]));
    }

    #[test]
    fn a_duplicate_that_cannot_be_removed_without_a_trace_gets_a_note() {
        let optional = json!({"secretKeyRef": {"name": "s", "key": "k", "optional": true}});
        let mut env = vec![json!({"name": "A", "value": "1"}), json!({"name": "A", "valueFrom": optional})];
        assert!(remove_duplicates(&mut env)[0].contains("no longer falls back"));
        let mut env = entries(&[("A", "$(HOME)"), ("A", "$(A)/bin")]);
        assert!(remove_duplicates(&mut env)[0].contains("now named A_EARLIER_1"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn every_variable_keeps_its_value_and_is_listed_once(
            variables in prop::collection::vec(("[ABC]", r"(\$\([ABC]\)|\$|\(|\)|A|x){0,4}", prop::bool::weighted(0.2)), 0..7)
        ) {
            let entry = |(name, value, has_source): (String, String, bool)| match has_source {
                true => json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": value}}}),
                false => json!({"name": name, "value": value}),
            };
            let mut env: Vec<_> = variables.into_iter().map(entry).collect();
            let original = kubelet_environment(&env);
            let notes = remove_duplicates(&mut env);
            let mut rewritten = kubelet_environment(&env);
            prop_assert_eq!(rewritten.len(), env.len());
            // Each note stands for one alias that was added.
            prop_assert_eq!(rewritten.len(), original.len() + notes.len());
            rewritten.retain(|name, _| original.contains_key(name));
            prop_assert_eq!(rewritten, original);
        }
    }
}
