//! Checks that freezes, invalid policies and dependencies hold back every release, and nothing else.

use flotilla_crds::{RolloutPhase, Stored, WaitingFor, WebApp, WebAppStatus};
use flotilla_proto::ClusterName;

use super::{
    checker::{CopyId, InvariantChecker},
    hub_view::{HubView, Policies, applicable},
    status_change::{NO_REVISION, StatusChange, leaving_in, leaving_where, shares_in},
};
use crate::simulation::{api_server::HubApiServer, constants::ZONE_LABEL, secrets::stages_secrets};

/// Returns whether the reason of a row or a condition names a policy or a dependency.
pub fn is_held_back(reason: &str) -> bool {
    ["Frozen", "InvalidPolicy", "OverQuota", "AwaitingQuota"].contains(&reason)
        || reason.contains("Dependency")
}

impl InvariantChecker {
    pub fn on_unfreeze_requested(&mut self, app: &str, status: &WebAppStatus) {
        self.timeline.unfrozen_revisions.extend(status.revision.map(|revision| (app.to_owned(), revision)));
    }

    /// Returns the clusters to which this write releases a revision. Call it once for each write.
    pub(super) fn find_releases<'a>(&mut self, change: StatusChange<'a>) -> Vec<(&'a ClusterName, i64)> {
        let StatusChange { app, previous, next, .. } = change;
        let (previous_shares, next_shares, leaving) =
            (shares_in(previous), shares_in(next), leaving_in(next));
        if previous.decision.is_none() {
            self.timeline.unfrozen_revisions.retain(|(name, _)| name != app);
            self.forgotten_assignments
                .extend(self.assignments.iter().filter(|(copy, _)| copy.app == app).cloned());
        }
        if next.revision != previous.revision {
            let release = next.revision.and_then(|number| self.release_in(next, number));
            let was_stable = release.is_some_and(|release| self.once_stable_releases.contains(release));
            self.timeline.is_undoing.insert(app.to_owned(), was_stable);
        }

        let mut releases = Vec::new();
        for (&cluster, share) in &next_shares {
            let (had, gets) =
                (previous_shares.get(cluster).map_or(NO_REVISION, |had| had.revision), share.revision);
            let Some(release) = self.release_in(next, gets).filter(|_| gets != had) else { continue };
            let assignment = (CopyId::new(app, cluster), release.clone());
            let is_stable = Some(gets) == previous.stable_revision;
            // Exception: a rollback leaves a newer revision, or one that has failed.
            let is_rollback = is_stable && (had > gets || Some(had) == next.revision);
            // Exception: the user may go back to a revision that was stable.
            let is_undo = Some(gets) == next.revision && self.timeline.is_undoing.get(app) == Some(&true);
            // Exception: a cluster that gains the app gets the stable revision, or that of a copy which it replaces.
            let is_replaced = |other| previous_shares.get(other).is_some_and(|share| share.revision == gets);
            let is_move = had == NO_REVISION && (is_stable || leaving.iter().any(is_replaced));
            // Exception: after a restore, or the app's deletion, the hub may find the revision on the cluster already.
            let is_found = self.forgotten_assignments.contains(&assignment);
            // Exception: so may a hub that has called a removal off in time.
            let is_kept = had == NO_REVISION
                && self.assignments.contains(&assignment)
                && self.slots.get(&assignment.0).is_some_and(|recorded| recorded.slot.intent.is_run());
            self.assignments.insert(assignment);
            if !(is_rollback || is_undo || is_move || is_found || is_kept) {
                releases.push((cluster, gets));
            }
        }
        releases
    }

    pub(super) fn check_release_is_allowed(
        &self,
        StatusChange { app, spec, .. }: StatusChange,
        (cluster, revision): (&ClusterName, i64),
        (view, policies): (&HubView, &Policies),
        api_server: &HubApiServer,
    ) {
        let release = format!("{cluster} is given revision {revision} of {app}");
        for policy in applicable(policies) {
            let is_invalid = policy.quota.as_ref().is_some_and(|quota| quota.memory.is_some());
            assert!(!is_invalid, "{release} while a policy is invalid");
            for freeze in &policy.freezes {
                let selector = serde_json::json!(freeze.selector);
                let zone = selector["matchLabels"][ZONE_LABEL].as_str();
                let is_frozen = (freeze.from.0..freeze.until.0).contains(&view.time)
                    && zone.is_none_or(|zone| zone == cluster.as_str());
                // Exception: the user has let this revision through.
                let is_unfrozen = self.timeline.unfrozen_revisions.contains(&(app.to_owned(), revision));
                assert!(!is_frozen || is_unfrozen, "{release} during a freeze");
            }
        }
        for other in spec.depends_on.iter().flatten().map(|other| &other.name) {
            // Exception: the hub knows only what it has seen, so any version since then may let the release go ahead.
            let mut versions = view.versions_of(other, api_server).flatten();
            assert!(
                versions.any(|version| self.is_dependency_met(other, version, cluster)),
                "{release} before {other}, on which it depends, is Ready there"
            );
        }
    }

    /// Returns whether an app is placed elsewhere only, or the image in its spec has been available on the cluster.
    fn is_dependency_met(&self, name: &str, app: &Stored<WebApp>, cluster: &ClusterName) -> bool {
        let (Ok(spec), Ok(status)) = (&app.spec, &app.status) else { return false };
        let (shares, copy) = (shares_in(status), CopyId::new(name, cluster));
        if !shares.contains_key(cluster) || leaving_in(status).contains(cluster) {
            return !shares.is_empty();
        }
        let mut available = self.first_available.keys();
        available.any(|available| available.copy == copy && available.release.image == spec.image)
    }

    /// Checks that no cluster waits for a policy or a dependency with a revision that is being rolled back, or in place of
    /// the stable revision when it gains the app.
    pub(super) fn check_recovery_is_not_held(
        &self,
        StatusChange { app, spec, previous, next, .. }: StatusChange,
    ) {
        let is_rolled_back =
            next.rollout.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::RolledBack);
        let shares = shares_in(next);
        for row in next.clusters.iter().filter(|row| is_held_back(&row.reason)) {
            let (cluster, reason) = (&row.name, &row.reason);
            let Some(share) = shares.get(cluster) else {
                // A quota keeps this cluster out. It may do so only once each cluster that goes has its replacement.
                assert!(!lacks_replacement(previous, next), "a move of {app} to {cluster} is held: {reason}");
                continue;
            };
            assert!(
                !is_rolled_back || Some(share.revision) != next.revision,
                "the rollback of {app} on {cluster} is held: {reason}"
            );
            // Exception: with hooks, the row may give the new revision's wait while the stable one's hooks run.
            let awaits_app = share.revision == NO_REVISION
                && self.timeline.added_copies.contains(&CopyId::new(app, cluster));
            assert!(
                !awaits_app || previous.stable_revision.is_none() || spec.hooks.is_some(),
                "a move of {app} to {cluster} is held: {reason}"
            );
        }
    }
}

/// Returns whether a copy has begun to leave, or is gone, with no other in its place.
fn lacks_replacement(previous: &WebAppStatus, next: &WebAppStatus) -> bool {
    let staying = |status| {
        let leaving = leaving_in(status);
        shares_in(status).into_keys().filter(|cluster| !leaving.contains(cluster)).count()
    };
    let (shares, leaving) = (shares_in(next), leaving_in(next));
    let is_unplaced = |cluster: &&ClusterName| !shares.contains_key(cluster) && !leaving.contains(cluster);
    // Exception: a copy that waits for approval is not going yet, and still counts against the quota.
    let held = leaving_where(next, |waiting_for| waiting_for == WaitingFor::Approval).len();
    // Exception: each named cluster that cannot take the app keeps an old copy running, which counts too.
    let kept =
        next.clusters.iter().filter(|row| is_unplaced(&&row.name) && !is_held_back(&row.reason)).count();
    // Exception: a new quota admits what the app then runs, which is nothing on a cluster that is no longer a member.
    let is_new_quota = previous.decision.as_ref().is_none_or(|decision| decision.quota.is_none());
    let lost = if is_new_quota { shares_in(previous).into_keys().filter(is_unplaced).count() } else { 0 };
    staying(next) + held + kept + lost < staying(previous)
}

/// Checks that only the app's own spec, or a staged Secret, makes a revision.
pub(super) fn check_revision_has_cause(StatusChange { app, spec, previous, next, .. }: StatusChange) {
    let is_unedited = previous.observed_generation == next.observed_generation && !stages_secrets(spec);
    assert!(
        !is_unedited || previous.revision.is_none() || previous.revision == next.revision,
        "{app} goes to revision {:?}, though nobody has edited it",
        next.revision
    );
}
