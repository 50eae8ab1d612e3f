//! Checks that an app is taken off a cluster only for a reason, and only after its replacement has been ready.

use flotilla_crds::Orphan;
use flotilla_proto::ClusterName;
use kube::ResourceExt;

use super::{
    checker::{CopyId, InvariantChecker},
    hub_view::effective_spec,
    status_change::{NO_REVISION, StatusChange, leaving_in, shares_in},
};
use crate::simulation::{api_server::HubApiServer, constants::CLUSTERS};

impl InvariantChecker {
    /// Records the clusters that each app's placement now rules out.
    pub fn record_exclusions(&mut self, api_server: &HubApiServer) {
        for (name, app) in &api_server.apps.objects {
            let policies = &api_server.policies.objects;
            let placement = app.spec.as_ref().ok().and_then(|spec| effective_spec(spec, policies).placement);
            for cluster in CLUSTERS.map(ClusterName::new) {
                let member = api_server.members.objects.get(cluster.as_str());
                let is_wanted = placement.as_ref().is_some_and(|placement| match &placement.clusters {
                    Some(named_clusters) => named_clusters.contains(&cluster),
                    None => member.is_some_and(|member| member.labels().contains_key("env")),
                });
                if !is_wanted {
                    self.timeline.excluded_copies.insert(CopyId::new(name, &cluster));
                }
            }
        }
    }

    /// Forgets the exclusions that are recorded so far. Call it only when every hub has acted on all earlier edits.
    pub fn forget_earlier_exclusions(&mut self, api_server: &HubApiServer) {
        // Exception: a hub may finish a move that it began before the user took the exclusion back.
        self.timeline.excluded_copies.retain(|copy| {
            let status = api_server.apps.objects.get(&copy.app).and_then(|app| app.status.as_ref().ok());
            status.is_some_and(|status| !status.leaving.is_empty())
        });
    }

    pub fn on_orphan_deletion_requested(&mut self, cluster: &str, orphans: &[Orphan]) {
        // Exception: a hold puts off a deletion, and its copy is listed meanwhile.
        // Exception: a restored hub has forgotten apps, and a cluster that was removed is told of no deletion.
        assert!(
            orphans.iter().all(|orphan| orphan.held_until.is_some())
                || self.clusters_that_may_have_orphans.contains(cluster),
            "a deletion was lost: {orphans:?} run on, though no hub was restored and {cluster} was never removed"
        );
        self.orphans_to_delete.extend(orphans.iter().map(|orphan| orphan.id.clone()));
    }

    pub(super) fn check_removals(&mut self, change: StatusChange) {
        self.update_added_copies(change);
        let (next_shares, leaving) = (shares_in(change.next), leaving_in(change.next));
        let total_replicas = change.spec.placement.as_ref().and_then(|placement| placement.split.as_ref());
        // Exception: a quota may hold a split below the total in its spec.
        let under_quota = change.next.decision.as_ref().filter(|decision| decision.quota.is_some());
        let admitted = under_quota.and_then(|decision| decision.moves.total).unwrap_or(i32::MAX);
        let total_replicas = total_replicas.map(|split| split.total_replicas.min(admitted) as u64);
        for (cluster, share) in shares_in(change.previous) {
            if next_shares.contains_key(cluster) || !leaving.contains(cluster) {
                continue;
            }
            // Exception: a cluster that was never given a revision has nothing to lose.
            if share.revision == NO_REVISION {
                continue;
            }
            self.check_removal_has_reason(change, cluster, total_replicas);
            match total_replicas {
                Some(total_replicas) => self.check_total_was_ready(change, cluster, total_replicas),
                None => self.check_replacements_were_ready(change, cluster),
            }
        }
    }

    fn update_added_copies(&mut self, StatusChange { app, previous, next, .. }: StatusChange) {
        let (previous_shares, next_shares, leaving) =
            (shares_in(previous), shares_in(next), leaving_in(next));
        let added_copies = &mut self.timeline.added_copies;
        added_copies
            .retain(|copy| copy.app != app || previous_shares.contains_key(&ClusterName::new(&copy.cluster)));
        let had_copies_already = previous_shares
            .keys()
            .any(|cluster| next_shares.contains_key(cluster) || leaving.contains(cluster));
        if had_copies_already {
            let added = next_shares.keys().filter(|cluster| !previous_shares.contains_key(*cluster));
            added_copies.extend(added.map(|cluster| CopyId::new(app, cluster)));
        }
    }

    fn check_removal_has_reason(
        &self,
        change: StatusChange,
        removed: &ClusterName,
        total_replicas: Option<u64>,
    ) {
        let StatusChange { app, spec, previous, next, .. } = change;
        let shares = shares_in(next);
        let count = spec.placement.as_ref().and_then(|placement| placement.count);
        let assigned_replicas: u64 = shares.values().map(|share| share.replicas).sum();
        // Exception: with `count` or `split` the hub chooses among the clusters that match, so it may leave one of them,
        // as long as the others make up the count or the total.
        let is_surplus = count.is_some_and(|count| shares.len() >= count as usize)
            || total_replicas.is_some_and(|total| assigned_replicas >= total);
        // Exception: a drain of all apps needs no replacement, if the app has been ready on a cluster that stays.
        let is_drained = self.timeline.drained_clusters.contains(removed.as_str())
            && shares.keys().any(|other| self.most_replicas_ever_ready(&CopyId::new(app, other)) > 0);
        // Exception: taking back a cluster that was already leaving is growth, which a quota may refuse.
        let is_not_taken_back = leaving_in(previous).contains(removed)
            && next.conditions.iter().any(|condition| condition.reason == "OverQuota");
        assert!(
            is_surplus
                || is_drained
                || is_not_taken_back
                || self.timeline.excluded_copies.contains(&CopyId::new(app, removed)),
            "{app} is taken off {removed}, which nobody asked for"
        );
    }

    /// Checks that one old copy is still assigned for each added copy that has never been ready.
    fn check_replacements_were_ready(
        &self,
        StatusChange { app, next, .. }: StatusChange,
        removed: &ClusterName,
    ) {
        let leaving = leaving_in(next);
        let (kept_for_now, staying): (Vec<_>, Vec<_>) =
            shares_in(next).into_keys().partition(|cluster| leaving.contains(cluster));
        let never_ready = staying.into_iter().map(|cluster| CopyId::new(app, cluster)).filter(|copy| {
            self.timeline.added_copies.contains(copy) && self.most_replicas_ever_ready(copy) == 0
        });
        assert!(
            kept_for_now.len() >= never_ready.count(),
            "{app} is taken off {removed} before its replacement has been ready"
        );
    }

    /// Checks that the remaining clusters of a split app have had enough replicas ready to make up its total.
    fn check_total_was_ready(&self, change: StatusChange, removed: &ClusterName, total: u64) {
        let StatusChange { app, previous, next, .. } = change;
        let (shares, leaving) = (shares_in(next), leaving_in(next));
        // Exception: a user who lowers the total, or first sets one, has asked for fewer replicas than may be ready now.
        let previous_total = previous.decision.as_ref().and_then(|decision| decision.moves.total);
        if previous_total.is_none_or(|previous_total| previous_total as u64 > total) {
            return;
        }
        // Exception: where no cluster stays, the user has approved the removal of every copy.
        if shares.keys().all(|cluster| leaving.contains(cluster)) {
            return;
        }
        let ready: u64 = shares
            .iter()
            .map(|(cluster, share)| {
                self.most_replicas_ever_ready(&CopyId::new(app, cluster)).min(share.replicas)
            })
            .sum();
        assert!(
            ready >= total,
            "{app} is taken off {removed} when at most {ready} of {total} replicas can be ready"
        );
    }

    /// Exception: the replicas need not be ready at this moment, because the report of a crash may be on its way.
    fn most_replicas_ever_ready(&self, copy: &CopyId) -> u64 {
        let of_this_copy = self.first_available.keys().filter(|available| available.copy == *copy);
        of_this_copy.map(|available| available.replicas).max().unwrap_or(0)
    }
}
