//! Decides how far copies that this hub never decided on hold an app up.
//!
//! Such a copy means that the hub was restored, or that one member is wrong: it rejoined with an old orphan, or it
//! lies. The copy itself is left alone in either case. A later edit may update the copies that the hub does know, since
//! nothing newer has reached them. But new copies, removals and an earlier rollout could undo what a restore has lost.

use std::collections::BTreeMap;

use flotilla_crds::Decision;
use flotilla_proto::{ClusterName, Slot};

use crate::Input;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// Only the clusters that hold unknown copies, if there are any.
    #[default]
    TheirClusters,
    /// The hub may have been restored, so no cluster gains or loses the app either.
    Moves,
    /// No cluster is known to run a copy of this hub's.
    Everything,
}

impl Blocked {
    pub fn of(input: &Input, decision: &Decision, unknown: &BTreeMap<ClusterName, Slot>) -> Self {
        if unknown.is_empty() {
            return Self::TheirClusters;
        }
        let known = input.copies.keys().filter(|cluster| runs_known_copy(input, decision, cluster)).count();
        match unknown.values().filter(|slot| is_sign_of_restore(slot, decision)).count() {
            _ if known == 0 => Self::Everything,
            signs_of_restore if signs_of_restore >= known => Self::Moves,
            _ => Self::TheirClusters,
        }
    }
}

pub(crate) fn runs_known_copy(input: &Input, decision: &Decision, cluster: &ClusterName) -> bool {
    let slot = input.live_copy(cluster).and_then(|copy| copy.slot);
    slot.is_some_and(|slot| slot.intent.runs() && decision.history.contains(slot.stamp))
}

/// The orphan of an earlier app of this name says nothing about a restore.
pub(crate) fn is_sign_of_restore(unknown: &Slot, decision: &Decision) -> bool {
    unknown.born >= decision.born
}
