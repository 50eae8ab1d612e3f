//! Warns where merging `env` lists by name gives a variable another value than a kubelet would.
//!
//! A kubelet expands `$(NAME)` from the entries above it. A merge puts an entry in the place of the one that it repositions,
//! which may be above the variables that it refers to.

use std::{collections::BTreeSet, ops::Range};

use flotilla_crds::{WebAppSpec, blocks::RawObject};
use serde_json::{Value, json};

/// Returns the position and the name of each `$(NAME)` that a kubelet would try to expand in a variable's value.
pub fn env_references(value: &str) -> Vec<(Range<usize>, &str)> {
    let (mut references, mut at) = (Vec::new(), 0);
    while let Some(start) = value[at..].find('$').map(|offset| at + offset) {
        let rest = &value[start + 1..];
        at = start + 1;
        if rest.starts_with('$') {
            at += 1;
        } else if let Some((name, _)) = rest.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            at += name.len() + 2;
            references.push((start..at, name));
        }
    }
    references
}

/// One `env` list of a spec.
struct EnvLayer {
    path: String,
    container: String,
    entries: Vec<Value>,
}

/// Each override is checked as if it applied alone, since which ones apply together depends on the cluster.
pub(super) fn warnings(spec: &WebAppSpec) -> Vec<String> {
    let base = app_layer(spec, "spec", json!(spec.env));
    let pod = pod_layers("spec", &spec.pod_spec);
    let mut warnings = BTreeSet::new();
    check([&base].into_iter().chain(&pod), &mut warnings);
    for (index, entry) in spec.overrides.iter().flatten().enumerate() {
        let path = format!("spec.overrides[{index}]");
        let (env, pod_override) =
            (app_layer(spec, &path, json!(entry.env)), pod_layers(&path, &entry.pod_spec));
        if env.entries.is_empty() && pod_override.is_empty() {
            continue;
        }
        let unset = entry.unset.iter().flat_map(|unset| unset.env.iter().flatten());
        let mut base = app_layer(spec, "spec", json!(spec.env));
        base.entries.retain(|variable| unset.clone().all(|name| variable["name"] != *name));
        check([&base, &env].into_iter().chain(&pod).chain(&pod_override), &mut warnings);
    }
    warnings.into_iter().collect()
}

fn app_layer(spec: &WebAppSpec, path: &str, env: Value) -> EnvLayer {
    EnvLayer {
        path: format!("{path}.env"),
        container: spec.container_name().into(),
        entries: list(&env).to_vec(),
    }
}

fn pod_layers(path: &str, pod_spec: &Option<RawObject>) -> Vec<EnvLayer> {
    let pod_spec = json!(pod_spec);
    let mut layers = Vec::new();
    for field in ["containers", "initContainers"] {
        layers.extend(list(&pod_spec[field]).iter().enumerate().map(|(index, container)| EnvLayer {
            path: format!("{path}.podSpec.{field}[{index}].env"),
            container: name_of(container).into(),
            entries: list(&container["env"]).to_vec(),
        }));
    }
    layers
}

/// Works out each variable's position after the layers are merged, and checks its references against that.
fn check<'a>(layers: impl Iterator<Item = &'a EnvLayer>, warnings: &mut BTreeSet<String>) {
    let mut positions = std::collections::BTreeMap::<(&str, &str), usize>::new();
    for EnvLayer { path, container, entries } in layers {
        let mut listed = BTreeSet::new();
        for entry in entries {
            let (name, end) = (name_of(entry), positions.len());
            if !listed.insert(name) {
                warnings.insert(format!(
                    "{path} sets {name} twice, so a member may refuse it, and the first value is never used; set it once"
                ));
            }
            let position = *positions.entry((container, name)).or_insert(end);
            if position == end {
                continue;
            }
            for (_, used) in env_references(entry["value"].as_str().unwrap_or_default()) {
                if used == name {
                    warnings.insert(format!(
                        "{path}: {name} repositions the earlier {name}, so $({name}) cannot read that value; write it out"
                    ));
                } else if positions.get(&(container.as_str(), used)).is_some_and(|&other| other > position) {
                    warnings.insert(format!(
                        "{path}: {name} takes the place of the earlier {name}, which is above {used}, so $({used}) cannot read that value; list {used} before the earlier {name}"
                    ));
                }
            }
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn name_of(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(list: &[(&str, &str)]) -> Value {
        list.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    fn warnings_for(mut entry: Value) -> Vec<String> {
        entry["clusters"] = json!(["a"]);
        let spec = json!({"image": "shop", "env": env(&[("A", "1"), ("B", "$(A)")]), "overrides": [entry]});
        warnings(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_merge_that_breaks_a_reference_gets_a_warning() {
        let in_container =
            |name, list| json!({"podSpec": {"containers": [{"name": name, "env": env(list)}]}});
        for (entry, expected) in [
            (
                json!({"env": env(&[("A", "$(B)")])}),
                "spec.overrides[0].env: A takes the place of the earlier A",
            ),
            (json!({"env": env(&[("C", "3"), ("B", "$(C)")])}), "which is above C"),
            (json!({"env": env(&[("A", "$(A):2")])}), "$(A) cannot read that value"),
            (json!({"env": env(&[("C", "1"), ("C", "2")])}), "sets C twice"),
            (in_container("app", &[("A", "$(B)")]), "podSpec.containers[0].env: A takes the place"),
            (in_container("proxy", &[("A", "1"), ("A", "2")]), "podSpec.containers[0].env sets A twice"),
        ] {
            let found = warnings_for(entry);
            assert!(found.len() == 1 && found[0].contains(expected), "expected {expected:?} in {found:?}");
        }
    }

    #[test]
    fn a_merge_that_keeps_every_reference_gets_none() {
        for entry in [
            json!({"env": env(&[("A", "2"), ("B", "$(A) $$(B) $(HOME)"), ("C", "$(B) $(C)")])}),
            json!({"unset": {"env": ["A"]}, "env": env(&[("A", "$(B)")])}),
            json!({"podSpec": {"containers": [{"name": "proxy", "env": env(&[("A", "$(B)")])}]}}),
        ] {
            assert_eq!(warnings_for(entry), [""; 0]);
        }
    }
}
