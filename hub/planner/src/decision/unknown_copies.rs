//! Finds the copies whose stamps this hub does not know, which means that it was restored or has lost its leadership.
//!
//! An unknown copy that already has the desired content only gets a new stamp. Any other is left alone, and stalls the
//! app until the user runs `flotilla accept`.

use std::{cmp::Reverse, collections::BTreeMap};

use flotilla_crds::{Decision, Request, condition::Reason, decision::UnknownContents};
use flotilla_proto::{ClusterName, Contents, Slot, Stamp};

use super::next::NextDecision;
use crate::{
    format::{command, short_list},
    model::{Explanation, Holds, NeedsLiveRead, ReconcileInput, Restriction},
};

/// The most that `Decision::unknown_contents` may take. Agents choose what they report, and the status must stay storable.
const MAX_CONTENTS_BYTES: usize = 64 * 1024;

/// The unknown copies that this decision takes over. They decide whether it needs a new run.
#[derive(Clone, Copy)]
pub(crate) struct Takeover {
    /// The user has just accepted the unknown copies.
    pub(super) is_accepted: bool,
    /// An unknown copy has the desired content, and is due a new stamp.
    pub(super) has_matching_copy: bool,
}

impl NextDecision<'_> {
    pub fn check_unknown_copies(&mut self) -> Result<Takeover, NeedsLiveRead> {
        let input = self.context.input;
        let is_accepted = self.approvals.consume(Request::Accept);
        if is_accepted {
            let accepted = std::mem::take(&mut self.decision.unknown);
            self.decision.history.extend(accepted.into_values().map(|slot| slot.stamp));
        }

        let (unknown_copies, has_matching_copy) = self.find_unknown_copies();
        let has_new =
            unknown_copies.iter().any(|(cluster, slot)| self.decision.unknown.get(cluster) != Some(slot));
        if (has_new || has_matching_copy) && input.live_read.is_none() {
            return Err(NeedsLiveRead);
        }

        // An id covers only the copies that were listed when it was offered.
        if has_new || unknown_copies.is_empty() {
            self.approvals.withdraw(Request::Accept);
        }
        self.restriction = Restriction::of(input, &self.decision, &unknown_copies);
        if !unknown_copies.is_empty() {
            self.approvals.offer(Request::Accept);
            self.stall = Some(explain(input, &unknown_copies, self.restriction));
        }
        self.decision.unknown = unknown_copies;
        self.decision.unknown_contents = group_by_contents(input, &self.decision);
        Ok(Takeover { is_accepted, has_matching_copy })
    }

    /// Returns the unknown copies that differ from what is desired, and whether any that matches is due a new stamp.
    fn find_unknown_copies(&self) -> (BTreeMap<ClusterName, Slot>, bool) {
        let (input, decision, holds) = (self.context.input, &self.decision, Holds::of(&self.decision));
        let is_known = |stamp: Stamp| {
            decision.history.contains(stamp)
                || input.tombstone.is_some_and(|tombstone| tombstone.covers(stamp))
        };
        let (mut differing, mut has_matching_copy) = (BTreeMap::new(), false);
        for (cluster, desired) in self.desired.iter() {
            let Some(copy) = input.live_copy(cluster) else {
                // The stall continues while the cluster that caused it is disconnected.
                differing.extend(decision.unknown.get(cluster).map(|&slot| (cluster.clone(), slot)));
                continue;
            };
            let Some(slot) = copy.slot().filter(|slot| !is_known(slot.stamp)) else { continue };
            if slot.is_removal_of_earlier_app(decision.born) {
                continue;
            }
            // A hold that this hub does not know may be all that protects a fix made by hand.
            let has_longer_hold = slot.held_until > holds.in_spec(cluster).max(Some(input.now));
            if slot.intent == desired.intent() && !has_longer_hold {
                has_matching_copy |= copy.in_flight().is_none();
            } else {
                differing.insert(cluster.clone(), slot);
            }
        }
        (differing, has_matching_copy)
    }
}

fn explain(
    input: &ReconcileInput,
    unknown_copies: &BTreeMap<ClusterName, Slot>,
    restriction: Restriction,
) -> Explanation {
    let consequence = match restriction {
        Restriction::UnknownCopiesOnly => "it is left as it runs, while the other clusters take new edits",
        Restriction::NoMoves => "it is left as it runs, and no other cluster gains or loses the app",
        Restriction::NoChanges => "the app is left as it runs",
    };
    let message = format!(
        "the copy on {} comes from a decision that this hub does not know, as after a restore, so {consequence}; {} \
         shows what taking over would change",
        short_list(unknown_copies.keys()),
        command("accept --plan", input.id),
    );
    Explanation::new(Reason::HubBehindFleet, message)
}

/// Groups the unknown copies by what they run, for `flotilla accept` to show. A disconnected cluster keeps its last report.
fn group_by_contents(input: &ReconcileInput, decision: &Decision) -> Vec<UnknownContents> {
    let previous: BTreeMap<_, _> = decision
        .unknown_contents
        .iter()
        .flat_map(|group| group.clusters.iter().map(|cluster| (cluster, &group.contents)))
        .collect();
    let mut groups = BTreeMap::<&Contents, Vec<ClusterName>>::new();
    for (cluster, slot) in &decision.unknown {
        let contents = match input.live_copy(cluster).filter(|copy| copy.slot() == Some(*slot)) {
            Some(copy) => copy.health().contents.as_deref(),
            None => previous.get(cluster).copied(),
        };
        if let Some(contents) = contents {
            groups.entry(contents).or_default().push(cluster.clone());
        }
    }

    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, clusters)| Reverse(clusters.len()));
    let mut bytes = 0;
    groups
        .into_iter()
        .take_while(|(contents, _)| {
            bytes += serde_json::json!(contents).to_string().len();
            bytes <= MAX_CONTENTS_BYTES
        })
        .map(|(contents, clusters)| UnknownContents { clusters, contents: contents.clone() })
        .collect()
}
