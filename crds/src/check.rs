//! Checks: Prometheus queries that each updated cluster must pass before a rollout goes on.

use flotilla_proto::{ClusterName, Number};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{duration::HumanDuration, patterns};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.max) || has(self.min) || has(self.maxRise)",
    "message": "a check needs a bound: max, min or maxRise"
}]))]
pub struct Check {
    /// The check's name.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: String,
    /// A PromQL query that returns one number. Cluster variables work inside its quoted strings.
    #[schemars(length(min = 1, max = 2048))]
    pub query: String,
    /// A reading above this is bad.
    #[schemars(with = "Option<f64>")]
    pub max: Option<Number>,
    /// A reading below this is bad.
    #[schemars(with = "Option<f64>")]
    pub min: Option<Number>,
    /// A reading is bad if it is more than this percentage, such as 20%, above the same cluster's just before its update.
    #[schemars(with = "Option<String>", length(max = 6), regex(pattern = "^[0-9]{1,5}%$"))]
    pub max_rise: Option<Percentage>,
    /// The time from a cluster being Ready to its first reading. 1m when absent.
    pub delay: Option<HumanDuration>,
    /// The time between two readings. 30s when absent.
    pub interval: Option<HumanDuration>,
    /// How many bad readings a cluster may have. The next one fails it. 2 when absent.
    #[schemars(range(min = 0, max = 15))]
    pub failure_limit: Option<u8>,
    /// What an empty or NaN result means. Wait when absent: the rollout waits for data. Pass counts it as a good
    /// reading, and Fail as a bad one.
    pub on_no_data: Option<OnNoData>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnNoData {
    #[default]
    Wait,
    Pass,
    Fail,
}

/// A whole percentage, written like `20%`. It may be over 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Percentage(pub u32);

impl TryFrom<String> for Percentage {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or("expected a percentage such as 20%")
    }
}

impl From<Percentage> for String {
    fn from(Percentage(number): Percentage) -> Self {
        format!("{number}%")
    }
}

/// One check on one cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRow {
    /// Its name in spec.rollout.checks.
    pub name: String,
    /// Failed: there were too many bad readings. Error: Prometheus gave no usable answer. OutOfBounds: the latest
    /// reading is bad. NoData: it was empty or NaN. Waiting: there is none yet.
    pub state: CheckState,
    /// The cluster that this row is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cluster: Option<ClusterName>,
    /// The query as it was sent to that cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub query: String,
    /// The cluster's worst reading, to six digits.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reading: String,
    /// What a good reading is, such as "at most 0.01".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub bound: String,
    /// The state, explained in a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

// Declared worst first, which is the order of the rows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum CheckState {
    Failed,
    Error,
    OutOfBounds,
    NoData,
    Waiting,
    Passed,
    Skipped,
}

/// The JSON in the annotation that asks the app's clusters to run queries once. `flotilla rollout check` sets it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    /// Any text of at most 63 bytes. `status.checkRun` repeats it, and another id runs the queries again.
    pub id: String,
    /// Those of the spec when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Vec<Check>>,
    /// All of the app's clusters when empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterName>,
}

impl CheckRequest {
    pub const ANNOTATION: &str = "flotilla.dev/check";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    /// The id in the annotation flotilla.dev/check.
    pub id: String,
    /// Why the request cannot be carried out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub error: String,
    /// How many readings are still to come.
    pub waiting: i32,
    /// One row for each check on each cluster, worst first, as many as fit in 128 KiB.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<CheckRow>,
    /// How many rows did not fit.
    pub omitted: i32,
}
