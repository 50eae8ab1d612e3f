//! One check of one rollout: its settings with their defaults, and the task that it gives each cluster.

use std::collections::BTreeSet;

use flotilla_crds::{Check, blocks::StringMap, duration::HumanDuration};
use flotilla_proto::{CheckReport, CheckTask, ClusterName, Digest, capability};
use serde_json::json;

use super::{check_result::CheckResult, query};
use crate::{
    model::{AppCopy, MemberState},
    revision::variables,
};

const DEFAULT_DELAY_SECONDS: u64 = 60;
const DEFAULT_INTERVAL_SECONDS: u64 = 30;
const DEFAULT_FAILURE_LIMIT: u8 = 2;
pub(crate) const MAX_CHECKS: usize = 16;
const MAX_NAME_BYTES: usize = 63;

pub(crate) struct CheckAttempt<'a> {
    pub check: &'a Check,
    /// The task, with any variables still in its query.
    template: CheckTask,
}

impl<'a> CheckAttempt<'a> {
    /// Readings start again from nothing when `attempt` changes. `maxRise` is judged only if there is a `baseline` key.
    pub fn new(check: &'a Check, attempt: &str, baseline: Option<&str>) -> Self {
        let seconds =
            |duration: Option<HumanDuration>, default| duration.map_or(default, |given| given.0.as_secs());
        let mut template = CheckTask {
            id: attempt.into(),
            query: check.query.clone(),
            delay_seconds: seconds(check.delay, DEFAULT_DELAY_SECONDS),
            interval_seconds: seconds(check.interval, DEFAULT_INTERVAL_SECONDS),
            keep: check.failure_limit.unwrap_or(DEFAULT_FAILURE_LIMIT).saturating_add(1),
            baseline: baseline.filter(|_| check.max_rise.is_some()).map(str::to_owned),
        };
        // The bounds are not part of the id, so that changing one judges the same readings again.
        template.id = format!("{}-{}", check.name, Digest::of(json!(template).to_string()).short(12));
        Self { check, template }
    }

    /// Fails if the cluster lacks a label that the query needs.
    pub fn task(&self, cluster: &ClusterName, labels: &StringMap) -> Result<CheckTask, String> {
        let mut task = self.template.clone();
        if task.query.contains(variables::OPENING) {
            task.query = query::expand(&task.query, cluster, labels)?;
            task.id = format!("{}-{}", task.id, Digest::of(&task.query).short(12));
        }
        Ok(task)
    }

    /// Judges what a copy has reported for this check.
    pub fn read(&self, cluster: &ClusterName, labels: &StringMap, copy: &AppCopy) -> CheckResult {
        match self.task(cluster, labels) {
            Ok(task) => CheckResult::judge(self.check, copy.check(&task.id), task),
            Err(error) => CheckResult::unavailable(error),
        }
    }
}

/// Returns a capability that measuring a check needs, and that the member's agent lacks.
pub(crate) fn missing_to_measure(member: &MemberState) -> Option<&'static str> {
    [capability::CHECKS, capability::PROMETHEUS].into_iter().find(|name| !member.capabilities.contains(*name))
}

/// Returns an error that starts with a path below the list. It repeats the CRD's rules, because the checks of
/// `flotilla rollout check -f` never pass through those.
pub(crate) fn validate(checks: &[Check]) -> Result<(), String> {
    if checks.len() > MAX_CHECKS {
        return Err(format!("checks has {} entries, over the limit of {MAX_CHECKS}", checks.len()));
    }
    let mut names = BTreeSet::new();
    for (index, check) in checks.iter().enumerate() {
        let error = if check.name.len() > MAX_NAME_BYTES || !names.insert(&check.name) {
            format!("name must be unique, and at most {MAX_NAME_BYTES} characters")
        } else if check.min.zip(check.max).is_some_and(|(min, max)| min > max) {
            "min is above max, so no reading could pass".into()
        } else if check.interval.is_some_and(|interval| interval.0.is_zero()) {
            "interval must be at least 1s".into()
        } else if check.failure_limit >= Some(CheckReport::MAX_KEPT) {
            format!("failureLimit must be below {}", CheckReport::MAX_KEPT)
        } else if let Err(error) = query::validate(&check.query) {
            format!("query {error}")
        } else if let Err(error) = query::check_size(&check.query) {
            format!("query: {error}")
        } else {
            continue;
        };
        return Err(format!("checks[{index}].{error}"));
    }
    Ok(())
}
