//! The changes that the member's state makes to a child before it is applied.

use serde_json::{Value, json};

use crate::kinds::{ChildKind, KEPT_ANNOTATION, KeptFields};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApplyOptions {
    /// An autoscaler owns the replica count, so `spec.replicas` is left out.
    pub autoscaled: bool,
    /// The value of [`KEPT_ANNOTATION`], while an adopted object still keeps those fields.
    pub kept: Option<String>,
}

impl ApplyOptions {
    /// Turns the object that the hub wants into the one to apply.
    pub fn customize(&self, kind: ChildKind, desired: &mut Value) {
        if self.autoscaled
            && let Some(spec) = desired.get_mut("spec").and_then(Value::as_object_mut)
        {
            spec.remove("replicas");
        }
        if let Some(kept_fields) = self.kept.as_deref().and_then(KeptFields::from_annotation) {
            desired["metadata"]["annotations"][KEPT_ANNOTATION] = json!(self.kept);
            (kind.row().adoption.restore)(&kept_fields, desired);
            if let Some(spec) = desired.get_mut("spec") {
                kept_fields.substitutions.iter().for_each(|substitution| substitution.apply(spec));
            }
        }
    }
}
