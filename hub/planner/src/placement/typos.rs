//! Finds the likely typos in a placement: names and labels that an edit added, and that no member has.

use std::collections::BTreeSet;

use flotilla_crds::{Placement, Selector, decision::UnmatchedTerms};
use flotilla_proto::Digest;

use crate::model::FleetState;

/// This limits the size of the status. A term beyond it looks new each time, which at worst asks for an approval.
const MAX_REMEMBERED_TERMS: usize = 5000;

/// Describes each name, label key, label value and taint key in a placement that no member has.
pub(super) fn unmatched_terms(placement: &Placement, fleet: &FleetState) -> BTreeSet<String> {
    let weights = || placement.split.iter().flat_map(|split| split.weights.iter().flatten());
    let tiers = || placement.prefer.iter().flatten();
    let lists = weights().flat_map(|weight| &weight.clusters).chain(tiers().flat_map(|tier| &tier.clusters));
    let names = placement.clusters.iter().chain(lists).flatten();
    let mut terms: BTreeSet<_> =
        names.filter(|name| !fleet.contains_key(*name)).map(|name| format!("the name {name}")).collect();

    let selectors =
        weights().flat_map(|weight| &weight.selector).chain(tiers().flat_map(|tier| &tier.selector));
    for Selector { match_labels, match_expressions } in placement.selector.iter().chain(selectors) {
        for (key, value) in match_labels {
            terms.extend(unmatched_labels(fleet, key, std::slice::from_ref(value)));
        }
        for requirement in match_expressions {
            terms.extend(unmatched_labels(fleet, &requirement.key, &requirement.values));
        }
    }
    for key in placement.spread_by.iter().flatten() {
        terms.extend(unmatched_labels(fleet, key, &[]));
    }

    let is_taint =
        |key: &str| fleet.values().flat_map(|member| &member.spec.taints).any(|taint| taint.key == key);
    let tolerated = placement.tolerations.iter().flatten().filter_map(|toleration| toleration.key.as_deref());
    terms.extend(
        tolerated.filter(|key| !key.is_empty() && !is_taint(key)).map(|key| format!("the taint {key}")),
    );
    terms
}

fn unmatched_labels(fleet: &FleetState, key: &str, values: &[String]) -> Vec<String> {
    let mut missing: BTreeSet<_> = values.iter().collect();
    let mut has_key = false;
    for value in fleet.values().filter_map(|member| member.labels.get(key)) {
        has_key = true;
        missing.remove(value);
        if missing.is_empty() {
            break;
        }
    }
    if has_key {
        missing.into_iter().map(|value| format!("the label {key}={value}")).collect()
    } else {
        vec![format!("the label key {key}")]
    }
}

fn short_hash(term: &str) -> String {
    Digest::of(term).short(8)
}

/// Returns the unmatched terms that an edit has just added, or that removals are already held for. A term that stops
/// matching because the fleet changed is not a typo.
pub(super) fn suspects(terms: &BTreeSet<String>, unmatched: &UnmatchedTerms, is_edited: bool) -> Vec<String> {
    let is_new = |term: &&String| !unmatched.accepted.contains(&short_hash(term));
    terms.iter().filter(|term| (is_edited || unmatched.holds_removals) && is_new(term)).cloned().collect()
}

/// Records these terms as not being typos, once no removal is held because of them.
pub(super) fn accept(terms: &BTreeSet<String>) -> UnmatchedTerms {
    UnmatchedTerms {
        accepted: terms.iter().take(MAX_REMEMBERED_TERMS).map(|term| short_hash(term)).collect(),
        holds_removals: false,
    }
}
