//! The removal guard. A change waits for approval if it takes an app off too many clusters or off its last one, or if
//! it looks like a typo.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{
    IntOrPercent, Request,
    decision::{RemovalBudget, UnmatchedTerms},
    duration::HumanDuration,
};
use flotilla_proto::ClusterName;

use super::{context::PlacementContext, selection::Selection, typos};
use crate::{
    format::short_list,
    model::{Approvals, Assignments, RemovalState},
};

/// How long a removal counts against `maxRemovals`.
const BUDGET_WINDOW: HumanDuration = HumanDuration(Duration::from_secs(600));
const DEFAULT_LIMIT: IntOrPercent = IntOrPercent::Percent(33);
const LOWEST_DEFAULT_LIMIT: usize = 2;

/// The clusters that have a share and are no longer wanted.
#[derive(Default)]
pub(super) struct ReviewedRemovals<'a> {
    /// These may go as soon as other clusters have taken over.
    pub approved: Vec<&'a ClusterName>,
    /// These wait for the user's approval.
    pub held: BTreeSet<&'a ClusterName>,
    /// Completes the sentence "Taking the app off these clusters ...".
    pub why_held: String,
}

pub(super) fn review<'a>(
    context: &PlacementContext<'a>,
    selection: &Selection,
    budget: &mut RemovalBudget,
    unmatched: &mut UnmatchedTerms,
    approvals: &mut Approvals,
) -> ReviewedRemovals<'a> {
    let (previous, now) = (context.previous, context.input.now);
    let leaves_no_cluster = selection.wanted.is_empty();
    // The stored assignments still have a replacement whose MemberCluster has just been deleted.
    let stored = context.input.app.and_then(|app| app.status.as_ref().ok());
    let may_go_on =
        !leaves_no_cluster || stored.is_some_and(|status| Assignments::from_status(status).is_ending());
    let user_approved = approvals.consume(Request::ApproveRemovals);

    // The budget does not refill while a removal is held, or waiting ten minutes would replace the approval.
    if previous.awaiting_approval().next().is_none() {
        budget.recent.retain(|&(time, _)| now < BUDGET_WINDOW.after(time));
        if budget.recent.is_empty() {
            budget.of = previous.staying().count();
        }
    }

    let mut removals = ReviewedRemovals::default();
    for cluster in previous.shares.keys().filter(|cluster| !selection.wanted.contains_key(cluster)) {
        let is_approved = match previous.removal_state(cluster) {
            RemovalState::AwaitingApproval => user_approved,
            RemovalState::Staying => !leaves_no_cluster && selection.exempt_from_guard.contains(cluster),
            _ => may_go_on,
        };
        if is_approved {
            removals.approved.push(cluster);
        } else {
            removals.held.insert(cluster);
        }
    }

    let max_removals = context.placement.max_removals;
    let limit = max_removals
        .map_or(DEFAULT_LIMIT.of(budget.of).max(LOWEST_DEFAULT_LIMIT), |limit| limit.of(budget.of));
    let terms = typos::unmatched_terms(&context.placement, context.input.fleet);
    let suspects = typos::suspects(&terms, unmatched, context.is_edited);
    let may_be_typo = max_removals.is_none() && !removals.held.is_empty() && !suspects.is_empty();
    if may_be_typo {
        unmatched.holds_removals = true;
        removals.why_held = format!("may be a typo, since no member has {}", short_list(suspects));
    } else {
        *unmatched = typos::accept(&terms);
        removals.why_held = format!("would go past maxRemovals, which allows {limit} in 10 minutes");
    }

    // The remaining removals go ahead together if they fit in the budget, and otherwise all wait.
    let spent: usize = budget.recent.iter().map(|(_, count)| count).sum();
    if !leaves_no_cluster && !may_be_typo && !removals.held.is_empty() && spent + removals.held.len() <= limit
    {
        budget.recent.push((now, removals.held.len()));
        removals.approved.extend(std::mem::take(&mut removals.held));
    }
    if removals.held.is_empty() && budget.recent.is_empty() {
        *budget = RemovalBudget::default();
    }

    // An approval id covers only the clusters that were held when it was offered, so a longer list gets a new id.
    let is_newly_held =
        |cluster: &&ClusterName| previous.removal_state(cluster) != RemovalState::AwaitingApproval;
    if removals.held.is_empty() || removals.held.iter().any(is_newly_held) {
        approvals.withdraw(Request::ApproveRemovals);
    }
    if !removals.held.is_empty() {
        approvals.offer(Request::ApproveRemovals);
    }
    removals
}
