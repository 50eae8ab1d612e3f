//! The oracle's checks on what the hub must not do in haste: act on a typo, or call a revision failed.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{WaitingFor, WebAppSpec, WebAppStatus};

use super::{Oracle, leaving, shares};

/// Each typo is a new cluster name that starts with this.
pub const TYPO: &str = "typo-";
const GRACE: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(600);

pub(super) fn check_typos(app: &str, spec: &WebAppSpec, before: &WebAppStatus, after: &WebAppStatus) {
    let names = || spec.placement.iter().flat_map(|placement| placement.clusters.iter().flatten());
    let Some(typo) = names().find(|name| name.as_str().starts_with(TYPO)) else { return };
    // Exception: the user has approved the removals that were held.
    if after.handled.approve_removals != before.handled.approve_removals {
        return;
    }
    let mut protected: BTreeSet<_> = leaving(before, |what| what == WaitingFor::Approval);
    if before.row(typo).is_none() {
        let were_leaving = leaving(before, |_| true);
        protected.extend(shares(before).into_keys().filter(|cluster| !were_leaving.contains(cluster)));
    }
    let going = leaving(after, |what| what != WaitingFor::Approval);
    assert!(protected.is_disjoint(&going), "after the typo {typo}, {app} is taken off {going:?} unapproved");
}

impl Oracle {
    pub fn user_wants(&mut self, image: &str, now: Duration) {
        self.released.entry(image.to_owned()).or_insert(now);
    }

    pub(super) fn check_failure(&self, image: &str, [before, after]: [&WebAppStatus; 2], now: Duration) {
        let released = self.released[image];
        let failure = |status: &WebAppStatus| {
            let mut failures = status.decision.iter().flat_map(|decision| &decision.releases.failed);
            failures
                .find(|failure| Some(failure.revision) == after.revision)
                .map(|failure| failure.why.clone())
        };
        // Exception: the user may abort any revision.
        let Some(why) = failure(after).filter(|why| failure(before).is_none() && why != "was aborted") else {
            return;
        };
        // A good image can still miss the deadline, on a cluster where no pod gets ready. The timers count whole seconds.
        let least = if image.ends_with("bad") { GRACE } else { DEADLINE } - Duration::from_secs(1);
        assert!(now >= released + least, "{image} {why}, only {:?} after its release", now - released);
    }
}
