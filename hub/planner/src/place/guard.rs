//! The removal guard: a change that takes an app off too many clusters or off its last, or that looks like a typo,
//! waits for approval.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{
    IntOrPercent, Request, WaitingFor,
    decision::{RemovalBudget, UnmatchedTerms},
    duration::Span,
};
use flotilla_proto::ClusterName;

use super::{Choice, Scene, typos};
use crate::{requests::Desk, words::some_of};

const WINDOW: Span = Span(Duration::from_secs(600));
const DEFAULT_LIMIT: IntOrPercent = IntOrPercent::Percent(33);
const LEAST_DEFAULT_LIMIT: usize = 2;

#[derive(Default)]
pub(super) struct Ruling<'a> {
    /// They may go as soon as others have taken over.
    pub cleared: Vec<&'a ClusterName>,
    pub held: BTreeSet<&'a ClusterName>,
    /// Continues the sentence "Taking the app off these clusters".
    pub why_held: String,
}

pub(super) fn rule<'a>(
    scene: &Scene<'a>,
    choice: &Choice,
    removals: &mut RemovalBudget,
    unmatched: &mut UnmatchedTerms,
    desk: &mut Desk,
    edited: bool,
) -> Ruling<'a> {
    let (before, now) = (scene.before, scene.input.now);
    let is_last = choice.wanted.is_empty();
    let approved = desk.take(Request::ApproveRemovals);
    let was_held = |cluster: &ClusterName| before.leaving.get(cluster) == Some(&WaitingFor::Approval);

    // The count stands still while anything is held, so that waiting never frees what was held.
    if !before.leaving.keys().any(was_held) {
        removals.recent.retain(|&(at, _)| now < WINDOW.after(at));
        if removals.recent.is_empty() {
            removals.of =
                before.assigned.keys().filter(|cluster| !before.leaving.contains_key(*cluster)).count();
        }
    }

    let mut ruling = Ruling::default();
    for cluster in before.assigned.keys().filter(|cluster| !choice.wanted.contains_key(*cluster)) {
        let is_cleared = match before.leaving.get(cluster) {
            Some(WaitingFor::Approval) => approved,
            Some(_) => !is_last,
            None => !is_last && choice.moved_off.contains(cluster),
        };
        if is_cleared { ruling.cleared.push(cluster) } else { _ = ruling.held.insert(cluster) }
    }

    let limit = scene
        .placement
        .max_removals
        .map_or(DEFAULT_LIMIT.of(removals.of).max(LEAST_DEFAULT_LIMIT), |own| own.of(removals.of));
    let terms = typos::unmatched_terms(&scene.placement, scene.input.fleet);
    let is_checked = scene.placement.max_removals.is_none() && !ruling.held.is_empty();
    let suspects = typos::suspects(&terms, unmatched, edited);
    let may_be_typo = is_checked && !suspects.is_empty();
    if may_be_typo {
        unmatched.holds_removals = true;
        ruling.why_held = format!("may be a typo, since no member has {}", some_of(suspects));
    } else {
        *unmatched = typos::accept(&terms);
        ruling.why_held = format!("would go past maxRemovals, which allows {limit} in 10 minutes");
    }

    let spent: usize = removals.recent.iter().map(|(_, count)| count).sum();
    if !is_last && !may_be_typo && !ruling.held.is_empty() && spent + ruling.held.len() <= limit {
        removals.recent.push((now, ruling.held.len()));
        ruling.cleared.extend(std::mem::take(&mut ruling.held));
    }
    if ruling.held.is_empty() && removals.recent.is_empty() {
        *removals = RemovalBudget::default();
    }

    // An id stands for the clusters that were listed with it, and for no later one.
    if ruling.held.is_empty() || !ruling.held.iter().all(|cluster| was_held(cluster)) {
        desk.withdraw(Request::ApproveRemovals);
    }
    if !ruling.held.is_empty() {
        desk.offer(Request::ApproveRemovals);
    }
    ruling
}
