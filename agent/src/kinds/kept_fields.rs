//! The fields that an adopted object keeps from its former spec. They are stored in an annotation on the object.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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
