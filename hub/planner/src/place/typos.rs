//! Finds the likely typos in a placement: names and labels that an edit brought in, and that no member has.

use std::collections::BTreeSet;

use flotilla_crds::{Placement, Selector, decision::UnmatchedTerms};
use flotilla_proto::Digest;

use crate::Fleet;

/// Bounds the status. Past it, an old unmatched term reads as a new one, which only asks for an approval.
const REMEMBERED: usize = 5000;

/// Describes each name, label key, label value and taint key in a placement that no member has.
pub(super) fn unmatched_terms(placement: &Placement, fleet: &Fleet) -> BTreeSet<String> {
    let weights = || placement.split.iter().flat_map(|split| split.weights.iter().flatten());
    let names = placement.clusters.iter().chain(weights().flat_map(|weight| &weight.clusters)).flatten();
    let mut terms: BTreeSet<_> =
        names.filter(|name| !fleet.contains_key(*name)).map(|name| format!("the name {name}")).collect();

    for Selector { match_labels, match_expressions } in
        placement.selector.iter().chain(weights().flat_map(|weight| &weight.selector))
    {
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

fn unmatched_labels(fleet: &Fleet, key: &str, values: &[String]) -> Vec<String> {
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

/// The unmatched terms that an edit has just brought in, or that removals are already held for. A term that stops
/// matching because the fleet changed is no typo.
pub(super) fn suspects(terms: &BTreeSet<String>, memory: &UnmatchedTerms, edited: bool) -> Vec<String> {
    let is_new = |term: &&String| !memory.accepted.contains(&short_hash(term));
    terms.iter().filter(|term| (edited || memory.holds_removals) && is_new(term)).cloned().collect()
}

/// What to remember once no removal waits because of these terms.
pub(super) fn accept(terms: &BTreeSet<String>) -> UnmatchedTerms {
    UnmatchedTerms {
        accepted: terms.iter().take(REMEMBERED).map(|term| short_hash(term)).collect(),
        holds_removals: false,
    }
}
