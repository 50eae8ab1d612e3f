//! Patches, which set the fields of a child that the WebApp has no name for.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::blocks::RawObject;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChildPatch {
    /// The child's kind, such as Service.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The child's name. When absent, every child of the kind is patched.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Merged into the child by Kubernetes' list keys. A field that is null or {$patch: delete} is removed, and so
    /// is a list item that has $patch: delete.
    #[serde(deserialize_with = "with_explicit_deletions")]
    pub patch: RawObject,
}

impl ChildPatch {
    /// Returns whether a value in a patch asks for its field or list item to be removed.
    pub fn is_deletion(value: &Value) -> bool {
        value.get("$patch").is_some_and(|directive| directive == "delete")
    }
}

/// Reads each null as `{$patch: delete}`, because a null anywhere else in a spec is dropped as absent.
fn with_explicit_deletions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RawObject, D::Error> {
    fn replace_nulls(value: &mut Value) {
        match value {
            Value::Null => *value = json!({"$patch": "delete"}),
            Value::Object(fields) => fields.values_mut().for_each(replace_nulls),
            Value::Array(items) => items.iter_mut().for_each(replace_nulls),
            _ => {}
        }
    }
    let mut patch = RawObject::deserialize(deserializer)?;
    patch.0.values_mut().for_each(replace_nulls);
    Ok(patch)
}
