//! The messages about a placement: why it is stalled, why it differs from the spec, and why each cluster was chosen or not.

use std::collections::BTreeMap;

use flotilla_crds::{Placement, WebAppSpec, condition::Reason, decision::PlacementMemory};
use flotilla_proto::{ClusterName, capability, label};

use super::{
    context::PlacementContext,
    data::WHY_PINNED,
    filter::{Exclusion, worst_untolerated_taint},
    lending,
    selection::Selection,
};
use crate::{
    format::{command, plural, short_list},
    model::{Assignments, Explanation, MemberState},
    render::{explain_missing_capability, overrides_for, whole_app_capabilities},
};

pub(super) fn stall(
    context: &PlacementContext,
    selection: &Selection,
    assignments: &Assignments,
    why_held: &str,
) -> Option<Explanation> {
    let held = assignments.awaiting_approval().next().map(|_| short_list(assignments.awaiting_approval()));
    let approve = || command("approve-removals", context.input.id);
    let (reason, message) = match (selection.wanted.is_empty(), held) {
        (false, None) => return None,
        (false, Some(held)) => (
            Reason::RemovalsHeld,
            format!("taking the app off {held} {why_held}; undo the change, or run {}", approve()),
        ),
        (true, None) => (Reason::NoClusters, why_no_clusters(context)),
        (true, Some(held)) => {
            let why = why_no_clusters(context);
            (
                Reason::NoClusters,
                format!("{why}; the app keeps running on {held} until you fix that or run {}", approve()),
            )
        }
    };
    Some(Explanation::new(reason, message))
}

fn why_no_clusters(context: &PlacementContext) -> String {
    if context.split_total() == Some(0) {
        return "placement.split.totalReplicas is 0".into();
    }
    let is_match = |cluster: &&ClusterName| {
        let exclusion = context.exclusions.get(cluster);
        !matches!(exclusion, Some(Exclusion::NotSelected | Exclusion::NotJoined | Exclusion::NoSuchCluster))
    };
    if let Some(cluster) = context.input.fleet.keys().find(is_match) {
        let why = context
            .exclusions
            .get(cluster)
            .map_or("it is unreachable".into(), |exclusion| exclusion.explain().message);
        let explain = command("explain", context.input.id);
        return format!("no matching cluster can take the app ({cluster}: {why}); see {explain}");
    }
    match &context.spec.placement {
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
        Some(Placement { clusters: Some(names), .. }) => format!(
            "no cluster that the placement names ({}) has joined; compare it with `flotilla cluster list`",
            short_list(names)
        ),
        Some(_) => "no cluster has joined; run `flotilla cluster invite NAME`".into(),
    }
}

/// Returns the most important way in which the app is not where its placement asks.
pub(super) fn deviation(
    context: &PlacementContext,
    selection: &Selection,
    memory: &PlacementMemory,
) -> Option<Explanation> {
    let (found, count) = (selection.wanted.len(), context.count().unwrap_or(0));
    let command = |subcommand| command(subcommand, context.input.id);
    let old_agents = || {
        selection
            .wanted
            .keys()
            .filter(|cluster| context.input.member(cluster).is_some_and(lending::cannot_lend))
    };
    let drained = || {
        let named = context.placement.clusters.iter().flatten();
        named.filter(|cluster| context.drains_all_apps(cluster) && !selection.wanted.contains_key(cluster))
    };
    let (reason, message) = if found == 0 {
        return None;
    } else if selection.is_failover_paused && !context.is_pinned() {
        (Reason::FailoverPaused, "failover is paused, because over half of the fleet is unreachable".into())
    } else if let Some(first) = selection.stuck.first() {
        (
            Reason::CannotMove,
            format!("it cannot move off {}: {}", short_list(&selection.stuck), why_stuck(context, first)),
        )
    } else if !memory.displaced.is_empty() {
        let failback = match context.placement.fails_back() {
            true => ", and moves back once that has stayed connected".into(),
            false => format!("; {} moves it back", command("rebalance")),
        };
        (Reason::FailedOver, format!("it has failed over from {}{failback}", short_list(&memory.displaced)))
    } else if found < count && context.size_limit.is_none() {
        let (found, explain) = (plural(found, "cluster"), command("explain"));
        (
            Reason::TooFewClusters,
            format!("count asks for {count}, but only {found} can take the app; see {explain}"),
        )
    } else if !context.has_count_or_split() && drained().next().is_some() {
        (Reason::Draining, format!("it is off {} until that is uncordoned", short_list(drained())))
    } else if !memory.room.is_empty() {
        let (full, rebalance) = (short_list(memory.room.keys()), command("rebalance"));
        let next = match memory.retries.values().filter_map(|retry| retry.at).min() {
            Some(time) => format!("the hub tries again at {time:.0}, and {rebalance} does so at once"),
            None => format!("{rebalance} tries again"),
        };
        (Reason::Spilled, format!("{full} could not schedule a whole share; {next}"))
    } else if lending::shares_by_demand(context.spec) && old_agents().next().is_some() {
        let message = "is too old for share: Demand, so that cluster neither lends nor borrows; upgrade it";
        (Reason::AgentTooOld, format!("the agent on {} {message}", short_list(old_agents())))
    } else {
        return None;
    };
    Some(Explanation::new(reason, message))
}

pub(super) fn refused_rebalance() -> Explanation {
    Explanation::new(Reason::CannotMove, format!("the rebalance does not move the app, because {WHY_PINNED}"))
}

/// Says why the app cannot move off a cluster that it should leave.
pub(crate) fn why_stuck(context: &PlacementContext, cluster: &ClusterName) -> &'static str {
    if context.is_pinned() && (context.has_count_or_split() || context.drains_all_apps(cluster)) {
        WHY_PINNED
    } else if context.drains_all_apps(cluster) {
        "it is Ready on no other cluster"
    } else if context.has_count_or_split() {
        "no other cluster can take its place"
    } else {
        "without count or split it has nowhere else to go; change its placement, or drain with --all-apps"
    }
}

/// Says why a cluster was or was not chosen.
pub(crate) fn explain_cluster(
    context: &PlacementContext,
    selection: &Selection,
    bounds: &BTreeMap<ClusterName, i32>,
    memory: &PlacementMemory,
    cluster: &ClusterName,
) -> String {
    let member = context.input.member(cluster);
    if let Some(fair) = selection.wanted.get(cluster) {
        let facts = [
            Some(context.count().map_or("the placement matches it".into(), |count| {
                format!("it is among the {count} picked")
            })),
            context.placement.prefer.as_ref().map(|_| format!("it is in {}", name_tier(context, cluster))),
            member.and_then(|member| explain_weight(context, cluster, member)),
            bounds.get(cluster).zip(fair.max_replicas).map(|(&bound, fair_share)| explain_loan(bound, fair_share)),
            memory
                .room
                .get(cluster)
                .map(|capacity| format!("it has room for {}", plural(capacity, "replica"))),
            memory.stand_ins.contains(cluster).then(|| "it stands in for another".into()),
            selection
                .stuck
                .contains(cluster)
                .then(|| format!("the app should leave it, but {}", why_stuck(context, cluster))),
            (context.is_pinned() && context.has_count_or_split() && !selection.stuck.contains(cluster)).then(|| {
                "its data keeps the app there through a failover, drain or rebalance, unless placement.moveWithoutData is true".into()
            }),
        ];
        return facts.into_iter().flatten().collect::<Vec<String>>().join("; ");
    }
    let last_tier = context.placement.prefer.as_ref().map(|_| selection.last_tier);
    match (context.exclusions.get(cluster), member) {
        (Some(exclusion), _) => exclusion.explain().message,
        _ if selection.over_quota.contains(cluster) => "a quota leaves no room for it".into(),
        _ if memory.displaced.contains(cluster) => "the app has failed over from it".into(),
        _ if memory.room.get(cluster) == Some(&0) => "it could schedule none of its replicas".into(),
        _ if context.placement.split.is_none() && memory.room.contains_key(cluster) => {
            "it could not schedule all of its replicas".into()
        }
        (_, Some(member)) if !member.is_available() => "it is unreachable, so it is not picked".into(),
        _ if last_tier.is_some_and(|last| context.tier_of(cluster) > last) => {
            format!("it is in {}, and the earlier tiers are enough", name_tier(context, cluster))
        }
        _ if last_tier.is_some_and(|last| context.tier_of(cluster) < last) => {
            let when = match context.fails_back() {
                true => "once it has stayed connected and can take the app".into(),
                false => format!("on {}", command("rebalance", context.input.id)),
            };
            format!("it is in {}, and takes over from a later one {when}", name_tier(context, cluster))
        }
        _ if context.count().is_none() => "its share of the split is 0".into(),
        (_, Some(member)) if let Some(missing) = missing_capability(context.spec, cluster, member) => {
            format!("it is the last pick, because {}", explain_missing_capability(&missing).message)
        }
        (_, Some(member)) if let Some(taint) = worst_untolerated_taint(context.spec, member) => {
            format!("its taint {taint} makes it the last pick")
        }
        _ => format!("it qualifies, but count is met by {}", short_list(selection.wanted.keys())),
    }
}

fn name_tier(context: &PlacementContext, cluster: &ClusterName) -> String {
    match context.tier_of(cluster) {
        tier if context.placement.prefer.as_ref().is_some_and(|tiers| tier < tiers.len()) => {
            format!("tier {} of prefer", tier + 1)
        }
        _ => "the last tier, as prefer does not match it".into(),
    }
}

fn explain_weight(context: &PlacementContext, cluster: &ClusterName, member: &MemberState) -> Option<String> {
    let split = context.placement.split.as_ref()?;
    Some(match (split.weigh_by, member.size) {
        (None, _) => format!("its weight is {}", split.weight_of(cluster, &member.labels)),
        (Some(by), Some(size)) => format!("it is weighed by its {}", size.describe(by)),
        (Some(_), None) => "its agent has not reported its size, so it keeps what it has".into(),
    })
}

fn explain_loan(bound: i32, fair_share: i32) -> String {
    match bound - fair_share {
        0 => format!("it may scale to its fair share of {fair_share}"),
        loan @ 1.. => {
            format!("it may scale to {bound}, having borrowed {loan} beyond its fair share of {fair_share}")
        }
        loan => format!("it may scale to {bound}, having lent {} of its fair share of {fair_share}", -loan),
    }
}

fn missing_capability(spec: &WebAppSpec, cluster: &ClusterName, member: &MemberState) -> Option<String> {
    let needed = whole_app_capabilities(spec, &overrides_for(spec, cluster, &member.labels));
    let missing = needed.difference(&member.capabilities).filter(|_| !member.capabilities.is_empty());
    missing.min_by_key(|missing| *missing != capability::WHOLE_APPS).cloned()
}
