//! What `flotilla rollout check` prints, and whether it succeeds.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{Check, CheckRow, CheckRun, CheckState, duration::HumanDuration};
use flotilla_planner::format::{plural, short_list};
use flotilla_proto::{AppId, ClusterName};
use serde::Serialize;

use crate::view::{
    gates,
    text::{self, or_dash},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckResults {
    app: String,
    passed: bool,
    /// Why the command fails.
    pub error: Option<String>,
    /// One for each check on each cluster, worst first.
    readings: Vec<CheckRow>,
    /// How many readings had not come when the time was up.
    waiting: i32,
    /// How many readings had no room in the status. None is worse than the last one listed.
    omitted: i32,
    /// The clusters that were asked and have no reading. It is empty if any reading is omitted.
    missing_clusters: Vec<ClusterName>,
    /// The checks whose `maxRise` is not judged, because only a rollout has a reading to compare with.
    rise_not_judged: Vec<String>,
}

impl CheckResults {
    pub fn new(
        app: &AppId,
        checks: &[Check],
        asked: &[ClusterName],
        run: CheckRun,
        timeout: Duration,
    ) -> Self {
        let listed: BTreeSet<_> = run.readings.iter().filter_map(|row| row.cluster.as_ref()).collect();
        let is_missing = |cluster: &&ClusterName| run.omitted == 0 && !listed.contains(cluster);
        let missing_clusters: Vec<_> = asked.iter().filter(is_missing).cloned().collect();
        let error = why_not_passed(&run, timeout).or_else(|| {
            (!missing_clusters.is_empty())
                .then(|| format!("no reading from {}", short_list(&missing_clusters)))
        });
        let with_rise = checks.iter().filter(|check| check.max_rise.is_some());
        Self {
            app: app.to_string(),
            passed: error.is_none(),
            error,
            missing_clusters,
            rise_not_judged: with_rise.map(|check| check.name.clone()).collect(),
            waiting: run.waiting,
            omitted: run.omitted,
            readings: run.readings,
        }
    }

    pub fn to_text(&self) -> String {
        let cell = |text: &str| or_dash(Some(text).filter(|text| !text.is_empty()));
        let rows = self.readings.iter().map(|row| {
            let CheckRow { name, cluster, state, reading, bound, message, .. } = row;
            let cluster = or_dash(cluster.as_ref());
            vec![name.clone(), cluster, cell(reading), cell(bound), state.to_string(), message.clone()]
        });
        let table = text::table(&["CHECK", "CLUSTER", "READING", "BOUND", "VERDICT", "MESSAGE"], rows);

        // A query differs between clusters only in its variables, so that of each check's worst row is enough.
        let (mut lines, mut shown) = (Vec::new(), BTreeSet::new());
        for row in self.readings.iter().filter(|row| !row.query.is_empty() && shown.insert(&row.name)) {
            lines.push(format!("{} on {}", row.name, or_dash(row.cluster.as_ref())));
            lines.extend(gates::query_lines(&row.query).map(|line| format!("  {line}")));
        }
        if self.omitted > 0 {
            lines.push(format!(
                "Left out for lack of room: {}, none worse than the last above. Choose clusters with --cluster.",
                plural(self.omitted, "reading")
            ));
        }
        if !self.missing_clusters.is_empty() {
            lines.push(format!("No reading has come from {}.", short_list(&self.missing_clusters)));
        }
        if !self.rise_not_judged.is_empty() {
            lines.push(format!(
                "The maxRise of {} is not judged, because only a rollout has an earlier reading to compare with.",
                text::list_all(&self.rise_not_judged)
            ));
        }
        if lines.is_empty() { table } else { format!("{table}\n{}", text::lines(lines)) }
    }
}

/// As in a rollout, a missing reading is never a pass.
fn why_not_passed(run: &CheckRun, timeout: Duration) -> Option<String> {
    let rows_in = |states: &[CheckState]| -> Vec<_> {
        let rows = run.readings.iter().filter(|row| states.contains(&row.state));
        rows.map(|row| format!("{} on {}", row.name, or_dash(row.cluster.as_ref()))).collect()
    };
    let mut causes = Vec::new();
    for (what, rows) in [
        ("a bad reading", rows_in(&[CheckState::Failed, CheckState::OutOfBounds])),
        ("an error", rows_in(&[CheckState::Error])),
        ("no data", rows_in(&[CheckState::NoData])),
    ] {
        if !rows.is_empty() {
            causes.push(format!("{what} for {}", short_list(rows)));
        }
    }
    let awaited = rows_in(&[CheckState::Waiting]);
    if run.waiting > 0 || !awaited.is_empty() {
        let what = if awaited.is_empty() { plural(run.waiting, "reading") } else { short_list(awaited) };
        causes.push(format!("still waiting for {what} after {}", HumanDuration(timeout)));
    }
    if causes.is_empty() && rows_in(&[CheckState::Passed]).is_empty() {
        causes.push("no cluster has taken a reading".into());
    }
    (!causes.is_empty()).then(|| causes.join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn report(readings: Value, waiting: i32, omitted: i32) -> CheckResults {
        let run = json!({"id": "1", "readings": readings, "waiting": waiting, "omitted": omitted});
        let checks = json!([{"name": "errors", "query": "up", "max": 1, "maxRise": "20%"}]);
        CheckResults::new(
            &AppId::new("team", "shop"),
            &serde_json::from_value::<Vec<_>>(checks).unwrap(),
            &["a", "b", "c"].map(ClusterName::new),
            serde_json::from_value(run).unwrap(),
            Duration::from_secs(60),
        )
    }

    #[test]
    fn only_good_readings_with_none_to_come_pass() {
        for (states, waiting, expected) in [
            (&["Passed", "Passed", "Skipped"][..], 0, None),
            (&["Passed", "Passed"], 0, Some("no reading from c")),
            (&["OutOfBounds", "Error"], 0, Some("a bad reading for errors on a; an error for errors on b")),
            (&["NoData", "Passed"], 0, Some("no data for errors on a")),
            (&["Waiting", "Passed"], 1, Some("still waiting for errors on a after 1m")),
            (&["Passed"], 2, Some("still waiting for 2 readings after 1m")),
            (&["Skipped"], 0, Some("no cluster has taken a reading")),
        ] {
            let row = |(state, cluster)| json!({"name": "errors", "state": state, "cluster": cluster});
            let report = report(states.iter().zip(["a", "b", "c"]).map(row).collect(), waiting, 0);
            assert_eq!((report.error.as_deref(), report.passed), (expected, expected.is_none()));
        }
    }

    #[test]
    fn the_text_has_each_reading_and_says_what_it_lacks() {
        let readings = json!([
            {"name": "errors", "state": "Error", "cluster": "b", "query": "up{c=\"b\"}", "message": "no\u{1b}[2J"},
            {"name": "errors", "state": "Passed", "cluster": "a", "query": "up{c=\"a\"}", "reading": "1", "bound": "at most 1"},
        ]);
        let expected = r#"CHECK    CLUSTER   READING   BOUND       VERDICT   MESSAGE
errors   b         -         -           Error     no\u{1b}[2J
errors   a         1         at most 1   Passed

errors on b
  query: up{c="b"}
No reading has come from c.
The maxRise of errors is not judged, because only a rollout has an earlier reading to compare with.
"#;
        assert_eq!(report(readings.clone(), 0, 0).to_text(), expected);
        let text = report(readings, 0, 7).to_text();
        assert!(text.contains("lack of room: 7 readings") && !text.contains("No reading"), "{text}");
    }
}
