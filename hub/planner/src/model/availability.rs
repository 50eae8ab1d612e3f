//! How much of the fleet is connected. When most of it is not, the fault is more likely the hub's, so failover pauses.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    connection::{ConnectionState, UnreachableCause},
    member::{JoinState, MemberState},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FleetAvailability {
    /// How long an agent may be silent before its cluster is unreachable.
    pub lost_after: Duration,
    /// An outage starts when over half of the fleet is unreachable, and ends when at least half is connected.
    pub is_outage: bool,
    /// Since when at least half of the fleet has been connected, or `None` if that is not so now.
    pub(crate) mostly_connected_since: Option<Timestamp>,
    /// When the first agent connected to this leader.
    pub(crate) first_connection: Option<Timestamp>,
    /// A preview has no streams, so it does not know how long any cluster has been connected.
    pub(crate) is_preview: bool,
    counts: MemberCounts,
}

/// Counts only the members that have joined and are approved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct MemberCounts {
    total: usize,
    /// Reconnecting or unreachable.
    disconnected: usize,
    unreachable: usize,
}

impl MemberCounts {
    fn of(member: Option<&MemberState>) -> Self {
        let joined = member.filter(|member| matches!(member.join_state, JoinState::Joined { .. }));
        match joined.map(|member| member.connection) {
            None | Some(ConnectionState::Unreachable(UnreachableCause::Approval)) => Self::default(),
            Some(connection) => Self {
                total: 1,
                disconnected: (connection != ConnectionState::Connected).into(),
                unreachable: connection.is_unreachable().into(),
            },
        }
    }
}

impl FleetAvailability {
    pub fn new(lost_after: Duration) -> Self {
        Self {
            lost_after,
            is_outage: false,
            mostly_connected_since: None,
            first_connection: None,
            is_preview: false,
            counts: MemberCounts::default(),
        }
    }

    pub(crate) fn for_preview() -> Self {
        Self { is_preview: true, ..Self::new(Duration::from_secs(30)) }
    }

    /// Records that one member was added, changed or removed. Returns whether that pauses or resumes failover.
    pub fn record(
        &mut self,
        previous: Option<&MemberState>,
        current: Option<&MemberState>,
        now: Timestamp,
    ) -> bool {
        let (added, removed) = (MemberCounts::of(current), MemberCounts::of(previous));
        self.counts = MemberCounts {
            total: self.counts.total + added.total - removed.total,
            disconnected: self.counts.disconnected + added.disconnected - removed.disconnected,
            unreachable: self.counts.unreachable + added.unreachable - removed.unreachable,
        };
        self.first_connection = self.first_connection.or((added.total > added.disconnected).then_some(now));

        let MemberCounts { total, disconnected, unreachable } = self.counts;
        let is_mostly_connected = disconnected * 2 <= total;
        let since = is_mostly_connected.then(|| self.mostly_connected_since.unwrap_or(now));
        let is_outage = !is_mostly_connected && (self.is_outage || unreachable * 2 > total);
        let has_changed = (since, is_outage) != (self.mostly_connected_since, self.is_outage);
        (self.mostly_connected_since, self.is_outage) = (since, is_outage);
        has_changed
    }
}
