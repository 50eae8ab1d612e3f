//! Label selectors, for clusters and for namespaces.

use std::{collections::BTreeMap, fmt};

use flotilla_proto::ClusterName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::patterns::{LABEL_KEY, LABEL_VALUE, label_key};

/// Returns whether a cluster is among `names` or matches `selector`.
pub(crate) fn selects_cluster(
    names: &Option<Vec<ClusterName>>,
    selector: &Option<Selector>,
    cluster: &ClusterName,
    labels: &BTreeMap<String, String>,
) -> bool {
    names.as_ref().is_some_and(|names| names.contains(cluster))
        || selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

/// A Kubernetes label selector that cannot be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-map-type" = "atomic", "x-kubernetes-validations" = [{
    "rule": "size(self.?matchLabels.orValue({})) + size(self.?matchExpressions.orValue([])) > 0",
    "message": "needs matchLabels or matchExpressions; for every cluster, give all: true instead"
}]))]
pub struct Selector {
    /// Labels that it must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 32,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": concat!("self.all(k, k.matches('", label_key!(), "'))"),
            "message": "keys must be label keys, such as env or example.com/tier"
        }]
    ))]
    pub match_labels: BTreeMap<String, String>,

    /// Requirements that its labels must all meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (size(self.?values.orValue([])) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none"
}]))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(max = 317), regex(pattern = LABEL_KEY))]
    pub key: String,

    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,

    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000), inner(length(max = 63), regex(pattern = LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

impl Requirement {
    fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

/// Writes the form that `kubectl get -l` accepts.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions =
            self.match_expressions.iter().map(|Requirement { key, operator, values }| match operator {
                Operator::In => format!("{key} in ({})", values.join(",")),
                Operator::NotIn => format!("{key} notin ({})", values.join(",")),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
            });
        f.write_str(&labels.chain(expressions).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn operators_mean_what_they_mean_in_kubernetes() {
        let clusters = [json!({"env": "prod"}), json!({"env": "dev"}), json!({})];
        for (operator, values, text, expected) in [
            ("In", vec!["prod"], "env in (prod)", [true, false, false]),
            ("NotIn", vec!["prod"], "env notin (prod)", [false, true, true]),
            ("Exists", vec![], "env", [true, true, false]),
            ("DoesNotExist", vec![], "!env", [false, false, true]),
        ] {
            let selector =
                json!({"matchExpressions": [{"key": "env", "operator": operator, "values": values}]});
            let selector: Selector = serde_json::from_value(selector).unwrap();
            let matched =
                clusters.clone().map(|labels| selector.matches(&serde_json::from_value(labels).unwrap()));
            assert_eq!((selector.to_string().as_str(), matched), (text, expected));
        }
    }
}
