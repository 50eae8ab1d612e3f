//! At most `maxConcurrent` clusters update at a time.

use flotilla_crds::condition::Reason;

use crate::rollout::{active::ActiveRollout, answer::ClusterWait, update_state::ClusterUpdate};

pub(super) fn check(rollout: &ActiveRollout, update: &ClusterUpdate) -> Option<ClusterWait> {
    let is_within_limit =
        |updating: usize| updating.saturating_sub(rollout.overdue) + rollout.busy < update.max_concurrent;
    // A cluster that is still updating to a superseded revision already counts, so it may move on to the new one.
    let keeps_its_place = || {
        rollout.unready.contains_key(update.cluster)
            && is_within_limit(rollout.unready.keys().filter(|cluster| rollout.is_updated(cluster)).count())
    };
    let is_open = is_within_limit(rollout.unready.len())
        || keeps_its_place()
        || rollout.running_hooks.contains(update.cluster);
    (!is_open).then(|| {
        ClusterWait::new(Reason::AwaitingTurn, "as many clusters are updating as maxConcurrent allows")
    })
}
