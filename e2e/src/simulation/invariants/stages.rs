//! Checks which revision a cluster is given, and that the canary has soaked it first.

use std::time::Duration;

use flotilla_crds::{Gate, RolloutPhase, State};
use flotilla_proto::ClusterName;

use super::{
    checker::{CopyId, InvariantChecker},
    status_change::{NO_REVISION, StatusChange, leaving_in, shares_in},
};
use crate::simulation::{
    constants::{CANARY, SOAK},
    release::Release,
};

impl InvariantChecker {
    /// Checks a write in which the spec's revision has this release.
    pub(super) fn check_stages(
        &mut self,
        StatusChange { app, spec, previous, next, now }: StatusChange,
        release: &Release,
    ) {
        let (previous_shares, next_shares) = (shares_in(previous), shares_in(next));
        let canary = ClusterName::new(CANARY);
        // Exception: a stage with no cluster is skipped, so nothing can be asked of a canary that does not have the app.
        let lacks_canary = !next_shares.contains_key(&canary) || leaving_in(next).contains(&canary);
        // Exception: another cluster takes the place of a canary that is held before its update.
        let is_canary_held = spec.holds.iter().flatten().any(|hold| hold.cluster == canary)
            && next_shares.get(&canary).map(|share| share.revision) != next.revision;
        // Exception: the user may promote a revision in full.
        let is_hurried = previous.handled.promote_full != next.handled.promote_full;
        if lacks_canary || is_canary_held || is_hurried {
            self.releases_without_canary.insert(release.clone());
        }
        // Exception: going back to a revision that was stable skips the soak.
        let needs_soak = spec.rollout.as_ref().is_some_and(|rollout| rollout.stages.is_some())
            && !self.releases_without_canary.contains(release)
            && !self.once_stable_releases.contains(release);
        let is_halted = next.rollout.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::Halted);

        // Exception: a restored hub that finds the release everywhere has nothing to roll out, and so nothing to measure.
        if next.stable_revision == next.revision
            && !self.once_stable_releases.contains(release)
            && !self.was_restored
        {
            let is_verified =
                next_shares.keys().any(|cluster| self.gates.is_verified_on(app, cluster, release));
            assert!(is_verified, "{release} becomes stable, though no cluster has passed with it");
        }

        for (cluster, share) in next_shares {
            let revision = share.revision;
            let previous_revision = previous_shares.get(cluster).map(|share| share.revision);
            if previous_revision == Some(revision) {
                continue;
            }
            // Exception: a cluster that has just gained the app may have to wait for its stage.
            let is_waiting = revision == NO_REVISION && previous_revision.is_none();
            assert!(
                is_waiting || [next.revision, previous.stable_revision].contains(&Some(revision)),
                "{cluster} is given revision {revision} of {app}, which is neither the spec's nor the stable one"
            );

            // Exception: with no stable revision, a move during a halt can only take the revision that already serves.
            let is_move_during_halt = is_halted
                && previous.stable_revision.is_none()
                && previous_revision.is_none_or(|revision| revision == NO_REVISION);
            // Exception: a restored hub may find the release on a cluster already, and does not take it away again.
            let has_run_release = self.available_since(app, cluster, release).is_some()
                || self.forgotten_assignments.contains(&(CopyId::new(app, cluster), release.clone()));
            let gets_new_revision = Some(revision) == next.revision && *cluster != canary;
            if needs_soak && gets_new_revision && !is_move_during_halt && !has_run_release {
                let since = self.available_since(app, &canary, release);
                assert!(
                    since.is_some_and(|since| now >= since + SOAK),
                    "a stage opened early: {cluster} gets {release}, which has been available on the canary since {since:?}"
                );
                assert!(
                    self.gates.is_verified_on(app, &canary, release),
                    "{cluster} gets {release}, which the canary has not passed"
                );
            }
        }
    }

    /// Returns when the release was first available on the cluster, with any number of replicas.
    fn available_since(&self, app: &str, cluster: &ClusterName, release: &Release) -> Option<Duration> {
        let copy = CopyId::new(app, cluster);
        let matching = self
            .first_available
            .iter()
            .filter(|(available, _)| available.copy == copy && available.release == *release);
        matching.map(|(_, &since)| since).min()
    }
}

/// Checks that a cluster which was held before its update keeps the revision from no other.
pub(super) fn check_hold_traps_nothing(StatusChange { app, next, .. }: StatusChange) {
    let waits_for_hold = next.rollout.as_ref().is_some_and(|rollout| rollout.waiting_for == Some(Gate::Hold));
    // Exception: a cluster that is held after its update may be failing, and its stage waits for it.
    let is_held_after_update =
        next.clusters.iter().any(|row| row.state != State::Ready && row.revision == next.revision);
    let trapped = next.clusters.iter().find(|row| row.reason == "AwaitingStage");
    assert!(
        !waits_for_hold || is_held_after_update || trapped.is_none(),
        "a hold keeps {app} from {trapped:?}"
    );
}
