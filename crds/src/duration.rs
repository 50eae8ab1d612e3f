//! Durations as users write them: `90s`, `10m`, `1h30m`.

use std::{borrow::Cow, time::Duration};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[doc(hidden)]
pub use crate::compat::duration::*;

/// The longest duration, which is ten years. More could overflow a clock.
const MAX_DURATION: Duration = Duration::from_secs(87_600 * 3600);

/// Parses a duration that must not be zero, such as the value of a flag.
pub fn parse(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    parsed
        .filter(|duration| (Duration::from_secs(1)..=MAX_DURATION).contains(duration))
        .ok_or_else(|| "expected a duration from 1s to 87600h, such as 90s, 10m or 1h30m".into())
}

/// A duration in a spec, in whole seconds. It may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    /// Returns the time that is this long after `start`, or the latest possible time on overflow.
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.parse::<SignedDuration>().is_ok_and(|duration| duration.is_zero()) {
            return Ok(Self(Duration::ZERO));
        }
        let whole_seconds = parse(&text).map(|duration| Duration::from_secs(duration.as_secs()));
        whole_seconds.map(Self)
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        duration.to_string()
    }
}

impl std::fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = self.0.as_secs();
        let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
        let mut nonzero_parts =
            parts.into_iter().filter(|&(count, unit)| count > 0 || (unit == 's' && seconds == 0));
        nonzero_parts.try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

impl JsonSchema for HumanDuration {
    fn schema_name() -> Cow<'static, str> {
        "HumanDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 24,
            "x-kubernetes-validations": [{
                "rule": "self != '' && self.matches('^([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$')",
                "message": "must be a duration such as 90s, 10m or 1h30m"
            }]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        assert_eq!(["90s", "10m", "1h30m"].map(|text| parse(text).unwrap().as_secs()), [90, 600, 5400]);
    }

    #[test]
    fn a_duration_is_written_as_it_would_be_typed() {
        let written = ["0m", "90s", "10m", "1h30m"]
            .map(|text| HumanDuration::try_from(text.to_owned()).unwrap().to_string());
        assert_eq!(written, ["0s", "1m30s", "10m", "1h30m"]);
    }

    #[test]
    fn a_unitless_zero_negative_or_huge_duration_is_refused() {
        for text in ["", "10", "0s", "-1m", "1d", "soon", "99999999999999h"] {
            assert!(parse(text).unwrap_err().starts_with("expected a duration"), "{text}");
        }
    }
}
