//! Plans a MemberCluster's status. This looks at one cluster only, so it is quick enough to run under the lock.

use std::{sync::Arc, time::Duration};

use flotilla_crds::{MemberCluster, MemberClusterStatus, Stored};
use flotilla_planner::{
    AgentDetails, ConnectionState, Event, MemberState, StatusPriority, build_member_status, describe_orphan,
};
use flotilla_proto::{AppId, ClusterName};

use crate::state::{LeaderState, MemberEntry, Now, WriteTurn, status_bytes};

pub(crate) struct MemberPlan {
    /// The version that the write is conditional on.
    pub member: Arc<Stored<MemberCluster>>,
    /// `None` if the status is unchanged, or its write has to wait.
    pub status: Option<MemberClusterStatus>,
    /// To be published once the status is written.
    pub event: Option<Event>,
    pub requeue_after: Option<Duration>,
}

impl LeaderState {
    /// Returns `None` if the MemberCluster is gone, or the caches are not synced.
    pub(crate) fn plan_member_status(&mut self, cluster: &ClusterName, now: Now) -> Option<MemberPlan> {
        // The passing of time alone can make a cluster unreachable, or end its flapping.
        self.update_member_state(cluster, now);
        self.members.get_mut(cluster)?.is_reconcile_scheduled = false;
        if !self.is_synced() {
            return None;
        }
        let (entry, member_state) = (self.members.get(cluster)?, self.fleet.get(cluster)?);
        let (status, event) = self.next_member_status(cluster, entry, member_state, now);
        let until_state_changes = self.time_until_state_changes(cluster, member_state, now);
        let changes_at = status.settled_allocatable.as_ref().and_then(|size| size.changes_at.as_ref());
        let until_size_changes = changes_at
            .and_then(|time| Duration::try_from(time.0.duration_since(now.wall)).ok())
            .filter(|wait| !wait.is_zero());

        let entry = self.members.get_mut(cluster)?;
        let previous = entry.member.status.as_ref().ok();
        let has_changed = previous != Some(&status);
        let until_write_turn = if has_changed {
            let priority = previous
                .map_or(StatusPriority::Detail, |previous| StatusPriority::of_member(previous, &status));
            self.budget.write_delay(&mut entry.write_turn, priority, status_bytes(&status), now.steady)
        } else {
            // The turn is kept. A pending change of counts is hidden while the agent reconnects, and would otherwise
            // have to wait all over again.
            WriteTurn::time_left(&mut entry.write_turn, now.steady)
        };
        Some(MemberPlan {
            member: entry.member.clone(),
            status: (has_changed && until_write_turn.is_none()).then_some(status),
            event,
            requeue_after: [until_state_changes, until_size_changes, until_write_turn]
                .into_iter()
                .flatten()
                .min(),
        })
    }

    fn next_member_status(
        &self,
        cluster: &ClusterName,
        entry: &MemberEntry,
        member_state: &MemberState,
        now: Now,
    ) -> (MemberClusterStatus, Option<Event>) {
        let stream = self.connections.stream_of(cluster);
        let heartbeat = stream.and_then(|stream| stream.last_heartbeat.as_ref());
        let describe = |id: &AppId| describe_orphan(id, self.apps.get(id)?.copies.get(cluster)?);
        let agent = stream.zip(heartbeat).map(|(stream, heartbeat)| AgentDetails {
            agent_version: &stream.agent.version,
            capabilities: &stream.agent.capabilities,
            clock_skew: stream.clock_skew_seconds,
            by_former_address: stream.agent.by_former_address,
            facts: heartbeat.member.as_ref(),
            apps: stream.running_apps,
            orphans: entry.orphans.iter().filter_map(describe).collect(),
        });
        let time_since_healthy = self.connections.time_since_healthy(cluster, now.steady);
        let last_connected = now.wall.checked_sub(time_since_healthy).unwrap_or(now.wall);

        let (mut status, event) =
            build_member_status(&entry.member, member_state, agent, last_connected, now.wall);
        if member_state.connection != ConnectionState::Reconnecting {
            status.other_agents =
                heartbeat.map(|heartbeat| heartbeat.other_agents.clone()).unwrap_or_default();
        }
        (status, event)
    }

    /// Returns the time until the cluster becomes unreachable, or stops flapping, if nothing else happens.
    fn time_until_state_changes(
        &self,
        cluster: &ClusterName,
        member_state: &MemberState,
        now: Now,
    ) -> Option<Duration> {
        let lost_after = self.availability.lost_after;
        if member_state.connection == ConnectionState::Reconnecting {
            return Some(lost_after.saturating_sub(self.connections.time_since_healthy(cluster, now.steady)));
        }
        let flapping_until = member_state.history.flapping_until(member_state.connection, lost_after)?;
        Some(flapping_until.duration_since(now.wall).unsigned_abs())
    }
}
