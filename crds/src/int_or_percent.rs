//! A number of clusters, given as an integer or as a percentage.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum IntOrPercent {
    Count(u16),
    Percent(u8),
}

impl IntOrPercent {
    /// Returns the number out of `total`. A percentage is rounded down, so that a limit is never looser than
    /// written.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => total * usize::from(percent) / 100,
        }
    }
}

impl TryFrom<IntOrString> for IntOrPercent {
    type Error = &'static str;

    fn try_from(written: IntOrString) -> Result<Self, Self::Error> {
        let amount = match written {
            IntOrString::Int(count) => count.try_into().ok().map(Self::Count),
            IntOrString::String(text) => {
                let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
                percent.filter(|&percent| percent <= 100).map(Self::Percent)
            }
        };
        amount.ok_or("expected a number of clusters, or a percentage such as 25%")
    }
}

impl From<IntOrPercent> for IntOrString {
    fn from(amount: IntOrPercent) -> Self {
        match amount {
            IntOrPercent::Count(count) => Self::Int(count.into()),
            IntOrPercent::Percent(percent) => Self::String(format!("{percent}%")),
        }
    }
}

impl JsonSchema for IntOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Before 1.34, Kubernetes ignores `maxLength` when it estimates the cost of a CEL rule on an int-or-string, and
        // refuses one that calls `matches` or even uses `==`. So the bounds and the pattern decide. The rule explains
        // the usual mistake, a quoted number, and keeps out a float such as 2.0, which the schema takes for an integer.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 5000,
            "maxLength": 8,
            "pattern": "^(100|[1-9]?[0-9])%$",
            "x-kubernetes-validations": [{
                "rule": "type(self) in [int] || self.endsWith('%')",
                "message": "must be a number from 0 to 5000, or a percentage such as 25%"
            }]
        })
    }
}
