//! Checks that an app's growth never takes its namespace past a quota that the hub has seen.
//!
//! Usage is counted from the assignments. What the hub has stored in `decision.quota` only says whether it has reserved
//! room for the clusters that have no revision yet.

use std::collections::BTreeSet;

use flotilla_crds::{QuotaResource, State, WaitingFor, WebAppStatus};
use flotilla_proto::ClusterName;

use super::{
    checker::InvariantChecker,
    hub_view::{HubView, applicable},
    policies::is_held_back,
    status_change::{NO_REVISION, StatusChange, leaving_where, shares_in},
};
use crate::simulation::{api_server::HubApiServer, constants::APP_NAMES, release::millicores_of};

/// A copy whose removal waits for approval may stay for good, so it is not among these.
fn going_in(status: &WebAppStatus) -> BTreeSet<&ClusterName> {
    leaving_where(status, |waiting_for| waiting_for != WaitingFor::Approval)
}

impl InvariantChecker {
    pub(super) fn check_quota(
        &mut self,
        change: StatusChange,
        is_release: bool,
        view: &HubView,
        api_server: &HubApiServer,
    ) {
        let StatusChange { app, previous, next, .. } = change;
        // Exception: a quota removes nothing, so a copy that waited for its replacement may come to stay beside it.
        let (mut kept, going) = (previous.clone(), going_in(next));
        let may_stay = [WaitingFor::Replacement, WaitingFor::Dns];
        for group in kept.leaving.iter_mut().filter(|group| may_stay.contains(&group.waiting_for)) {
            group.clusters.retain(|cluster| going.contains(cluster));
        }
        // A hub answers for the sum of its own writes, even of those that it had yet to make when it planned this one.
        let at_write = HubView { own_writes: view.latest_own_writes.clone(), ..view.clone() };
        // Exception: when a split ends in mid-move, its overlap comes to count though no share has grown.
        let before = shares_in(previous);
        let [had, has] = [previous, next].map(|status| self.reserved_usage(status, QuotaResource::Replicas));
        let has_no_room = has < self.usage(next, QuotaResource::Replicas);
        let has_grown = shares_in(next).iter().any(|(cluster, share)| {
            // Exception: a cluster that the quota keeps from its first revision runs nothing. A hold or a stage hides that reason.
            let is_held = share.revision == NO_REVISION
                && (has_no_room
                    || next
                        .row(cluster)
                        .is_some_and(|row| is_held_back(&row.reason) || row.state == State::Held));
            !is_held && before.get(cluster).is_none_or(|earlier| earlier.replicas < share.replicas)
        });
        for resource in [QuotaResource::Apps, QuotaResource::Replicas].into_iter().filter(|_| has_grown) {
            self.check_growth(change, resource, self.usage(&kept, resource), &at_write, api_server);
        }
        // Reserving room for clusters that have waited for it is growth too.
        let placed = |status: &WebAppStatus| {
            (status.assignments.clone(), status.leaving.clone(), status.stable_revision)
        };
        if had < has && placed(previous) == placed(next) {
            self.check_growth(change, QuotaResource::Replicas, had, &at_write, api_server);
        }

        // Exception: a rollout is let in as a whole, and keeps that room. So it answers to what held when it began.
        let start = self.timeline.rollout_starts.remove(app).unwrap_or_else(|| view.clone());
        // Exception: a rollback may need more CPU, and is not held.
        if is_release {
            let statuses = start.versions_of(app, api_server).flatten().flat_map(|app| &app.status);
            let peak = statuses.map(|status| self.usage(status, QuotaResource::Cpu)).max();
            self.check_growth(change, QuotaResource::Cpu, peak.unwrap_or(0), &start, api_server);
        }
        if next.assignments.iter().any(|group| Some(group.revision) != next.revision) {
            self.timeline.rollout_starts.insert(app.to_owned(), start);
        }
    }

    fn check_growth(
        &self,
        StatusChange { app, next, .. }: StatusChange,
        resource: QuotaResource,
        had: u64,
        view: &HubView,
        api_server: &HubApiServer,
    ) {
        let own = self.usage(next, resource);
        if own <= had {
            return;
        }
        // Exception: a quota may be raised or lifted while a write is on its way, and another app may use that room.
        let limits = api_server.policies.positions_since(view.policies).map(|position| {
            let policies = api_server.policies.objects_at(position);
            let limits = applicable(&policies).filter_map(|policy| policy.quota.as_ref()?.limit(resource));
            limits.min().unwrap_or(u64::MAX)
        });
        let limit = limits.max().unwrap_or(u64::MAX);
        // Exception: a hub cannot count what another hub has written and its watch has yet to deliver.
        let least_usage_of = |other| {
            let statuses = view.versions_of(other, api_server).map(|app| app?.status.as_ref().ok());
            statuses.map(|status| status.map_or(0, |status| self.reserved_usage(status, resource))).min()
        };
        let others: u64 =
            APP_NAMES.into_iter().filter(|&other| other != app).filter_map(least_usage_of).sum();
        assert!(
            own + others <= limit,
            "{app} grows from {had} to {own} in {resource}, beside {others} of other apps and with a quota of {limit}"
        );
    }

    /// Exception: a cluster that has no revision, and no stable one to start on, runs nothing. Its replicas count only once
    /// the hub has reserved room for them.
    fn reserved_usage(&self, status: &WebAppStatus, resource: QuotaResource) -> u64 {
        let in_all = self.usage(status, resource);
        if resource != QuotaResource::Replicas || status.stable_revision.is_some() {
            return in_all;
        }
        let mut running = status.clone();
        running.assignments.retain(|group| group.revision != NO_REVISION);
        let stored = status.decision.as_ref().and_then(|decision| decision.quota);
        stored.map_or(0, |quota| quota.usage.of(resource)).max(self.usage(&running, resource)).min(in_all)
    }

    /// Exception: the overlap of a move does not count, be it a copy that waits for its replacement or a raised share.
    fn usage(&self, status: &WebAppStatus, resource: QuotaResource) -> u64 {
        let going = going_in(status);
        let shares = shares_in(status).into_iter().filter(|(cluster, _)| !going.contains(cluster));
        let mut pods = Vec::new();
        let mut is_placed = false;
        for (_, share) in shares {
            let release = self.release_in(status, share.revision);
            let millicores = release.map_or(0, |release| millicores_of(&release.image));
            pods.extend((0..share.replicas).map(|_| millicores));
            is_placed = true;
        }
        if let Some(total) = status.decision.as_ref().and_then(|decision| decision.moves.total) {
            pods.sort_unstable();
            pods.truncate(total as usize);
        }
        match resource {
            QuotaResource::Apps => is_placed.into(),
            QuotaResource::Replicas => pods.len() as u64,
            QuotaResource::Cpu => pods.iter().sum(),
            QuotaResource::Memory => 0,
        }
    }
}
