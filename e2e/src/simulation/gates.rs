//! The hooks and the check that a simulated app may have.

use flotilla_crds::Per;
use serde_json::{Value, json};

/// An image with this suffix has a migration that fails.
pub const FAILS_MIGRATION: &str = "-unmigratable";
/// One with this suffix becomes Ready, and has an error rate above the check's bound.
pub const ANSWERS_ERRORS: &str = "-500";
/// One with this suffix becomes Ready, and exports no metrics.
pub const HAS_NO_METRICS: &str = "-silent";
/// One with this suffix exports so many series that the check's query fails.
pub const BREAKS_QUERY: &str = "-unmeasurable";

#[derive(Clone, Copy, Debug, Default)]
pub struct ReleaseGates {
    /// Where the `before` hook runs, if there is one.
    pub migration: Option<Per>,
    pub has_smoke_test: bool,
    pub has_check: bool,
}

impl ReleaseGates {
    /// Adds the gates to an app's spec. Its query is its name.
    pub fn add_to(self, spec: &mut Value, app: &str) {
        if let Some(per) = self.migration {
            spec["hooks"]["before"] = json!([{"name": "migrate", "per": per}]);
        }
        if self.has_smoke_test {
            spec["hooks"]["after"] = json!([{"name": "smoke"}]);
        }
        if self.has_check {
            spec["rollout"]["checks"] =
                json!([{"name": "errors", "query": app, "max": 0.01, "delay": "1s", "interval": "5s"}]);
        }
    }
}
