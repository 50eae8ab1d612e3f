//! The state machine for removing one copy of an app from one cluster.
//!
//! Every removal goes through it, whether the cause is a change of placement, a drain, a failover, the deletion of the
//! app or the deletion of an orphan. An agent is told to remove a copy only in the state `Removing`, so a further wait
//! before removal belongs here.

use flotilla_crds::WaitingFor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemovalState {
    /// Nothing asks for the copy's removal.
    Staying,
    /// The copy keeps running until the user approves its removal.
    AwaitingApproval,
    /// The copy keeps running until other clusters have taken over.
    AwaitingReplacement,
    /// The copy keeps running until its addresses have been out of DNS for long enough.
    AwaitingDns,
    /// The agent is told to remove the copy, and has not confirmed yet.
    Removing,
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemovalEvent {
    /// The placement chooses the cluster. This cancels a removal at any point.
    Wanted,
    /// The placement no longer chooses the cluster.
    Unwanted { is_approved: bool, is_replaced: bool, is_out_of_dns: bool },
    /// The user deleted the app or the orphan, which needs neither an approval nor a replacement. An app is
    /// withdrawn from DNS before its tombstone is made.
    Deleted,
    /// The cluster no longer holds the copy.
    Confirmed,
}

impl RemovalState {
    pub fn step(self, event: RemovalEvent) -> Self {
        match (self, event) {
            (_, RemovalEvent::Wanted) => Self::Staying,
            (Self::Removing, RemovalEvent::Confirmed) => Self::Removed,
            (Self::Removing | Self::Removed, _) | (_, RemovalEvent::Confirmed) => self,
            (_, RemovalEvent::Unwanted { is_approved: false, .. }) => Self::AwaitingApproval,
            (_, RemovalEvent::Unwanted { is_replaced: false, .. }) => Self::AwaitingReplacement,
            (_, RemovalEvent::Unwanted { is_out_of_dns: false, .. }) => Self::AwaitingDns,
            (_, RemovalEvent::Unwanted { .. } | RemovalEvent::Deleted) => Self::Removing,
        }
    }

    /// Returns how `status.leaving` lists this state, or `None` if it is not listed.
    pub fn waiting_for(self) -> Option<WaitingFor> {
        match self {
            Self::Staying | Self::Removed => None,
            Self::AwaitingApproval => Some(WaitingFor::Approval),
            Self::AwaitingReplacement => Some(WaitingFor::Replacement),
            Self::AwaitingDns => Some(WaitingFor::Dns),
            Self::Removing => Some(WaitingFor::Removal),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{RemovalEvent::*, RemovalState::*, *};

    const STATES: [RemovalState; 5] = [Staying, AwaitingApproval, AwaitingReplacement, Removing, Removed];

    fn unwanted(is_approved: bool, is_replaced: bool) -> RemovalEvent {
        Unwanted { is_approved, is_replaced, is_out_of_dns: true }
    }

    #[test]
    fn a_move_waits_for_approval_then_for_its_replacement_then_for_the_agent() {
        let mut state = Staying;
        let states =
            [unwanted(false, true), unwanted(true, false), unwanted(true, true), Confirmed].map(|event| {
                state = state.step(event);
                state
            });
        assert_eq!(states, [AwaitingApproval, AwaitingReplacement, Removing, Removed]);
    }

    #[test]
    fn only_a_deletion_or_an_approved_and_replaced_move_starts_a_removal() {
        for state in [Staying, AwaitingApproval, AwaitingReplacement] {
            for event in
                [Wanted, Confirmed, unwanted(false, false), unwanted(false, true), unwanted(true, false)]
            {
                assert!(!matches!(state.step(event), Removing | Removed), "{state:?} on {event:?}");
            }
            assert_eq!([state.step(Deleted), state.step(unwanted(true, true))], [Removing; 2]);
        }
    }

    #[test]
    fn choosing_the_cluster_again_cancels_a_removal_in_any_state() {
        assert_eq!(STATES.map(|state| state.step(Wanted)), [Staying; 5]);
    }
}
