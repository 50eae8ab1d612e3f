//! Where each field of an app's placement and rollout comes from, and how far the apps that it depends on are.

use flotilla_crds::{PolicyField, Stored, WebApp, WebAppSpec, without_nulls};
use flotilla_proto::truncate_message;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    app::WebAppExt,
    client::ObservedFleet,
    view::{policies::describe_origin, text},
};

#[derive(Serialize)]
pub struct FieldSource {
    path: String,
    /// App, Default or Enforced.
    origin: String,
    policy: Option<String>,
    /// The value as JSON, cut off after 512 bytes.
    value: String,
    #[serde(skip)]
    description: String,
}

#[derive(Serialize)]
pub struct DependencyView {
    name: String,
    exists: bool,
    ready: bool,
    message: String,
}

/// Returns the fields sorted by path. A policy's field takes the place of the app's own.
pub fn field_sources(own: &WebAppSpec, from_policies: &[PolicyField]) -> Vec<FieldSource> {
    let mut own_fields = Vec::new();
    for (block, fields) in [("placement", json!(own.placement)), ("rollout", json!(own.rollout))] {
        let Value::Object(fields) = without_nulls(fields) else { continue };
        for (name, value) in fields {
            match value {
                Value::Array(checks) if name == "checks" => {
                    own_fields.extend(checks.into_iter().map(|check| {
                        (format!("rollout.checks[{}]", check["name"].as_str().unwrap_or_default()), check)
                    }))
                }
                value => own_fields.push((format!("{block}.{name}"), value)),
            }
        }
    }
    own_fields.retain(|(path, _)| from_policies.iter().all(|field| field.path != *path));
    let own_sources = own_fields.into_iter().map(|(path, value)| FieldSource {
        path,
        origin: "App".into(),
        policy: None,
        value: truncate_message(&value.to_string()),
        description: "app".into(),
    });
    let policy_sources = from_policies.iter().map(|field| FieldSource {
        path: field.path.clone(),
        origin: field.origin.to_string(),
        policy: Some(field.policy.clone()),
        value: field.value.clone(),
        description: describe_origin(field),
    });
    let mut sources: Vec<_> = own_sources.chain(policy_sources).collect();
    sources.sort_by(|a, b| a.path.cmp(&b.path));
    sources
}

/// Returns a table after an empty line, or nothing if every field is the app's own.
pub fn format_sources(sources: &[FieldSource]) -> String {
    if sources.iter().all(|source| source.policy.is_none()) {
        return String::new();
    }
    let rows = sources
        .iter()
        .map(|source| vec![source.path.clone(), source.description.clone(), source.value.clone()]);
    format!("\n{}", text::table(&["FIELD", "FROM", "VALUE"], rows))
}

pub fn dependencies(app: &Stored<WebApp>, fleet: &ObservedFleet) -> Vec<DependencyView> {
    let view_of = |name: &str| {
        let readiness = fleet.neighbour(&app.id(), name).map(|other| other.readiness());
        DependencyView {
            name: name.into(),
            exists: readiness.is_some(),
            ready: readiness.as_ref().is_some_and(|readiness| readiness.is_ready),
            message: readiness.map_or("it does not exist", |readiness| readiness.message).into(),
        }
    };
    app.dependencies().map(view_of).collect()
}

impl DependencyView {
    pub fn line(&self) -> (&'static str, String) {
        ("Needs", format!("{}: {}", self.name, self.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enforced_field_takes_the_place_of_the_apps_own() {
        let own = json!({"image": "a", "placement": {"all": true}, "rollout": {"deadline": "1h"}});
        let fields = json!([
            {"path": "rollout.deadline", "policy": "prod", "origin": "Enforced", "value": "\"5m\""},
            {"path": "placement.count", "policy": "base", "origin": "Default", "value": "2"},
        ]);
        let (own, fields): (_, Vec<_>) = serde_json::from_value(json!([own, fields])).unwrap();
        let expected = r#"
FIELD              FROM               VALUE
placement.all      app                true
placement.count    default of base    2
rollout.deadline   enforced by prod   "5m"
"#;
        assert_eq!(format_sources(&field_sources(&own, &fields)), expected);
        assert_eq!(format_sources(&field_sources(&own, &[])), "");
    }
}
