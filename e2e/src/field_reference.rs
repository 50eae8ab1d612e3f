//! Generates the field reference from the CRDs' schemas.

use serde_json::{Value, json};

/// Fields whose types come from Kubernetes, whose documentation describes them.
pub(crate) const FROM_KUBERNETES: [&str; 12] = [
    "env",
    "envFrom",
    "resources",
    "securityContext",
    "readinessProbe",
    "livenessProbe",
    "startupProbe",
    "imagePullSecrets",
    "strategy",
    "metrics",
    "behavior",
    "conditions",
];

pub fn page(notice: &str) -> String {
    let mut page = format!(
        "<!-- {notice} -->\n\n# Field reference\n\nFields marked *Kubernetes* have the shape that they have there.\n"
    );
    let mut definitions = flotilla_crds::all_definitions();
    definitions.sort_by_key(|crd| crd.spec.names.kind != "WebApp");
    for crd in &definitions {
        let schema = &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!("\n## {}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n", crd.spec.names.kind);
        ["spec", "status"]
            .into_iter()
            .for_each(|part| add_rows(&mut page, part, &schema["properties"][part]));
    }
    page
}

fn add_rows(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_from_kubernetes = FROM_KUBERNETES.contains(&name.as_str()) && !path.ends_with("unset");
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let marks = [is_from_kubernetes.then_some(", *Kubernetes*"), is_required.then_some(", required")]
            .map(Option::unwrap_or_default)
            .concat();
        let description = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        *page += &format!("| `{path}.{name}` | {}{marks} | {description} |\n", type_name(field));

        // An override's blocks, extra Services and a worker's `deployment` repeat shapes that are listed once.
        let repeats = name == "extraServices"
            || (path.ends_with("workers[]") && name == "deployment")
            || (path.ends_with("overrides[]") && name != "unset");
        match field.get("items") {
            _ if is_from_kubernetes || repeats => {}
            Some(item) => add_rows(page, &format!("{path}.{name}[]"), item),
            None => add_rows(page, &format!("{path}.{name}"), field),
        }
    }
}

fn type_name(schema: &Value) -> String {
    match (schema["type"].as_str(), schema["enum"].as_array()) {
        (_, Some(choices)) => choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        (Some("array"), _) => format!("list of {}s", type_name(&schema["items"])),
        (Some("object"), _) if schema["additionalProperties"].is_object() => "map".into(),
        (Some(other), _) => other.into(),
        (None, _) => "integer or string".into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_flotilla_field_has_a_description() {
        let page = super::page("");
        assert_eq!(page.lines().filter(|row| row.ends_with("|  |")).collect::<Vec<_>>(), [""; 0]);
        assert!(page.contains("| `spec.service.ports[].nodePort` | integer |"));
    }
}
