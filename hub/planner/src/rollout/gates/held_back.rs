//! A stage waits for the clusters that a freeze, a quota or a dependency holds back.

use std::collections::BTreeMap;

use flotilla_crds::condition::Reason;
use flotilla_proto::ClusterName;

use crate::{
    format::{command, short_list},
    model::Explanation,
    rollout::{
        active::ActiveRollout,
        answer::{Answer, ClusterWait},
        stages::CurrentStage,
        update_state::UpdateState,
    },
};

/// Reports the wait that ends first, and names the clusters that share it.
pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let pending =
        current.clusters_so_far().filter(|cluster| rollout.is_in_state(cluster, &UpdateState::Pending));
    let waits = pending.filter_map(|cluster| Some((cluster, rollout.waits.get(cluster)?)));
    let waits: Vec<_> = waits.filter_map(|(cluster, wait)| Some((cluster, wait, wait.gate()?))).collect();
    let Some(&(_, first, gate)) = waits.iter().min_by_key(|(_, wait, _)| wait.until) else {
        return Answer::Open;
    };
    let clusters =
        short_list(waits.iter().filter(|(_, wait, _)| *wait == first).map(|(cluster, ..)| cluster));
    let message = match first.reason {
        Reason::Frozen => {
            let unfreeze = command("rollout unfreeze --reason TEXT", rollout.context.input.id);
            format!("waits on {clusters}, {}; in an emergency, run {unfreeze}", first.message)
        }
        Reason::AwaitingDependency => format!("on {clusters} {}", first.message),
        _ => format!("waits on {clusters}, because {}", first.message),
    };
    Answer::wait(gate, first.until, message)
}

/// Returns a wait that only a user can end, if there is one.
pub(in crate::rollout) fn stall(waits: &BTreeMap<ClusterName, ClusterWait>) -> Option<Explanation> {
    let needs_user = |wait: &&ClusterWait| {
        matches!(wait.reason, Reason::OverQuota | Reason::InvalidPolicy | Reason::DependencyCycle)
    };
    let wait = waits.values().find(needs_user)?;
    Some(Explanation::new(wait.reason, format!("a new revision waits, because {}", wait.message)))
}
