//! The times of the week at which a cluster takes new revisions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::HumanDuration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.duration) >= duration('1s') && duration(self.duration) <= duration('168h')",
    "message": "duration must be from 1s to 168h"
}]))]
pub struct Window {
    /// The days on which it opens. Every day when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Option<Vec<Day>>,
    /// The local time at which it opens, such as "02:00".
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// How long it stays open, in elapsed time, regardless of daylight saving changes.
    pub duration: HumanDuration,
    /// An IANA time zone, such as Europe/Berlin. UTC when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = "^[A-Z][A-Za-z0-9_+/-]*$"), extend("x-kubernetes-validations" = [{
        "rule": "self != 'Local' && timestamp('2027-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "must be an IANA time zone, such as Europe/Berlin"
    }]))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}
