//! The benchmark's figures, beside their targets.

use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Measurement {
    pub id: &'static str,
    pub what: String,
    pub value: f64,
    pub unit: &'static str,
    /// The time that it takes to write the same children directly to the members. If it is set, `target` is a
    /// ratio to it.
    pub floor: Option<f64>,
    pub target: f64,
}

impl Measurement {
    pub(super) fn new(
        id: &'static str,
        what: impl ToString,
        value: f64,
        unit: &'static str,
        target: f64,
    ) -> Self {
        Self { id, what: what.to_string(), value, unit, floor: None, target }
    }

    pub(super) fn count(id: &'static str, what: impl ToString, count: usize, target: usize) -> Self {
        Self::new(id, what, count as f64, "", target as f64)
    }

    pub(super) fn time(
        id: &'static str,
        what: impl ToString,
        time: Duration,
        floor: Duration,
        target: f64,
    ) -> Self {
        let (unit, scale) = if floor.as_secs() > 0 { ("s", 1.0) } else { ("ms", 1e3) };
        Self {
            floor: Some(floor.as_secs_f64() * scale),
            ..Self::new(id, what, time.as_secs_f64() * scale, unit, target)
        }
    }

    fn cells(&self) -> [String; 7] {
        let Self { id, what, value, unit, floor, target } = self;
        let amount = |value: f64| {
            let decimals = if unit.is_empty() {
                0
            } else if value < 2.0 {
                2
            } else {
                1
            };
            format!("{value:.decimals$} {unit}")
        };
        let ratio = floor.map(|floor| value / floor);
        [
            id.to_string(),
            what.clone(),
            amount(*value),
            floor.map(amount).unwrap_or_default(),
            ratio.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default(),
            if ratio.is_some() { format!("{target}×") } else { format!("{target} {unit}") },
            if ratio.unwrap_or(*value) <= *target { "met" } else { "MISSED" }.into(),
        ]
    }
}

pub(super) fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

pub(super) fn format(rows: &[Measurement]) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(["", "Workload", "Measured", "Floor", "Ratio", "At most", ""]);
    table.add_rows(rows.iter().map(Measurement::cells)).to_string()
}
