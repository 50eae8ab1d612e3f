//! Converts the reports on hooks and checks to and from their wire form, and bounds what comes in.

use super::wire::{self, sample::Result as WireSample};
use crate::{CheckReport, HookPhase, HookReport, Number, Sample, tenancy, truncate_message};

const MAX_ID_BYTES: usize = 128;

impl From<HookReport> for wire::HookReport {
    fn from(HookReport { id, job, phase, exit_code, message }: HookReport) -> Self {
        let phase = match phase {
            HookPhase::NotStarted => wire::HookPhase::NotStarted,
            HookPhase::Running => wire::HookPhase::Running,
            HookPhase::Passed => wire::HookPhase::Passed,
            HookPhase::Failed => wire::HookPhase::Failed,
        };
        Self { id, job, phase: phase.into(), exit_code, message }
    }
}

/// Leaves out a malformed report, so that the hub goes on waiting for that hook.
pub(super) fn checked_hooks(reports: Vec<wire::HookReport>) -> Vec<HookReport> {
    let check = |report: wire::HookReport| {
        let phase = match report.phase() {
            wire::HookPhase::Unspecified => return None,
            wire::HookPhase::NotStarted => HookPhase::NotStarted,
            wire::HookPhase::Running => HookPhase::Running,
            wire::HookPhase::Passed => HookPhase::Passed,
            wire::HookPhase::Failed => HookPhase::Failed,
        };
        let wire::HookReport { id, job, exit_code, message, .. } = report;
        let is_valid = id.len() <= MAX_ID_BYTES && (job.is_empty() || tenancy::is_valid_name(&job));
        is_valid.then(|| HookReport { id, job, phase, exit_code, message: truncate_message(&message) })
    };
    reports.into_iter().filter_map(check).take(HookReport::MAX_PER_REPORT).collect()
}

fn to_bits(number: Number) -> u64 {
    number.get().to_bits()
}

fn from_bits(bits: u64) -> Option<Number> {
    Number::new(f64::from_bits(bits))
}

impl From<Sample> for wire::Sample {
    fn from(sample: Sample) -> Self {
        let result = match sample {
            Sample::Value(value) => WireSample::Value(to_bits(value)),
            Sample::NoData => WireSample::Value(f64::NAN.to_bits()),
            Sample::Error(message) => WireSample::Error(message),
        };
        Self { result: Some(result) }
    }
}

impl From<wire::Sample> for Sample {
    fn from(sample: wire::Sample) -> Self {
        match sample.result {
            Some(WireSample::Value(bits)) => from_bits(bits).map_or(Self::NoData, Self::Value),
            Some(WireSample::Error(message)) => Self::Error(truncate_message(&message)),
            None => Self::Error("the hub cannot read the agent's answer".into()),
        }
    }
}

impl From<CheckReport> for wire::CheckReport {
    fn from(report: CheckReport) -> Self {
        Self {
            id: report.id,
            latest: report.latest.map(Into::into),
            lowest: report.lowest.into_iter().map(to_bits).collect(),
            highest: report.highest.into_iter().map(to_bits).collect(),
            no_data: report.no_data.into(),
            error_seconds: report.error_seconds,
            baseline: report.baseline.map(Into::into),
        }
    }
}

pub(super) fn checked_checks(reports: Vec<wire::CheckReport>) -> Vec<CheckReport> {
    let numbers = |values: Vec<u64>| {
        values.into_iter().filter_map(from_bits).take(CheckReport::MAX_KEPT.into()).collect()
    };
    let convert = |report: wire::CheckReport| CheckReport {
        id: report.id,
        latest: report.latest.map(Into::into),
        lowest: numbers(report.lowest),
        highest: numbers(report.highest),
        no_data: report.no_data.try_into().unwrap_or(u8::MAX),
        error_seconds: report.error_seconds,
        baseline: report.baseline.map(Into::into),
    };
    let valid = reports.into_iter().filter(|report| report.id.len() <= MAX_ID_BYTES);
    valid.map(convert).take(CheckReport::MAX_PER_REPORT).collect()
}
