//! Orphans are copies that nothing asks for. They keep running, unless the user names one for deletion.

use flotilla_proto::{Action, Born, ClusterName};

use crate::{
    delivery::Issuer,
    dns,
    model::{AppPlan, ReconcileInput, RemovalEvent, RemovalState},
};

/// An orphan's removal claims to be older than every app, so that a WebApp which later wants the cluster may replace it.
const BEFORE_EVERY_APP: Born = Born(i64::MIN);

/// Lists the running copies on clusters that the rest of the plan does not watch, and removes those that the user names.
pub(crate) fn find_orphans(input: &ReconcileInput, plan: &mut AppPlan) {
    let running = input.fleet.copies.iter().filter(|(_, copy)| copy.runs()).map(|(cluster, _)| cluster);
    let unwatched: Vec<_> = running.filter(|cluster| !plan.watched_clusters.contains(*cluster)).collect();
    plan.orphans.extend(unwatched.iter().copied().cloned());

    let stamp = input.new_run_stamp();
    let issuer = Issuer { app: input.id, born: BEFORE_EVERY_APP, stamp, fence: stamp };
    for cluster in unwatched {
        let Some((copy, member)) = input.live_copy(cluster).zip(input.member(cluster)) else { continue };
        // The request names the copy's stamp, so it can never remove another copy, or this one twice.
        let is_deleted = copy.stamp().is_some_and(|stamp| member.orphans_to_delete.contains(&stamp));
        let state = if is_deleted && !is_in_dns(input, cluster) {
            RemovalState::Staying.step(RemovalEvent::Deleted)
        } else {
            RemovalState::Staying
        };
        if state == RemovalState::Removing && copy.in_flight().is_none() {
            plan.instructions.push((cluster.clone(), issuer.instruction(Action::Remove, None, copy)));
        }
    }
}

/// A cluster that was removed and has joined again may still be in the records. Nothing withdraws those of a deleted app.
fn is_in_dns(input: &ReconcileInput, cluster: &ClusterName) -> bool {
    let decision = input.app.and_then(|app| app.status.as_ref().ok()?.decision.as_ref());
    decision.is_some_and(|decision| dns::clusters_in_dns(input, decision.dns.as_deref()).contains(cluster))
}
