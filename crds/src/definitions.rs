//! The CustomResourceDefinitions, with the rules that no single field can carry.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{
    ExecRequest, FleetPolicy, LogRequest, MemberCluster, WebApp,
    patterns::{self, DNS_LABEL},
};

const MAX_DESCRIPTION_BYTES: usize = 240;

/// On a CRD: the release that it comes from.
pub const VERSION_ANNOTATION: &str = "flotilla.dev/version";

/// Returns every definition that a hub uses.
pub fn all_definitions() -> Vec<CustomResourceDefinition> {
    let requests = [LogRequest::crd(), ExecRequest::crd()].map(|crd| {
        customize(crd, |root| {
            // What the audit log has recorded at the creation must be what the hub carries out.
            if let Some(spec) = field_at(root, &["spec"]) {
                add_rule(spec, "self == oldSelf", "a request cannot be changed; create another");
            }
        })
    });
    definitions().into_iter().chain([customize(FleetPolicy::crd(), adapt_policy)]).chain(requests).collect()
}

/// A policy shares its types with the WebApp, but not all of their rules.
fn adapt_policy(root: &mut JSONSchemaProps) {
    require_name(root, DNS_LABEL, "at most 63 lower-case letters, digits and inner hyphens");
    // The app may supply what one field of a placement needs of the others.
    if let Some(placement) = field_at(root, &["spec", "defaults", "placement"]) {
        placement.x_kubernetes_validations = None;
        let rule = "[has(self.all), has(self.clusters), has(self.selector)].filter(given, given).size() <= 1";
        add_rule(placement, rule, "give at most one of all, clusters and selector");
    }
    for block in ["defaults", "enforce"] {
        if let Some(rollout) = field_at(root, &["spec", block, "rollout"]) {
            add_rule(
                rollout,
                "!has(self.paused)",
                "a policy cannot set paused; add a freeze to stop rollouts",
            );
            if let Some(paused) = field_at(rollout, &["paused"]) {
                paused.description = Some("Refused in a policy. A freeze stops rollouts.".into());
            }
        }
    }
    if let Some(selector) = field_at(root, &["spec", "freezes", "selector"]) {
        selector.x_kubernetes_validations = None;
    }
}

/// Returns the schema at a path of field names. The fields of a list are those of its items.
fn field_at<'a>(root: &'a mut JSONSchemaProps, path: &[&str]) -> Option<&'a mut JSONSchemaProps> {
    path.iter().try_fold(root, |schema, name| {
        let fields = match &mut schema.items {
            Some(JSONSchemaPropsOrArray::Schema(item)) => &mut item.properties,
            _ => &mut schema.properties,
        };
        fields.as_mut()?.get_mut(*name)
    })
}

fn add_rule(schema: &mut JSONSchemaProps, rule: &str, message: &str) {
    let rule =
        ValidationRule { rule: rule.into(), message: Some(message.into()), ..ValidationRule::default() };
    schema.x_kubernetes_validations.get_or_insert_default().push(rule);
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
        let rule = "!self.?spec.dependsOn.hasValue() || self.spec.dependsOn.all(other, other.name != self.metadata.name)";
        add_rule(root, rule, "spec.dependsOn cannot name the app itself");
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
            pattern: Some(patterns::QUANTITY.into()),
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
    let rule = format!("size(self.metadata.name) <= 63 && self.metadata.name.matches('{pattern}')");
    add_rule(root, &rule, &format!("metadata.name must be {requirement}"));
}

fn set_default(root: &mut JSONSchemaProps, field: &str, value: Value) {
    if let Some(schema) = field_at(root, &[field]) {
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
