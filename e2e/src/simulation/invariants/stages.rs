//! Checks which revision a cluster is given, and that the canary has soaked it first.

use std::time::Duration;

use flotilla_crds::RolloutPhase;
use flotilla_proto::ClusterName;

use super::{
    checker::{CopyId, InvariantChecker},
    status_change::{StatusChange, leaving_in, shares_in},
};
use crate::simulation::constants::{CANARY, SOAK};

/// A cluster that gains an app has this in place of a revision while it waits for its stage.
const NO_REVISION: i64 = 0;

impl InvariantChecker {
    /// Checks a write in which the spec's revision has this image.
    pub(super) fn check_stages(
        &mut self,
        StatusChange { app, spec, previous, next, now }: StatusChange,
        image: &str,
    ) {
        let (previous_shares, next_shares) = (shares_in(previous), shares_in(next));
        let canary = ClusterName::new(CANARY);
        // Exception: a stage with no cluster is skipped, so nothing can be asked of a canary that does not have the app.
        if !next_shares.contains_key(&canary) || leaving_in(next).contains(&canary) {
            self.images_without_canary.insert(image.to_owned());
        }
        // Exception: going back to a revision that was stable skips the soak.
        let needs_soak = spec.rollout.as_ref().is_some_and(|rollout| rollout.stages.is_some())
            && !self.images_without_canary.contains(image)
            && !self.once_stable_images.contains(image);
        let is_halted = next.rollout.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::Halted);

        // Exception: a restored hub that finds the image everywhere has nothing to roll out, and so nothing to measure.
        if next.stable_revision == next.revision
            && !self.once_stable_images.contains(image)
            && !self.was_restored
        {
            let is_verified =
                next_shares.keys().any(|cluster| self.gates.is_verified_on(app, cluster, image));
            assert!(is_verified, "{image} becomes stable, though no cluster has passed with it");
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
            // Exception: a restored hub may find the image on a cluster already, and does not take it away again.
            let has_run_image = self.available_since(app, cluster, image).is_some();
            let gets_new_revision = Some(revision) == next.revision && *cluster != canary;
            if needs_soak && gets_new_revision && !is_move_during_halt && !has_run_image {
                let since = self.available_since(app, &canary, image);
                assert!(
                    since.is_some_and(|since| now >= since + SOAK),
                    "a stage opened early: {cluster} gets {image}, which has been available on the canary since {since:?}"
                );
                assert!(
                    self.gates.is_verified_on(app, &canary, image),
                    "{cluster} gets {image}, which the canary has not passed"
                );
            }
        }
    }

    /// Returns when the image was first available on the cluster, with any number of replicas.
    fn available_since(&self, app: &str, cluster: &ClusterName, image: &str) -> Option<Duration> {
        let copy = CopyId::new(app, cluster);
        let matching = self
            .first_available
            .iter()
            .filter(|(available, _)| available.copy == copy && available.image == image);
        matching.map(|(_, &since)| since).min()
    }
}
