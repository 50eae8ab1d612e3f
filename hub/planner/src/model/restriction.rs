//! What the hub may still change when it finds copies whose stamps it does not know.
//!
//! An unknown copy means that the hub was restored from a backup, or that one member is wrong: it rejoined with an old
//! orphan, or it lies. The copy itself is left alone in either case. A later edit may update the known copies, since
//! nothing newer has reached them. But adding copies, removing them or continuing an older rollout could undo decisions
//! that the restore has lost.

use std::collections::BTreeMap;

use flotilla_crds::Decision;
use flotilla_proto::{ClusterName, Slot};

use super::input::ReconcileInput;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Restriction {
    /// Only the unknown copies are left alone, if there are any.
    #[default]
    UnknownCopiesOnly,
    /// The hub may have been restored, so no cluster gains or loses the app either.
    NoMoves,
    /// No cluster is known to run a copy from this hub, so nothing changes.
    NoChanges,
}

impl Restriction {
    pub fn of(
        input: &ReconcileInput,
        decision: &Decision,
        unknown_copies: &BTreeMap<ClusterName, Slot>,
    ) -> Self {
        if unknown_copies.is_empty() {
            return Self::UnknownCopiesOnly;
        }
        let known =
            input.fleet.copies.keys().filter(|cluster| runs_known_copy(input, decision, cluster)).count();
        let suspicious = unknown_copies.values().filter(|slot| suggests_restore(slot, decision)).count();
        if known == 0 {
            Self::NoChanges
        } else if suspicious >= known {
            Self::NoMoves
        } else {
            Self::UnknownCopiesOnly
        }
    }
}

pub(crate) fn runs_known_copy(input: &ReconcileInput, decision: &Decision, cluster: &ClusterName) -> bool {
    let slot = input.live_copy(cluster).and_then(|copy| copy.slot());
    slot.is_some_and(|slot| slot.intent.is_run() && decision.history.contains(slot.stamp))
}

/// Returns false for an orphan of an earlier app of the same name, which is no evidence of a restore.
pub(crate) fn suggests_restore(unknown_copy: &Slot, decision: &Decision) -> bool {
    unknown_copy.born >= decision.born
}
