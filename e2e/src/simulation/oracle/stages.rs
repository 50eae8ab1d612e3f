//! The oracle's checks on which revision a cluster is given, and when.

use std::time::Duration;

use flotilla_crds::{RolloutPhase, WebAppSpec, WebAppStatus};
use flotilla_proto::ClusterName;

use super::{CANARY, Oracle, SOAK, leaving, place, shares};

impl Oracle {
    pub(super) fn check_revisions(
        &mut self,
        app: &str,
        spec: &WebAppSpec,
        [before, after]: [&WebAppStatus; 2],
        image: &str,
        now: Duration,
    ) {
        let (had, has, canary) = (shares(before), shares(after), ClusterName::new(CANARY));
        // Exception: a stage with no cluster is skipped, so nothing can be asked of a canary that does not have the app.
        if !has.contains_key(&canary) || leaving(after, |_| true).contains(&canary) {
            self.unguarded.insert(image.to_owned());
        }
        let well_since = |cluster| {
            let well =
                self.well.iter().filter(|((at, own, _), _)| *at == place(app, cluster) && own == image);
            well.map(|(_, &since)| since).min()
        };
        for (&cluster, &(revision, _)) in
            has.iter().filter(|(cluster, share)| had.get(*cluster).is_none_or(|old| old.0 != share.0))
        {
            // Exception: revision 0 is no revision. A newcomer has it while it waits for its stage.
            let is_allowed = [after.revision, before.stable_revision].contains(&Some(revision))
                || (revision == 0 && !had.contains_key(cluster));
            assert!(
                is_allowed,
                "{cluster} is given revision {revision} of {app}, which is neither the spec's nor the stable one"
            );

            // Exception: with no stable revision, a move during a halt can only carry the revision that already serves.
            let is_carried = before.stable_revision.is_none()
                && had.get(cluster).is_none_or(|old| old.0 == 0)
                && after.rollout.as_ref().is_some_and(|own| own.phase == RolloutPhase::Halted);
            // Exception: going back to a revision that was stable skips the soak.
            let is_staged = spec.rollout.is_some()
                && !self.unguarded.contains(image)
                && !self.were_stable.contains(image)
                && !is_carried;
            // Exception: a restored hub may find the image on a cluster already, and does not take it away again.
            if is_staged
                && Some(revision) == after.revision
                && *cluster != canary
                && well_since(cluster).is_none()
            {
                let soaked = well_since(&canary).is_some_and(|since| now >= since + SOAK);
                assert!(
                    soaked,
                    "a stage opened early: {cluster} gets {image}, which has been well on the canary since {:?}",
                    well_since(&canary)
                );
            }
        }
    }
}
