//! Turns one group of objects into the spec of a WebApp: named fields first, then `patches`, then `objects`.

mod compare;
mod config;
mod context;
mod diff;
mod draft;
mod fit;
mod labels;
mod process;
mod routes;
mod service;
mod workload;

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

pub use self::{context::NamespaceContext, diff::changed_fields, fit::FittedApp};
use self::{draft::Draft, fit::MAX_PATCHES, labels::CommonLabels};
use super::{
    fields::{JOB, entries, is_kind, kind_and_name, name, template},
    grouping::{AppGroup, MAX_PROCESSES},
};

/// How many bytes of plain fields a reader would accept to be spared one patch.
const PATCH_COST: usize = 100;

/// Converts a group. An object whose named field turns out not to fit moves to `objects`, and the rest is tried again.
pub fn convert(group: &AppGroup, context: &NamespaceContext) -> Result<FittedApp> {
    let mut unconvertible = BTreeSet::new();
    loop {
        let (outcome, generated) = attempt(group, &unconvertible, context);
        let misfit = match &outcome {
            Ok(app) => find_misfit(app),
            // The planner does not say which field it refused, so they are given up from the last.
            Err(_) => generated[1..].last(),
        };
        if !misfit.is_some_and(|object| unconvertible.insert(kind_and_name(object))) {
            return outcome;
        }
    }
}

/// Returns the best spec that keeps `unconvertible` in `objects`, and the objects that its named fields stand for.
fn attempt(
    group: &AppGroup,
    unconvertible: &BTreeSet<String>,
    context: &NamespaceContext,
) -> (Result<FittedApp>, Vec<Value>) {
    let is_convertible = |object: &Value| !unconvertible.contains(&kind_and_name(object));
    let mut workloads = vec![group.main.clone()];
    let (workers, mut objects): (Vec<_>, Vec<_>) = group.workers.iter().cloned().partition(is_convertible);
    workloads.extend(workers);
    objects.extend(group.objects.iter().cloned());
    let cron_jobs =
        objects.extract_if(.., |object| process::can_be_cron_job(object) && is_convertible(object));
    workloads.extend(cron_jobs.take(MAX_PROCESSES));
    let position = |job: &Value| context.hooks.iter().position(|(hook, _)| hook == name(job));
    let mut jobs: Vec<_> =
        objects.extract_if(.., |object| is_kind(object, JOB) && is_convertible(object)).collect();
    jobs.sort_by_cached_key(position);
    objects.extend(jobs.split_off(jobs.len().min(MAX_PROCESSES)));
    workloads.extend(jobs);
    let settings = config::extract(&mut workloads, &mut objects, context);

    let mut generated = Vec::new();
    let mut fit_with = |labels: CommonLabels| {
        let mut draft = Draft::new(workloads.clone(), objects.clone(), unconvertible, &labels, context);
        entries(&settings).for_each(|(field, value)| draft.spec[field] = value.clone());
        generated.clone_from(&draft.generated);
        fit::fit(draft, &labels, context)
    };
    let cost = |app: &FittedApp| {
        (app.differences.len(), app.spec.to_string().len() + PATCH_COST * app.patches().count())
    };
    let (labels, other_labels) = CommonLabels::candidates(&workloads, &objects);
    let best = match (fit_with(labels), other_labels.map(fit_with)) {
        (Ok(first), Some(Ok(second))) if cost(&second) < cost(&first) => Ok(second),
        (first, _) => first,
    };
    (best, generated)
}

/// Returns an object that would be better off in `objects`.
fn find_misfit(app: &FittedApp) -> Option<&Value> {
    let candidates = || app.generated.iter().skip(1);
    let patch_bytes = |object: &Value| -> usize {
        let own = app
            .patches()
            .filter(|patch| patch["kind"] == object["kind"] && patch["name"] == object["metadata"]["name"]);
        own.map(|patch| patch["patch"].to_string().len()).sum()
    };
    // `objects` cannot hold a Job, so one that differs stays a hook, and the difference is reported.
    let still_differs = |object: &&Value| {
        !is_kind(object, JOB) && app.differences.iter().any(|(title, _)| *title == kind_and_name(object))
    };
    // A process stays one at any price: only then does it follow the app's image, or run on one cluster.
    let saves_nothing =
        |object: &&Value| template(object).is_none() && patch_bytes(object) > object.to_string().len();
    let has_too_many_patches = app.patches().count() > MAX_PATCHES;
    let last_patched = || candidates().rfind(|object| has_too_many_patches && patch_bytes(object) > 0);
    candidates().find(still_differs).or_else(|| candidates().find(saves_nothing)).or_else(last_patched)
}
