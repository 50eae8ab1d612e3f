//! Runs an app's queries once on its clusters, for `flotilla rollout check`.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Check, CheckRequest, CheckRow, CheckRun, CheckState, WebAppSpec};
use flotilla_proto::{ClusterName, QueryTask, truncate_message};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::{
    check::{CheckAttempt, missing_to_measure, validate},
    check_result::CheckResult,
    plan::TaskPlan,
};
use crate::{
    model::{Assignments, ReconcileInput},
    render::explain_missing_capability,
};

const MAX_ROWS_BYTES: usize = 128 * 1024;
const MAX_ID_BYTES: usize = 63;

/// Adds the queries that the annotation asks for to `tasks`, and returns the answers so far. `spec` is an error if the
/// spec is invalid.
pub(crate) fn plan(
    input: &ReconcileInput,
    metadata: &ObjectMeta,
    spec: Result<&WebAppSpec, &str>,
    assignments: &Assignments,
    tasks: &mut BTreeMap<ClusterName, TaskPlan>,
) -> Option<CheckRun> {
    let annotation = metadata.annotations.as_ref()?.get(CheckRequest::ANNOTATION)?;
    let refuse = |id: &str, error: &str| {
        let id = id[..id.floor_char_boundary(MAX_ID_BYTES)].into();
        Some(CheckRun { id, error: truncate_message(error), ..CheckRun::default() })
    };
    let request: CheckRequest = match serde_json::from_str(annotation) {
        Ok(request) => request,
        Err(error) => {
            return refuse("", &format!("the annotation {} is not valid: {error}", CheckRequest::ANNOTATION));
        }
    };
    let checks = match checks_of(&request, spec, assignments) {
        Ok(checks) => checks,
        Err(error) => return refuse(&request.id, &error),
    };

    // Each has one reading, so the first bad one is reported as such rather than as a failure.
    let checks: Vec<_> = checks.iter().map(|check| Check { failure_limit: None, ..check.clone() }).collect();
    let attempts: Vec<_> = checks.iter().map(|check| CheckAttempt::new(check, &request.id, None)).collect();
    let named = BTreeSet::from_iter(&request.clusters);
    let is_asked = |cluster: &&ClusterName| named.is_empty() || named.contains(cluster);
    let mut rows = Vec::new();
    for cluster in assignments.shares.keys().filter(is_asked) {
        let Some(member) = input.member(cluster) else { continue };
        let queries = attempts.iter().flat_map(|attempt| attempt.task(cluster, &member.labels));
        tasks.entry(cluster.clone()).or_default().queries =
            queries.map(|task| QueryTask { id: task.id, query: task.query }).collect();

        let lacks = missing_to_measure(member);
        for attempt in &attempts {
            let reading = match (input.live_copy(cluster), lacks) {
                (None, _) => CheckResult::unavailable("the cluster is not connected".into()),
                (_, Some(name)) => CheckResult::unavailable(explain_missing_capability(name).message),
                (Some(copy), None) => attempt.read(cluster, &member.labels, copy),
            };
            rows.push(reading.into_row(attempt.check, cluster));
        }
    }
    Some(summarise(request.id, rows))
}

fn checks_of<'a>(
    request: &'a CheckRequest,
    spec: Result<&'a WebAppSpec, &str>,
    assignments: &Assignments,
) -> Result<&'a [Check], String> {
    let spec = spec.map_err(|error| format!("the spec is invalid: {error}"))?;
    let checks =
        request.checks.as_deref().or_else(|| spec.rollout.as_ref()?.checks.as_deref()).unwrap_or_default();
    validate(checks)?;
    if request.id.len() > MAX_ID_BYTES {
        return Err(format!("the id takes over {MAX_ID_BYTES} bytes"));
    }
    if checks.is_empty() {
        return Err("there are no checks; add some to spec.rollout.checks".into());
    }
    match request.clusters.iter().find(|cluster| !assignments.shares.contains_key(cluster)) {
        Some(cluster) => Err(format!("the app does not run on {cluster}")),
        None => Ok(checks),
    }
}

fn summarise(id: String, mut rows: Vec<CheckRow>) -> CheckRun {
    let count = |number: usize| number.try_into().unwrap_or(i32::MAX);
    let waiting = count(rows.iter().filter(|row| row.state == CheckState::Waiting).count());
    let (total, mut bytes) = (rows.len(), 0);
    rows.sort_by_key(|row| row.state);
    let fits = |row: &CheckRow| {
        bytes += json!(row).to_string().len();
        bytes <= MAX_ROWS_BYTES
    };
    let readings: Vec<_> = rows.into_iter().take_while(fits).collect();
    CheckRun { id, error: String::new(), waiting, omitted: count(total - readings.len()), readings }
}
