//! Whether the hub can reach a cluster, and how stable that has been. Failover and flap damping depend on this.

use std::time::Duration;

use flotilla_crds::{condition::Reason, duration::HumanDuration};
use jiff::Timestamp;

use super::explanation::Explanation;

/// A cluster counts as flapping when it reconnects after this many outages.
const OUTAGES_UNTIL_FLAPPING: u32 = 3;
/// A cluster's outages are forgotten once its state has not changed for this many times `--lost-after`.
const FORGET_AFTER: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// The agent has listed its slots on the current stream, and its watches work.
    Connected,
    /// The agent has been silent for less than `--lost-after`. Its last status is shown, but decides nothing.
    Reconnecting,
    Unreachable(UnreachableCause),
}

impl ConnectionState {
    pub(crate) fn is_unreachable(self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnreachableCause {
    /// The agent is not connected.
    Agent,
    /// The agent is connected, but cannot watch its API server.
    ApiServer,
    /// The MemberCluster is not approved, so the hub refuses its agent.
    Approval,
}

impl UnreachableCause {
    pub(crate) fn explain(self) -> Explanation {
        match self {
            Self::Agent => {
                Explanation::new(Reason::AgentUnreachable, "the agent is not connected to the hub")
            }
            Self::ApiServer => Explanation::new(
                Reason::ApiServerUnreachable,
                "the agent cannot watch its cluster's API server",
            ),
            Self::Approval => Explanation::new(
                Reason::NotApproved,
                "the cluster is not approved; run `flotilla cluster approve`",
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionHistory {
    /// When the cluster last became connected or unreachable.
    pub since: Timestamp,
    /// Whether the cluster has connected since this hub became the leader.
    pub has_connected: bool,
    /// A flapping cluster is shown as Unreachable even while it is connected, so that its flaps cause no writes.
    pub is_flapping: bool,
    /// How many times it has recently become unreachable.
    pub(crate) outages: u32,
}

impl ConnectionHistory {
    pub fn new(now: Timestamp) -> Self {
        Self { since: now, has_connected: false, is_flapping: false, outages: 0 }
    }

    /// Records the cluster's current state. Call it with an unchanged state too, so that flapping can end.
    pub fn record(
        &mut self,
        previous: ConnectionState,
        current: ConnectionState,
        now: Timestamp,
        lost_after: Duration,
    ) {
        use ConnectionState::{Connected, Reconnecting, Unreachable};
        let is_forgotten = HumanDuration(lost_after * FORGET_AFTER).after(self.since) <= now;
        let outages = if is_forgotten { 0 } else { self.outages };
        match (previous, current) {
            (Connected, Connected) | (Unreachable(_), Unreachable(_)) | (_, Reconnecting) => {}
            (_, Connected) => {
                self.is_flapping |= previous.is_unreachable() && outages >= OUTAGES_UNTIL_FLAPPING;
                (self.since, self.outages, self.has_connected) = (now, outages, true);
            }
            (_, Unreachable(_)) => (self.since, self.outages) = (now, outages.saturating_add(1)),
        }
        self.is_flapping &= self.flapping_until(current, lost_after).is_none_or(|until| now < until);
    }

    /// Returns when the cluster will stop counting as flapping, if it stays in this state.
    pub fn flapping_until(&self, state: ConnectionState, lost_after: Duration) -> Option<Timestamp> {
        let multiple = match state {
            ConnectionState::Connected => {
                let doublings = self.outages.saturating_sub(OUTAGES_UNTIL_FLAPPING - 1).min(5);
                (1 << doublings).min(FORGET_AFTER)
            }
            ConnectionState::Unreachable(_) => FORGET_AFTER,
            ConnectionState::Reconnecting => return None,
        };
        self.is_flapping.then(|| HumanDuration(lost_after * multiple).after(self.since))
    }

    /// Returns when a connected cluster will have been stable enough to fail back to. Each recent outage doubles the wait.
    pub(crate) fn stable_at(&self, base_wait: Duration) -> Timestamp {
        HumanDuration(base_wait * (1 << self.outages.clamp(1, 5))).after(self.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_flapping_from_its_third_reconnection_until_it_has_been_stable() {
        let (down, up) = (ConnectionState::Unreachable(UnreachableCause::Agent), ConnectionState::Connected);
        let (mut history, mut previous) = (ConnectionHistory::new(Timestamp::UNIX_EPOCH), up);
        let script = [
            (1, down),
            (2, up),
            (3, down),
            (4, up),
            (5, down),
            (6, up),
            (7, down),
            (8, up),
            (127, up),
            (128, up),
        ];
        let flapping = script.map(|(second, state)| {
            history.record(previous, state, Timestamp::from_second(second).unwrap(), Duration::from_secs(30));
            previous = state;
            u8::from(history.is_flapping)
        });
        assert_eq!(flapping, [0, 0, 0, 0, 0, 1, 1, 1, 1, 0]);
    }
}
