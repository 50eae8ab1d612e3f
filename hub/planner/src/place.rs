//! Chooses an app's clusters, and when those that it no longer wants may lose their copy.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Placement, WaitingFor, WebAppSpec};
use flotilla_proto::{ClusterName, Intent, Phase, label};

use crate::{
    Fleet, Input, Link, Loss, Standing,
    layout::{Layout, Share},
};

/// Whether a spec's placement matches a cluster, joined or not.
pub fn asks_for(spec: &WebAppSpec, cluster: &ClusterName, labels: &BTreeMap<String, String>) -> bool {
    match &spec.placement {
        None => labels.get(label::DEFAULT).is_some_and(|value| value == "true"),
        Some(Placement { clusters: Some(names), .. }) => names.contains(cluster),
        Some(Placement { selector: Some(selector), .. }) => selector.matches(labels),
        Some(Placement { all, .. }) => *all == Some(true),
    }
}

/// Repeats the CRD's rule, because reading a malformed placement as "nothing" or "everything" would move apps.
pub(crate) fn check(placement: &Placement) -> Result<(), String> {
    match placement {
        Placement { all: Some(true), clusters: None, selector: None } => Ok(()),
        Placement { all: None, clusters: Some(names), selector: None } if !names.is_empty() => Ok(()),
        Placement { all: None, clusters: None, selector: Some(selector) } if !selector.is_empty() => Ok(()),
        _ => {
            Err("spec.placement needs exactly one of all: true, clusters and selector, and not an empty one"
                .into())
        }
    }
}

pub(crate) struct Chosen {
    pub targets: BTreeSet<ClusterName>,
    /// Clusters that the placement names, but that have not joined.
    pub absent: BTreeSet<ClusterName>,
}

pub(crate) fn choose(spec: &WebAppSpec, fleet: &Fleet, before: &Layout) -> Chosen {
    let joined = |name: &ClusterName| {
        fleet.get(name).is_some_and(|member| {
            // Withdrawing an approval must not read as a wish to remove the apps.
            matches!(member.standing, Standing::Joined { .. })
                && (member.link != Link::Lost(Loss::Approval) || before.assigned.contains_key(name))
        })
    };
    if let Some(Placement { clusters: Some(names), .. }) = &spec.placement {
        let (targets, absent) = names.iter().cloned().partition(joined);
        return Chosen { targets, absent };
    }
    let matching = fleet.iter().filter(|(name, member)| asks_for(spec, name, &member.labels));
    Chosen {
        targets: matching.map(|(name, _)| name.clone()).filter(joined).collect(),
        absent: BTreeSet::new(),
    }
}

/// Says why nothing was chosen, and what to do about it.
pub(crate) fn why_none(spec: &WebAppSpec, absent: &BTreeSet<ClusterName>) -> String {
    match &spec.placement {
        None => format!(
            "no joined cluster is labelled {0}=true; run `kubectl label membercluster NAME {0}=true`, or set \
             spec.placement",
            label::DEFAULT
        ),
        Some(Placement { selector: Some(selector), .. }) => {
            format!(
                "no joined cluster matches the selector {selector}; compare it with `flotilla cluster list`"
            )
        }
        Some(Placement { clusters: Some(_), .. }) => format!(
            "no cluster that the placement names ({}) has joined; compare it with `flotilla cluster list`",
            crate::words::some_of(absent)
        ),
        Some(_) => "no cluster has joined; run `flotilla cluster invite NAME`".into(),
    }
}

/// Forgets the clusters that are no longer members. Their copies are left alone.
pub(crate) fn forget_departed(mut layout: Layout, fleet: &Fleet) -> Layout {
    let member = |name: &ClusterName| fleet.get(name).is_some_and(|m| m.standing != Standing::Invited);
    layout.assigned.retain(|name, _| member(name));
    layout.leaving.retain(|name, _| member(name));
    layout
}

/// Gives each target its share, and makes before it breaks. `share_of` also gives the share's content, if it renders.
pub(crate) fn lay_out(
    input: &Input,
    before: &Layout,
    chosen: &Chosen,
    mut share_of: impl FnMut(&ClusterName) -> (Share, Option<Intent>),
    edited: bool,
) -> Layout {
    let mut layout = before.clone();
    for target in &chosen.targets {
        let (share, content) = share_of(target);
        layout.leaving.remove(target);
        // On a first placement nothing can be leaving, so there is no need to list arrivals.
        if layout.assigned.insert(target.clone(), share).is_none() && !before.assigned.is_empty() {
            layout.arriving.insert(target.clone());
        }
        if input.live_copy(target).zip(content).is_some_and(|(copy, content)| copy.has_done(content)) {
            layout.arriving.remove(target);
        }
    }

    let readable =
        |name: &ClusterName| input.fleet.get(name).is_some_and(|m| m.standing != Standing::Unreadable);
    let unwanted = |name: &&ClusterName| !chosen.targets.contains(*name) && readable(name);
    let mut leavers: Vec<_> = before.assigned.keys().filter(unwanted).collect();
    // Those most likely to be serving stay longest.
    leavers.sort_by_key(|name| match is_serving(input, name) {
        Some(true) => 0,
        None if !before.arriving.contains(*name) => 1,
        None => 2,
        Some(false) => 3,
    });

    // An arrival whose MemberCluster went is still owed, until another takes its place or the user edits the spec.
    let added = layout.assigned.len() - before.assigned.len();
    let departed: Vec<_> =
        layout.arriving.iter().filter(|name| !layout.assigned.contains_key(*name)).cloned().collect();
    let forgiven = if edited || leavers.is_empty() { departed.len() } else { added.min(departed.len()) };
    departed[..forgiven].iter().for_each(|name| _ = layout.arriving.remove(name));
    let owed =
        layout.arriving.intersection(&chosen.targets).chain(&chosen.absent).chain(&departed[forgiven..]);

    let is_last_one_serving = leavers.first().is_some_and(|name| is_serving(input, name) != Some(false))
        && chosen.targets.iter().all(|name| is_serving(input, name) != Some(true));
    let not_yet_there = owed.collect::<BTreeSet<_>>().len().max(is_last_one_serving.into());
    for (rank, name) in leavers.into_iter().enumerate() {
        let waiting_for = if chosen.targets.is_empty() {
            WaitingFor::Placement
        } else if rank < not_yet_there {
            WaitingFor::Replacement
        } else {
            layout.assigned.remove(name);
            layout.arriving.remove(name);
            WaitingFor::Removal
        };
        layout.leaving.insert(name.clone(), waiting_for);
    }
    layout
}

/// `None` while nobody can vouch for the cluster.
fn is_serving(input: &Input, cluster: &ClusterName) -> Option<bool> {
    let copy = input.live_copy(cluster)?;
    Some(copy.runs() && (copy.health.phase == Phase::Done || copy.health.ready_replicas > 0))
}
