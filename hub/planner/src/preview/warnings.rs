//! The warnings about a decision that a preview shows.

use flotilla_crds::{PolicyField, WebAppSpec, condition::Reason, without_nulls};
use flotilla_proto::truncate_message;
use serde_json::json;

use crate::{
    cron_jobs,
    decision::{AppContext, NextDecision},
    format::{command, short_list},
    placement::data_warning,
    revision::{NumberedRevision, Revision},
    rollout::StagePlan,
    status::ignored_edits,
    validation::spec_warnings,
};

pub(super) fn collect(
    next: &NextDecision,
    spec: &WebAppSpec,
    revision: NumberedRevision,
    stages: &[StagePlan],
) -> Vec<String> {
    let (input, placement, number) = (next.context.input, &next.placement, revision.number);
    let (wanted, excluded) = (&placement.selection.wanted, &placement.selection.excluded);
    // An app that a quota keeps off every cluster has nothing wrong with its placement.
    let stall = placement
        .stall
        .iter()
        .filter(|_| next.quota.holds_size.is_none() || !next.assignments.shares.is_empty());
    let mut warnings: Vec<_> = stall
        .chain(&placement.deviation)
        .chain(next.quota.why_held())
        .map(|why| why.message.clone())
        .collect();

    // If the app has no cluster at all, the stall says so already.
    if !wanted.is_empty() {
        if let Some((first, exclusion)) = excluded.first_key_value() {
            let (all, why) = (short_list(excluded.keys()), exclusion.explain().message);
            warnings.push(format!("the placement names {all}, which cannot take the app ({first}: {why})"));
        }
        for StagePlan { stage, clusters, .. } in stages {
            if clusters.is_empty() && (stage.clusters.is_some() || stage.selector.is_some()) {
                warnings.push(format!(
                    "the stage {} takes none of the app's clusters, so it guards nothing",
                    stage.name
                ));
            }
        }
    }

    let mut failures = next.context.previous.decision.iter().flat_map(|decision| &decision.releases.failed);
    let stays_failed = next.decision.releases.failed.iter().any(|failure| failure.revision == number);
    if let Some(failure) =
        failures.find(|failure| stays_failed && failure.revision == number && failure.clusters.is_empty())
    {
        let retry = command("rollout retry", input.id);
        warnings
            .push(format!("this is revision {number}, which {}; only {retry} starts it again", failure.why));
    }
    if revision.content.renderer < Revision::of(spec).renderer {
        let restart = command("rollout restart", input.id);
        warnings.push(format!(
            "revision {number} is from an earlier release, which renders its mirrored image, its minReadySeconds or \
             the variables in its podSpec wrongly; {restart} makes a new one"
        ));
    }
    warnings.extend(ignored_edits(next).map(|event| event.note));
    warnings.extend(policy_warnings(next));
    warnings.extend(data_warning(spec, next.decision.moves.has_data));
    warnings.extend(cron_jobs::label_warnings(spec, input.fleet, wanted.keys()));
    warnings.extend(spec_warnings(spec, input.fleet, wanted));
    warnings
}

/// Warns of what a policy or a dependency will do to this edit.
fn policy_warnings(next: &NextDecision) -> Vec<String> {
    let AppContext { input, app, spec, .. } = next.context;
    let (Ok(own), Ok(valid)) = (&app.spec, spec) else { return Vec::new() };
    let own_rollout = without_nulls(json!(own.rollout));
    let replaced = valid.effective.fields.iter().filter_map(|PolicyField { path, policy, value, .. }| {
        let written = own_rollout.get(path.strip_prefix("rollout.")?)?.to_string();
        (truncate_message(&written) != *value).then(|| {
            format!("spec.{path} has no effect, because the FleetPolicy {policy} enforces another value")
        })
    });
    let frozen = next.rollout.waits.iter().filter(|(_, wait)| wait.reason == Reason::Frozen);
    let freeze = frozen.clone().next().map(|(_, wait)| {
        format!(
            "the new revision waits on {}, {}",
            short_list(frozen.map(|(cluster, _)| cluster)),
            wait.message
        )
    });
    let dependency = input.dependencies.and_then(|dependencies| dependencies.fault(&input.id.name, app));
    replaced
        .chain(valid.effective.fault.clone())
        .chain(freeze)
        .chain(dependency.map(|why| why.message))
        .collect()
}
