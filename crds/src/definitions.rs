//! The CustomResourceDefinitions, with the rules that no single field can carry.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{ExecRequest, LogRequest, MemberCluster, WebApp, patterns::DNS_LABEL};

const MAX_DESCRIPTION_BYTES: usize = 240;

/// On a CRD: the release that it comes from.
pub const VERSION_ANNOTATION: &str = "flotilla.dev/version";

/// Returns every definition that a hub uses.
pub fn all_definitions() -> Vec<CustomResourceDefinition> {
    let requests = [LogRequest::crd(), ExecRequest::crd()].map(|crd| {
        customize(crd, |root| {
            // What the audit log has recorded at the creation must be what the hub carries out.
            if let Some(spec) = root.properties.as_mut().and_then(|fields| fields.get_mut("spec")) {
                spec.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
                    rule: "self == oldSelf".into(),
                    message: Some("a request cannot be changed; create another".into()),
                    ..ValidationRule::default()
                });
            }
        })
    });
    definitions().into_iter().chain(requests).collect()
}

/// Returns the definitions of MemberCluster and WebApp, which hold the fleet's state.
pub fn definitions() -> [CustomResourceDefinition; 2] {
    let cluster = customize(MemberCluster::crd(), |root| {
        require_name(root, DNS_LABEL, "at most 63 lower-case letters, digits and inner hyphens");
        // A MemberCluster needs only a name and labels.
        root.required = None;
        set_default(root, "spec", json!({}));
    });
    let app = customize(WebApp::crd(), |root| {
        let requirement = "at most 63 lower-case letters, digits and inner hyphens, starting with a letter, \
                       because it names a Service";
        require_name(root, "^[a-z]([-a-z0-9]*[a-z0-9])?$", requirement);
        adapt_kubernetes_schemas(root, "");
        // With no status at all, kstatus tools would read a new WebApp as done.
        set_default(root, "status", json!({"observedGeneration": -1}));
    });
    [cluster, app]
}

/// Returns all the definitions as one YAML stream.
pub fn definitions_yaml() -> Result<String, serde_saphyr::ser::Error> {
    all_definitions().iter().map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?))).collect()
}

fn customize(
    mut crd: CustomResourceDefinition,
    change: impl Fn(&mut JSONSchemaProps),
) -> CustomResourceDefinition {
    let schemas = crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    schemas.for_each(change);
    crd.metadata.annotations = Some([(VERSION_ANNOTATION.into(), env!("CARGO_PKG_VERSION").into())].into());
    crd
}

/// Adjusts the schemas that come from Kubernetes types, recursively. `name` is the field that `schema`
/// describes.
fn adapt_kubernetes_schemas(schema: &mut JSONSchemaProps, name: &str) {
    // A Deployment accepts `cpu: 0.5`, which is neither an integer nor a string.
    let is_quantity = ["limits", "requests", "divisor", "value", "averageValue", "tolerance"].contains(&name);
    if is_quantity && schema.x_kubernetes_int_or_string == Some(true) {
        *schema = JSONSchemaProps {
            x_kubernetes_preserve_unknown_fields: Some(true),
            pattern: Some(
                r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$".into(),
            ),
            description: Some("A quantity, such as 500m, 0.5 or 128Mi.".into()),
            ..JSONSchemaProps::default()
        };
    }
    // Kubernetes' long descriptions would make a CRD too large for `kubectl apply`, so keep only the first
    // sentence.
    if let Some(text) = schema.description.as_mut().filter(|text| text.len() > MAX_DESCRIPTION_BYTES) {
        let first_full_stop = text.find(". ").into_iter().chain(text.find(".\n")).min();
        text.truncate(first_full_stop.map_or(text.len(), |index| index + 1));
    }
    schema.properties.iter_mut().flatten().for_each(|(name, field)| adapt_kubernetes_schemas(field, name));
    // A process repeats the app's variables, probes and resources, which are described once, on the app.
    if ["workers", "cronJobs", "before", "after"].contains(&name) {
        schema.properties.iter_mut().flatten().for_each(|(_, field)| drop_nested_descriptions(field));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        adapt_kubernetes_schemas(item, name);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        adapt_kubernetes_schemas(value, name);
    }
}

fn drop_nested_descriptions(schema: &mut JSONSchemaProps) {
    let items = match &mut schema.items {
        Some(JSONSchemaPropsOrArray::Schema(item)) => Some(&mut **item),
        _ => None,
    };
    for nested in schema.properties.iter_mut().flatten().map(|(_, field)| field).chain(items) {
        nested.description = None;
        drop_nested_descriptions(nested);
    }
}

fn require_name(root: &mut JSONSchemaProps, pattern: &str, requirement: &str) {
    root.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
        rule: format!("size(self.metadata.name) <= 63 && self.metadata.name.matches('{pattern}')"),
        message: Some(format!("metadata.name must be {requirement}")),
        ..ValidationRule::default()
    });
}

fn set_default(root: &mut JSONSchemaProps, field: &str, value: Value) {
    if let Some(schema) = root.properties.as_mut().and_then(|fields| fields.get_mut(field)) {
        schema.default = Some(JSON(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_definition_fits_the_annotation_of_a_client_side_apply() {
        for crd in all_definitions() {
            assert!(json!(crd).to_string().len() < 262_144);
        }
    }

    #[test]
    fn nothing_looks_like_a_variable_to_flux() {
        assert!(!definitions_yaml().unwrap().contains("${"));
    }
}
