//! Judges one cluster's readings of one check against its bounds.

use flotilla_crds::{Check, CheckRow, CheckState, OnNoData, Percentage};
use flotilla_proto::{CheckReport, CheckTask, ClusterName, Number, Sample, truncate_message};

use crate::format::plural;

const NO_DATA: &str = "its result is empty or NaN";
const NO_BASELINE: &str = "it had no data before the update, which maxRise compares with";

/// How one check stands on one cluster, by all its readings so far.
#[derive(Debug, PartialEq)]
pub(crate) struct CheckResult {
    pub state: CheckState,
    /// Says why, in words that can follow the check's name and a colon. It does not change while the reading is steady.
    pub message: String,
    /// For how long every reading has been an error.
    pub error_seconds: u64,
    /// How far the worst value is outside its bounds. It is negative for a good one.
    pub excess: f64,
    worst: Option<Number>,
    bounds: Bounds,
    query: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bounds {
    min: Option<Number>,
    max: Option<Number>,
    rise: Option<Percentage>,
    /// The value that `rise` is measured from, once it is known.
    baseline: Option<Number>,
}

impl Bounds {
    fn rise_limit(self) -> Option<Number> {
        let (Percentage(percent), baseline) = (self.rise?, self.baseline?.get());
        Number::new(baseline + baseline.abs() * f64::from(percent) / 100.0)
    }

    fn upper(self) -> Option<Number> {
        self.max.into_iter().chain(self.rise_limit()).min()
    }

    fn is_too_high(self, value: Number) -> bool {
        self.upper().is_some_and(|upper| value > upper)
    }

    fn is_too_low(self, value: Number) -> bool {
        !self.is_too_high(value) && self.min.is_some_and(|min| value < min)
    }

    fn excess(self, value: Number) -> f64 {
        let above = self.upper().map(|upper| value.get() - upper.get());
        let below = self.min.map(|min| min.get() - value.get());
        above.into_iter().chain(below).fold(f64::NEG_INFINITY, f64::max)
    }

    fn describe(self) -> String {
        let rise = self.rise.map(|Percentage(percent)| match self.rise_limit().zip(self.baseline) {
            Some((limit, baseline)) => {
                format!("at most {limit} ({percent}% above the {baseline} before the update)")
            }
            None => format!("at most {percent}% above its value before the update"),
        });
        let bounds = [
            self.min.map(|min| format!("at least {min}")),
            self.max.map(|max| format!("at most {max}")),
            rise,
        ];
        bounds.into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }
}

impl CheckResult {
    pub(super) fn judge(check: &Check, report: Option<&CheckReport>, task: CheckTask) -> Self {
        let empty = CheckReport::default();
        let report = report.unwrap_or(&empty);
        let bounds = Bounds {
            min: check.min,
            max: check.max,
            rise: check.max_rise.filter(|_| task.baseline.is_some()),
            baseline: match report.baseline {
                Some(Sample::Value(value)) if value.get().is_finite() => Some(value),
                _ => None,
            },
        };
        let extremes = report.highest.first().into_iter().chain(report.lowest.first()).copied();
        let worst = extremes.max_by(|&a, &b| bounds.excess(a).total_cmp(&bounds.excess(b)));

        let on_no_data = check.on_no_data.unwrap_or_default();
        let too_high = report.highest.iter().filter(|&&value| bounds.is_too_high(value)).count();
        let too_low = report.lowest.iter().filter(|&&value| bounds.is_too_low(value)).count();
        let missing = if on_no_data == OnNoData::Fail { report.no_data.into() } else { 0 };
        let bad = too_high + too_low + missing;

        let (state, message) = if bad >= task.keep.into() {
            let count = plural(task.keep, "bad reading");
            let cause = match worst.filter(|_| too_high + too_low > 0) {
                Some(worst) => format!("it read {worst}, and must be {}", bounds.describe()),
                None => "it had no data, and onNoData is Fail".into(),
            };
            (CheckState::Failed, format!("{cause} ({count})"))
        } else {
            judge_latest(report, bounds, on_no_data)
        };
        Self {
            state,
            message,
            error_seconds: report.error_seconds,
            excess: worst.map_or(f64::NEG_INFINITY, |worst| bounds.excess(worst)),
            worst,
            bounds,
            query: task.query,
        }
    }

    /// Returns the reading of a query that cannot be sent. Waiting would not help, so the error has no start.
    pub(super) fn unavailable(message: String) -> Self {
        Self {
            state: CheckState::Error,
            message,
            error_seconds: u64::MAX,
            excess: f64::NEG_INFINITY,
            worst: None,
            bounds: Bounds::default(),
            query: String::new(),
        }
    }

    pub fn into_row(self, check: &Check, cluster: &ClusterName) -> CheckRow {
        CheckRow {
            name: check.name.clone(),
            state: self.state,
            cluster: Some(cluster.clone()),
            query: self.query,
            reading: self.worst.map(|worst| worst.to_string()).unwrap_or_default(),
            bound: self.bounds.describe(),
            message: truncate_message(&self.message),
        }
    }
}

/// Returns the state of a check that has not failed.
fn judge_latest(report: &CheckReport, bounds: Bounds, on_no_data: OnNoData) -> (CheckState, String) {
    match (&report.latest, &report.baseline) {
        (None, _) => (CheckState::Waiting, "it has no reading yet".into()),
        (Some(Sample::Error(error)), _) => (CheckState::Error, error.clone()),
        (Some(Sample::NoData), _) => match on_no_data {
            OnNoData::Wait => (CheckState::NoData, NO_DATA.into()),
            OnNoData::Pass => (CheckState::Passed, format!("{NO_DATA}, and onNoData is Pass")),
            OnNoData::Fail => (CheckState::OutOfBounds, format!("{NO_DATA}, and onNoData is Fail")),
        },
        (&Some(Sample::Value(value)), _) if bounds.is_too_high(value) || bounds.is_too_low(value) => {
            (CheckState::OutOfBounds, format!("it read {value}, and must be {}", bounds.describe()))
        }
        _ if bounds.rise.is_none() || bounds.baseline.is_some() => (CheckState::Passed, String::new()),
        (_, None) => (CheckState::Waiting, "its value before the update has not been read yet".into()),
        (_, Some(Sample::Error(error))) => (CheckState::Error, error.clone()),
        // The new revision is not to blame for that, so it fails nothing.
        _ if on_no_data == OnNoData::Pass => {
            (CheckState::Passed, format!("{NO_BASELINE}, and onNoData is Pass"))
        }
        _ => (CheckState::NoData, format!("{NO_BASELINE}; skip the check to go on")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;
    use crate::tasks::CheckAttempt;

    fn value(number: f64) -> Sample {
        Number::new(number).map_or(Sample::NoData, Sample::Value)
    }

    fn judge(mut settings: Value, baseline: Option<Sample>, samples: &[Sample]) -> CheckResult {
        (settings["name"], settings["query"]) = (json!("errors"), json!("up"));
        let check: Check = serde_json::from_value(settings).unwrap();
        let task =
            CheckAttempt::new(&check, "1", Some("r1")).task(&ClusterName::new("a"), &[].into()).unwrap();
        let mut report = CheckReport { baseline, ..CheckReport::default() };
        samples.iter().for_each(|sample| report.record(sample.clone(), task.keep));
        CheckResult::judge(&check, Some(&report), task)
    }

    #[test]
    fn each_kind_of_answer_has_its_state() {
        use CheckState::{Error, Failed, NoData, OutOfBounds, Passed, Waiting};
        let (good, bad, none) = (value(0.01), value(f64::INFINITY), Sample::NoData);
        let error = Sample::Error("no answer".into());
        for (on_no_data, samples, state) in [
            ("Wait", vec![], Waiting),
            ("Wait", vec![&good], Passed),
            ("Wait", vec![&good, &bad], OutOfBounds),
            ("Wait", vec![&bad, &bad, &good], Passed),
            ("Wait", vec![&bad, &good, &bad, &bad, &good], Failed),
            ("Wait", vec![&good, &none, &none, &none], NoData),
            ("Pass", vec![&none], Passed),
            ("Pass", vec![&good, &error], Error),
            ("Fail", vec![&error, &error, &error], Error),
            ("Fail", vec![&none, &none], OutOfBounds),
            ("Fail", vec![&none, &bad, &none], Failed),
        ] {
            let samples: Vec<_> = samples.into_iter().cloned().collect();
            let reading = judge(json!({"max": 0.01, "onNoData": on_no_data}), None, &samples);
            assert_eq!(reading.state, state, "{on_no_data} {samples:?}");
        }
    }

    #[test]
    fn a_rise_is_measured_from_the_baseline_and_never_passes_without_one() {
        let rise = |baseline, reading| {
            judge(json!({"maxRise": "20%", "failureLimit": 0}), baseline, &[value(reading)])
        };
        assert_eq!(rise(Some(value(10.0)), 12.0).state, CheckState::Passed);
        assert_eq!(
            rise(Some(value(10.0)), 12.5).message,
            "it read 12.5, and must be at most 12 (20% above the 10 before the update) (1 bad reading)"
        );
        let states =
            [None, Some(Sample::NoData), Some(value(f64::INFINITY)), Some(Sample::Error("down".into()))]
                .map(|baseline| rise(baseline, 1.0).state);
        assert_eq!(states, [CheckState::Waiting, CheckState::NoData, CheckState::NoData, CheckState::Error]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..ProptestConfig::default() })]

        #[test]
        fn the_kept_extremes_judge_as_all_the_readings_would(readings in prop::collection::vec(0..10_u8, 0..30), limit in 0..6_usize) {
            let samples: Vec<_> = readings.iter().map(|&reading| value(reading.into())).collect();
            let reading = judge(json!({"min": 1, "max": 7, "failureLimit": limit}), None, &samples);
            let bad = readings.iter().filter(|reading| !(1..=7).contains(*reading)).count();
            prop_assert_eq!(reading.state == CheckState::Failed, bad > limit);
        }
    }
}
