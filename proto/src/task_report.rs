//! What an agent tells the hub about an app's hooks and checks. The hub alone judges the readings.

use serde::{Deserialize, Serialize};

use crate::Number;

/// The latest run of one hook on the member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookReport {
    /// As in the [`HookTask`](crate::HookTask).
    pub id: String,
    /// The name of the run's Job. Empty if there has been no run.
    pub job: String,
    pub phase: HookPhase,
    /// That of the container that failed, or 0 if the hook has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What it waits for, or why it failed, with its termination message. It never holds what the hook printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl HookReport {
    /// Enough for the hooks of two revisions, and those that are withdrawn.
    pub const MAX_PER_REPORT: usize = 64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookPhase {
    /// No Job of this hook is running.
    NotStarted,
    Running,
    Passed,
    Failed,
}

/// The answer to one query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sample {
    Value(Number),
    /// The result was empty or NaN.
    NoData,
    /// Prometheus did not answer, refused the query or returned several series. The text says which.
    Error(String),
}

/// What one check or query has read so far. It has a fixed size, and stops changing while the reading is steady.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CheckReport {
    /// As in the [`CheckTask`](crate::CheckTask) or the [`QueryTask`](crate::QueryTask).
    pub id: String,
    /// `None` unless there has been a reading since the child set last became ready.
    pub latest: Option<Sample>,
    /// The lowest values so far, lowest first.
    pub lowest: Vec<Number>,
    /// The highest values so far, highest first.
    pub highest: Vec<Number>,
    /// How many readings had no data, counted only as far as the number of values that are kept.
    pub no_data: u8,
    /// For how long every reading has been an error. That includes a baseline that cannot be read.
    pub error_seconds: u64,
    /// `None` if the task asks for no baseline, or until it has been asked for.
    pub baseline: Option<Sample>,
}

impl CheckReport {
    /// Enough for 16 checks and 16 queries.
    pub const MAX_PER_REPORT: usize = 32;
    /// The most values that `lowest` and `highest` each hold.
    pub const MAX_KEPT: u8 = 16;

    /// Adds a reading, and keeps the `keep` lowest and highest values. That is enough to tell whether `keep` readings
    /// were outside any bound.
    pub fn record(&mut self, sample: Sample, keep: u8) {
        let keep = keep.min(Self::MAX_KEPT);
        match sample {
            Sample::Value(value) => {
                self.lowest.insert(self.lowest.partition_point(|kept| *kept <= value), value);
                self.highest.insert(self.highest.partition_point(|kept| *kept >= value), value);
                self.lowest.truncate(keep.into());
                self.highest.truncate(keep.into());
            }
            Sample::NoData => self.no_data = self.no_data.saturating_add(1).min(keep),
            Sample::Error(_) => {}
        }
        self.latest = Some(sample);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(values: &[f64]) -> Vec<Number> {
        values.iter().filter_map(|&value| Number::new(value)).collect()
    }

    #[test]
    fn only_the_extremes_are_kept() {
        let mut report = CheckReport::default();
        for value in numbers(&[3.0, 1.0, f64::INFINITY, 2.0, 1.0]) {
            report.record(Sample::Value(value), 2);
        }
        assert_eq!((report.lowest, report.highest), (numbers(&[1.0, 1.0]), numbers(&[f64::INFINITY, 3.0])));
    }

    #[test]
    fn a_steady_reading_stops_changing_the_report() {
        for sample in [Sample::Value(numbers(&[0.5])[0]), Sample::NoData] {
            let mut report = CheckReport::default();
            (0..3).for_each(|_| report.record(sample.clone(), 3));
            let settled = report.clone();
            report.record(sample, 3);
            assert_eq!(report, settled);
        }
    }
}
