//! Decides which clusters run an app, and with how many replicas.

mod apportion;
mod autoscaling;
mod context;
mod data;
mod explain;
mod failover;
mod filter;
mod growth;
mod lending;
mod loans;
mod pick;
mod removal_guard;
mod replicas;
mod selection;
mod spill;
mod spread;
mod tiers;
mod transition;
mod typos;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use context::{PlacementContext, SizeLimit};
pub(crate) use data::warning as data_warning;
pub(crate) use explain::{explain_cluster, why_stuck};
pub(crate) use failover::is_due as is_failover_due;
pub(crate) use filter::names_cluster;
pub use filter::placement_matches;
use flotilla_crds::{Decision, Request};
use flotilla_proto::{ClusterName, HookPhase};
pub(crate) use lending::shares_by_demand;
use pick::PickMode;
use selection::Selection;

use crate::model::{Approvals, Assignments, Explanation, Share};

#[derive(Default)]
pub(crate) struct PlacementOutcome {
    pub selection: Selection,
    /// With `share: Demand`, the upper bound that each cluster is to end up with. Those in `selection` are the fair shares.
    pub bounds: BTreeMap<ClusterName, i32>,
    /// Clusters that still have a share, but no longer qualify. Their copies are not updated while they wait to leave.
    pub disqualified: BTreeSet<ClusterName>,
    /// Nothing is placed yet, because agents that have not connected may already run the app.
    pub awaits_agents: bool,
    /// No move is under way, and no share depends on how many replicas a cluster reports.
    pub is_settled: bool,
    /// Why the placement needs the user to act.
    pub stall: Option<Explanation>,
    /// Why the app is not where its placement asks. This becomes the `Placed` condition.
    pub deviation: Option<Explanation>,
    /// Why the rebalance that the user has just asked for moves nothing. This becomes an Event.
    pub refused_rebalance: Option<Explanation>,
}

/// Selects the clusters where the app is to end up, and moves `assignments` one safe step towards them.
pub(crate) fn place(
    context: &PlacementContext,
    assignments: &mut Assignments,
    decision: &mut Decision,
    approvals: &mut Approvals,
) -> PlacementOutcome {
    let is_first_placement = context.previous.shares.is_empty();
    let awaits_agents = context.should_await_agents();
    if awaits_agents && is_first_placement {
        let selection = Selection { watches_fleet: true, ..Selection::default() };
        return PlacementOutcome { selection, awaits_agents, ..PlacementOutcome::default() };
    }

    let memory = &mut decision.moves;
    memory.has_data = context.has_data;
    let mut mode = PickMode::Sticky;
    let is_rebalance = !awaits_agents && approvals.consume_any_new(Request::Rebalance);
    if !awaits_agents {
        if is_rebalance && !context.is_pinned() {
            mode = PickMode::Rebalance;
        } else if memory.spread_by != context.spread_by() && !is_first_placement {
            mode = PickMode::Respread;
        }
        memory.spread_by = context.spread_by().to_vec();
    }
    let mut selection = selection::select(context, memory, mode);
    selection.watches_fleet |= awaits_agents;

    let removals = removal_guard::review(
        context,
        &selection,
        &mut decision.removals,
        &mut decision.unmatched,
        approvals,
    );
    let leaving: Vec<_> = removals.approved.iter().chain(&removals.held).copied().collect();
    autoscaling::raise_minimums(context, memory, &leaving, &mut selection.wanted);
    // Removing a runner would lose its hook's outcome. One that cannot be reached has lost it already.
    let runs = decision.releases.gates.iter().flat_map(|gates| &gates.runs);
    let unfinished = runs.filter(|run| run.report.phase == HookPhase::NotStarted).map(|run| &run.cluster);
    let hook_runners: Vec<_> = unfinished
        .filter(|cluster| context.input.member(cluster).is_some_and(|member| !member.is_unavailable()))
        .collect();
    transition::step(context, &selection, &removals, &hook_runners, memory, assignments);
    let bounds = lending::lend(context, &selection.wanted, memory, assignments);

    let is_disqualified = |cluster: &&ClusterName| !context.may_keep_copy(cluster);
    let follows_replicas = (context.placement.split.is_some()
        && context.spec.enabled_autoscaling().is_some())
        || !(memory.cramped.is_empty() && memory.room.is_empty() && memory.retries.is_empty());
    let is_moving = assignments.leaving().next().is_some()
        || !assignments.arriving.is_empty()
        || assignments.shares != selection.wanted
        || selection.stuck.iter().any(|cluster| context.drains_all_apps(cluster));
    // A revision that disagrees with the spec about autoscaling keeps the cluster at its reported size.
    let keeps_size = |(cluster, share): (_, &Share)| {
        share.max_replicas.is_some() && !context.revisions.is_autoscaled(cluster, share.revision)
    };
    PlacementOutcome {
        is_settled: !follows_replicas && !is_moving && !assignments.shares.iter().any(keeps_size),
        disqualified: assignments.shares.keys().filter(is_disqualified).cloned().collect(),
        awaits_agents: false,
        stall: explain::stall(context, &selection, assignments, &removals.why_held),
        deviation: explain::deviation(context, &selection, memory),
        refused_rebalance: (is_rebalance && context.is_pinned()).then(explain::refused_rebalance),
        selection,
        bounds,
    }
}
