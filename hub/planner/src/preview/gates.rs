//! Finds the clusters on which a hook would not run or a check could not be measured, before a rollout starts.

use std::collections::BTreeMap;

use flotilla_crds::{Check, WebAppSpec};
use flotilla_proto::ClusterName;

use crate::{
    format::short_list,
    model::MemberState,
    render::explain_missing_capability,
    revision::{cron_jobs::Scope, hooks::hooks_of},
    tasks::{expand_query, missing_to_measure},
};

type Members<'a> = [(&'a ClusterName, &'a MemberState)];

fn checks_of(spec: &WebAppSpec) -> &[Check] {
    spec.rollout.as_ref().and_then(|rollout| rollout.checks.as_deref()).unwrap_or_default()
}

/// Returns the cause and the fix for each cluster that a rollout would skip because of its checks.
pub(super) fn unable_to_measure(spec: &WebAppSpec, members: &Members) -> BTreeMap<ClusterName, String> {
    // Nothing is known of an agent that has never connected.
    let known =
        members.iter().filter(|(_, member)| !checks_of(spec).is_empty() && !member.capabilities.is_empty());
    let explain = |&(cluster, member): &(&ClusterName, &MemberState)| {
        let missing = missing_to_measure(member)?;
        Some((cluster.clone(), explain_missing_capability(missing).message))
    };
    known.filter_map(explain).collect()
}

/// Fails if a query cannot be written for one of the clusters.
pub(super) fn check_queries(spec: &WebAppSpec, members: &Members) -> Result<(), String> {
    for check in checks_of(spec) {
        for (cluster, member) in members {
            expand_query(&check.query, cluster, &member.labels)
                .map_err(|error| format!("for {cluster}: the check {}: {error}", check.name))?;
        }
    }
    Ok(())
}

pub(super) fn warnings(spec: &WebAppSpec, members: &Members) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for (cluster, cause) in unable_to_measure(spec, members) {
        by_cause.entry(cause).or_default().push(cluster);
    }
    let to_warning = |(cause, clusters)| {
        format!("rollouts skip {}, which cannot be measured: {cause}", short_list(clusters))
    };
    let mut warnings: Vec<_> = by_cause.into_iter().map(to_warning).collect();

    for hook in hooks_of(spec) {
        let Scope::Label(key) = hook.scope else { continue };
        let lacking = members.iter().filter(|(_, member)| !member.labels.contains_key(key));
        let lacking: Vec<_> = lacking.map(|(cluster, _)| cluster).collect();
        if !lacking.is_empty() {
            warnings.push(format!(
                "the hook {} does not run for {}, which has no label {key}",
                hook.name,
                short_list(lacking)
            ));
        }
    }
    warnings
}
