//! The released `terms` module.

use serde_json::Value;

use super::child::Kind;
pub use crate::children::{ApplyOptions as Terms, KEPT_ANNOTATION};
use crate::kinds::ChildKind;

#[doc(hidden)]
impl Terms {
    /// Applies the rules of both kinds that keep fields. Each changes only fields that its kind has.
    pub fn adjust(&self, object: &mut Value) {
        self.customize(ChildKind::DEPLOYMENT, object);
        self.customize(ChildKind::SERVICE, object);
    }
}

pub fn to_keep(kind: Kind, spec: &Value, services: &[Value]) -> String {
    (kind.to_current().row().adoption.fields_to_keep)(spec, services).to_annotation()
}
