//! Warnings about a spec that is valid, but probably does not do what its author means.

use flotilla_crds::WebAppSpec;
use flotilla_proto::ClusterName;

use super::{env_order, variables};
use crate::model::{ClusterMap, FleetState, Share};

/// Once a response has over 4,096 characters of warnings, the API server cuts each to this length.
const MAX_WARNING_LENGTH: usize = 256;
const MAX_REMOVAL_WARNINGS: usize = 10;

/// `wanted` holds the clusters that the app is to run on.
pub(crate) fn spec_warnings(
    spec: &WebAppSpec,
    fleet: &FleetState,
    wanted: &ClusterMap<Share>,
) -> Vec<String> {
    let mut warnings = variables::warnings(spec);
    warnings.extend(deadline_warning(spec));
    warnings.extend(env_order::warnings(spec));

    // If the app has no cluster at all, another warning says so already.
    let members = || wanted.keys().filter_map(|cluster| Some((cluster, &fleet.get(cluster)?.labels)));
    for (index, entry) in spec.overrides.iter().flatten().enumerate().filter(|_| !wanted.is_empty()) {
        if !members().any(|(cluster, labels)| entry.applies_to(cluster, labels)) {
            let name = entry.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            warnings.push(format!(
                "spec.overrides[{index}]{name} matches none of the app's clusters, so it changes nothing"
            ));
        }
    }
    for hold in spec.holds.iter().flatten().filter(|hold| !fleet.contains_key(&hold.cluster)) {
        warnings.push(format!("spec.holds names {}, which is no member, so it holds nothing", hold.cluster));
    }
    warnings
}

fn deadline_warning(spec: &WebAppSpec) -> Option<String> {
    let deadline = spec.rollout.as_ref()?.deadline?;
    let min_ready = spec.deployment.as_ref().and_then(|deployment| deployment.min_ready_seconds).unwrap_or(0);
    let why = match min_ready {
        _ if deadline.0.as_secs() > min_ready.unsigned_abs().into() => return None,
        0 => "which is not the same as no deadline".to_owned(),
        seconds => format!("and minReadySeconds alone takes {seconds}s"),
    };
    Some(format!(
        "spec.rollout.deadline is {deadline}, {why}, so every new revision will fail; give it longer"
    ))
}

/// Names as many of the clusters as fit in warnings that the API server will not cut, and counts the rest.
pub(crate) fn removal_warnings<'a>(clusters: impl IntoIterator<Item = &'a ClusterName>) -> Vec<String> {
    let (mut warnings, mut clusters) = (Vec::<String>::new(), clusters.into_iter());
    while let Some(cluster) = clusters.next() {
        let is_full = warnings.len() == MAX_REMOVAL_WARNINGS;
        match warnings.last_mut() {
            Some(last) if last.len() + cluster.as_str().len() + 2 <= MAX_WARNING_LENGTH => {
                *last += &format!(", {cluster}")
            }
            _ if is_full => {
                let rest = clusters.by_ref().count() + 1;
                warnings.push(format!("this takes the app off {rest} more, which `flotilla plan -f` lists"));
            }
            _ => warnings.push(format!("this takes the app off {cluster}")),
        }
    }
    warnings
}
