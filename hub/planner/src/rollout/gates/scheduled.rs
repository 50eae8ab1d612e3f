//! A stage waits for the clusters whose update is put off by a hold or an update window. It reports the wait that
//! ends first.

use flotilla_crds::Gate;

use crate::rollout::{
    active::ActiveRollout, answer::Answer, stages::CurrentStage, update_state::UpdateState,
};

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    let waits = current.clusters_so_far().filter_map(|cluster| match rollout.states.get(cluster)? {
        UpdateState::Held(until) => Some((Some(*until), cluster, Gate::Hold)),
        UpdateState::Pending => {
            Some((rollout.waits.get(cluster).and_then(|wait| wait.until), cluster, Gate::Window))
        }
        _ => None,
    });
    let Some((until, cluster, gate)) =
        waits.min_by_key(|&(until, cluster, _)| (until.is_none(), until, cluster))
    else {
        return Answer::Open;
    };
    let cause = if gate == Gate::Hold { "the hold on" } else { "the update window of" };
    let end = until.map(|until| format!(", until {until:.0}")).unwrap_or_default();
    Answer::wait(gate, until, format!("waits for {cause} {cluster}{end}"))
}
