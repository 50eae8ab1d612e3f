//! Warnings about a spec that is valid, but probably does not do what its author means.

use std::collections::BTreeMap;

use flotilla_crds::{WebAppSpec, duration::Span};
use flotilla_proto::ClusterName;

use crate::{Fleet, env_order, layout::Share, render::unexpanded_variables};

/// Kubernetes cuts a longer warning short, once a response has over 4,096 characters of them.
const WARNING_LENGTH: usize = 256;
const REMOVAL_WARNINGS: usize = 10;

/// `targets` are the clusters that the app is to run on.
pub(crate) fn of_spec(
    spec: &WebAppSpec,
    fleet: &Fleet,
    targets: &BTreeMap<ClusterName, Share>,
) -> Vec<String> {
    let mut warnings = unexpanded_variables(spec);
    warnings.extend(of_deadline(spec));
    warnings.extend(env_order::warnings(spec));

    // With no target at all, one warning says so already.
    let members = || targets.keys().filter_map(|cluster| Some((cluster, &fleet.get(cluster)?.labels)));
    for (index, change) in spec.overrides.iter().flatten().enumerate().filter(|_| !targets.is_empty()) {
        if !members().any(|(cluster, labels)| change.applies_to(cluster, labels)) {
            warnings.push(format!(
                "spec.overrides[{index}] matches none of the app's clusters, so it changes nothing"
            ));
        }
    }
    for hold in spec.holds.iter().flatten().filter(|hold| !fleet.contains_key(&hold.cluster)) {
        warnings.push(format!("spec.holds names {}, which is no member, so it holds nothing", hold.cluster));
    }
    warnings
}

fn of_deadline(spec: &WebAppSpec) -> Option<String> {
    let deadline @ Span(length) = spec.rollout.as_ref()?.deadline?;
    let min_ready = spec.deployment.as_ref().and_then(|deployment| deployment.min_ready_seconds).unwrap_or(0);
    let why = match min_ready {
        _ if length.as_secs() > min_ready.unsigned_abs().into() => return None,
        0 => "which is not the same as no deadline".to_owned(),
        seconds => format!("and minReadySeconds alone takes {seconds}s"),
    };
    Some(format!(
        "spec.rollout.deadline is {deadline}, {why}, so every new revision will fail; give it longer"
    ))
}

/// Names the clusters in as many warnings as Kubernetes passes on whole, and counts any that are left.
pub(crate) fn of_removals<'a>(clusters: impl IntoIterator<Item = &'a ClusterName>) -> Vec<String> {
    let (mut warnings, mut clusters) = (Vec::<String>::new(), clusters.into_iter());
    while let Some(cluster) = clusters.next() {
        let is_full = warnings.len() == REMOVAL_WARNINGS;
        match warnings.last_mut() {
            Some(last) if last.len() + cluster.as_str().len() + 2 <= WARNING_LENGTH => {
                *last += &format!(", {cluster}")
            }
            _ if is_full => {
                let left = clusters.by_ref().count() + 1;
                warnings.push(format!("this takes the app off {left} more, which `flotilla plan -f` lists"));
            }
            _ => warnings.push(format!("this takes the app off {cluster}")),
        }
    }
    warnings
}
