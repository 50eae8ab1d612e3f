//! Taints keep apps off a cluster, as they keep pods off a node.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::patterns::{LABEL_KEY, LABEL_VALUE};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// The taint's name, written like a label's key.
    #[schemars(length(max = 317), regex(pattern = LABEL_KEY))]
    pub key: String,
    /// Empty when absent.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = LABEL_VALUE))]
    pub value: String,
    /// For an app that does not tolerate it: PreferNoSchedule makes this cluster the last pick, NoSchedule keeps
    /// new apps off, and NoExecute also removes those that are there.
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    PreferNoSchedule,
    NoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?operator.orValue('Equal') == 'Exists' ? !has(self.value) : has(self.key)",
    "message": "Equal needs a key, and Exists takes no value"
}]))]
pub struct Toleration {
    /// The taint's key. Every key when absent.
    #[schemars(length(max = 317), regex(pattern = LABEL_KEY))]
    pub key: Option<String>,
    /// Equal when absent. Exists tolerates any value.
    pub operator: Option<TolerationOperator>,
    /// The taint's value, for Equal.
    #[schemars(length(max = 63))]
    pub value: Option<String>,
    /// The taint's effect. Every effect when absent.
    pub effect: Option<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    Equal,
    Exists,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.operator == Some(TolerationOperator::Exists)
                || self.value.as_deref().unwrap_or_default() == taint.value)
    }
}

/// Writes the form that `kubectl taint` accepts.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        write!(f, "{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
    }
}
