//! The fields that an adopted object keeps from its former spec. They are stored in an annotation on the object.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::kept_template::{KeptTemplate, Substitution};

/// On an adopted object, holds the fields that it keeps from its former spec, as JSON.
pub const KEPT_ANNOTATION: &str = "flotilla.dev/kept";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeptFields {
    /// The `spec.selector` of a Deployment or a Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Value>,
    /// The labels of a Deployment's pods that some selector uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_labels: Option<Map<String, Value>>,
    /// The ports of a Service, by port number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Map<String, Value>>,
    /// The fields of a claim's spec that cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Map<String, Value>>,
    /// On a Deployment that may have pods without Flotilla's labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<KeptTemplate>,
    /// On an object that selects pods, adopted or not: one entry for each such Deployment of the app.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub substitutions: Vec<Substitution>,
}

impl KeptFields {
    pub fn from_annotation(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Returns the fields as JSON with sorted keys.
    pub fn to_annotation(&self) -> String {
        json!(self).to_string()
    }

    /// Replaces the selector of the desired object with the kept one, if both have one.
    pub fn restore_selector(&self, desired: &mut Value) {
        if let Some(kept_selector) = &self.selector
            && let Some(selector) = desired.pointer_mut("/spec/selector")
        {
            selector.clone_from(kept_selector);
        }
    }
}
