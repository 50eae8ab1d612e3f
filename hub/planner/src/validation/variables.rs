//! Warns about text that looks like a cluster variable, but will not be expanded.

use std::collections::BTreeMap;

use flotilla_crds::{Rollout, WebAppSpec, without_nulls};
use serde_json::{Value, json};

use crate::{
    render::{VARIABLE_FIELDS, for_each_string},
    revision::variables::mentions,
};

/// Returns at most one warning for each field of the spec and of each override.
pub(super) fn warnings(spec: &WebAppSpec) -> Vec<String> {
    let mut warnings = BTreeMap::new();
    // A mistake in a check's variables is an error, which `check_spec` reports.
    let without_checks = spec.rollout.clone().map(|rollout| Rollout { checks: None, ..rollout });
    check_layer(
        "spec",
        json!(WebAppSpec { overrides: None, rollout: without_checks, ..spec.clone() }),
        &mut warnings,
    );
    for (index, entry) in spec.overrides.iter().flatten().enumerate() {
        check_layer(&format!("spec.overrides[{index}]"), json!(entry), &mut warnings);
    }
    warnings.into_iter().map(|(field, warning)| format!("{field}: {warning}")).collect()
}

fn check_layer(prefix: &str, layer: Value, warnings: &mut BTreeMap<String, String>) {
    let mut layer = without_nulls(layer);
    let mut warn = |field: &str, text: String, why: &str| {
        warnings.entry(format!("{prefix}.{field}")).or_insert(format!("{text} stays as typed, since {why}"));
    };

    // Where variables work, only a malformed one is a mistake. Each string is emptied once it has been checked.
    for path in VARIABLE_FIELDS {
        let field = path.split('/').next().unwrap_or(path);
        let mut check = |text: &mut String| {
            if let Some(mention) = mentions(&std::mem::take(text)).find(|mention| !mention.is_variable) {
                let why = "it is no variable; the two forms are $(cluster.name) and $(cluster.labels.KEY)";
                warn(field, mention.text, why);
            }
            Ok(())
        };
        for_each_string(&mut layer, path, &mut check).ok();
    }

    // In the strings that remain, variables do not work.
    for (field, value) in layer.as_object().into_iter().flatten() {
        if let Some(mention) = mentions(&value.to_string()).next().filter(|mention| mention.is_variable) {
            warn(field, mention.text, "variables do not work in this field");
        }
    }
}
