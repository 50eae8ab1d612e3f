//! Keeps the planner's view of the fleet in sync with the MemberClusters and their connections, and schedules the
//! reconciles that a change of one cluster calls for.

use std::{sync::Arc, time::Duration};

use flotilla_planner::{
    ConnectionHistory, ConnectionState, MemberState, Policy, UnreachableCause, may_place_on,
};
use flotilla_proto::ClusterName;

use super::{app::AppEntry, clock::Now, follow_up::FollowUp, leader_state::LeaderState};

/// Counts and orphans reach a MemberCluster this late, so that a burst of apps costs one write.
const MEMBER_DETAILS_DELAY: Duration = Duration::from_secs(2);

/// A cluster was added (`previous` is `None`), changed, or removed (`current` is `None`).
struct MemberChange<'a> {
    cluster: &'a ClusterName,
    previous: Option<&'a MemberState>,
    current: Option<&'a MemberState>,
    /// Whether more than its connection changed, so that it may qualify for other apps than before.
    is_redefined: bool,
    pauses_or_resumes_failover: bool,
    policies: &'a [Arc<Policy>],
}

impl MemberChange<'_> {
    fn affects(&self, entry: &AppEntry) -> bool {
        let spec = entry.app.as_ref().and_then(|app| app.spec.as_ref().ok());
        let is_matched_by_placement = || {
            let mut states = self.previous.into_iter().chain(self.current);
            spec.is_some_and(|spec| {
                states.any(|member| may_place_on(spec, self.policies, self.cluster, &member.labels))
            })
        };
        // A stream's first reports come before its cluster counts as connected, and the planner reads them only then.
        let runs_a_copy = || entry.copies.get(self.cluster).is_some_and(|copy| copy.runs());
        let is_orphan_to_delete = || {
            let stamp = entry.copies.get(self.cluster).and_then(|copy| copy.stamp());
            self.current.zip(stamp).is_some_and(|(member, stamp)| member.orphans_to_delete.contains(&stamp))
        };
        // A plan that is being made has not seen this change, and it is not known yet which clusters it will watch.
        entry.is_being_planned()
            || entry.watched_clusters.contains(self.cluster)
            || ((entry.watches_fleet || entry.watches_outages) && self.pauses_or_resumes_failover)
            || ((self.is_redefined || entry.watches_fleet) && is_matched_by_placement())
            || runs_a_copy()
            || is_orphan_to_delete()
    }
}

impl LeaderState {
    /// Brings the planner's view of one cluster up to date.
    pub(crate) fn update_member_state(&mut self, cluster: &ClusterName, now: Now) {
        let previous = self.fleet.get(cluster).cloned();
        let current = self.build_member_state(cluster, previous.as_deref(), now);
        if previous.as_deref() == current.as_ref() {
            return;
        }
        self.react_to_member_change(cluster, previous.as_deref(), current.as_ref(), now);
        let fleet = Arc::make_mut(&mut self.fleet);
        match current {
            Some(current) => fleet.insert(cluster.clone(), Arc::new(current)),
            None => fleet.remove(cluster),
        };
    }

    /// Returns `None` if the MemberCluster is gone.
    fn build_member_state(
        &self,
        cluster: &ClusterName,
        previous: Option<&MemberState>,
        now: Now,
    ) -> Option<MemberState> {
        let entry = self.members.get(cluster)?;
        let connection = if entry.is_unapproved() {
            ConnectionState::Unreachable(UnreachableCause::Approval)
        } else {
            self.connections.state_of(cluster, now.steady)
        };
        let previous_connection = previous.map_or(connection, |previous| previous.connection);
        let mut history = previous.map_or(ConnectionHistory::new(now.wall), |previous| previous.history);
        history.record(previous_connection, connection, now.wall, self.availability.lost_after);

        let mut member = MemberState::new(&entry.member, connection, history);
        if let Some(stream) = self.connections.stream_of(cluster) {
            member.capabilities = stream.agent.capabilities.clone();
        }
        Some(member)
    }

    fn react_to_member_change(
        &mut self,
        cluster: &ClusterName,
        previous: Option<&MemberState>,
        current: Option<&MemberState>,
        now: Now,
    ) {
        let was_outage = self.availability.is_outage;
        let pauses_or_resumes_failover = self.availability.record(previous, current, now.wall);
        match (was_outage, self.availability.is_outage) {
            (false, true) => self.follow_ups.push(FollowUp::AnnounceFailoverPaused),
            (true, false) => self.follow_ups.push(FollowUp::AnnounceFailoverResumed),
            _ => {}
        }

        let is_redefined = previous.zip(current).is_none_or(|(previous, current)| {
            previous.labels != current.labels
                || previous.join_state != current.join_state
                || previous.spec != current.spec
                || previous.size != current.size
        });
        let change = MemberChange {
            cluster,
            previous,
            current,
            is_redefined,
            pauses_or_resumes_failover,
            policies: &self.policies,
        };
        for (id, entry) in &mut self.apps {
            if !entry.is_reconcile_scheduled && change.affects(entry) {
                self.follow_ups.extend(entry.schedule_reconcile(id, self.fleet.len(), &mut self.budget, now));
            }
        }
        self.follow_ups.push(FollowUp::reconcile_member_now(cluster.clone()));
    }

    /// Ends the cluster's stream, if it has one, and forgets its reports: only those of a current stream can be trusted.
    pub(crate) fn end_stream(&mut self, cluster: &ClusterName, now: Now) {
        if self.connections.take_stream(cluster).is_none_or(|stream| stream.slots == 0) {
            return;
        }
        for (id, entry) in self.apps.iter_mut().filter(|(_, entry)| entry.copies.contains_key(cluster)) {
            Arc::make_mut(&mut entry.copies).remove(cluster);
            self.follow_ups.extend(entry.schedule_reconcile(id, self.fleet.len(), &mut self.budget, now));
        }
    }

    /// Schedules a reconcile of the MemberCluster's status for a change that is not urgent, such as its count of apps.
    pub(crate) fn schedule_member_reconcile(&mut self, cluster: &ClusterName) {
        let Some(entry) = self.members.get_mut(cluster) else { return };
        if !std::mem::replace(&mut entry.is_reconcile_scheduled, true) {
            self.follow_ups
                .push(FollowUp::ReconcileMember { cluster: cluster.clone(), delay: MEMBER_DETAILS_DELAY });
        }
    }
}
