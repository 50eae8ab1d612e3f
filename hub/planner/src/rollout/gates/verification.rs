//! A stage waits for the `after` hooks and the checks of its clusters, and of those of the earlier stages.

use flotilla_proto::ClusterName;

use crate::{
    format::short_list,
    rollout::{
        active::ActiveRollout,
        answer::{Answer, StageFailure},
        stages::CurrentStage,
        update_state::{UpdateState, Verification},
    },
};

fn unverified<'a>(
    rollout: &'a ActiveRollout,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> impl Iterator<Item = (&'a ClusterName, &'a Verification)> {
    clusters.filter_map(|cluster| match rollout.states.get(cluster)? {
        UpdateState::Verifying(verification) => Some((cluster, verification)),
        _ => None,
    })
}

pub(super) fn check(rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    among(rollout, current.clusters_so_far())
}

/// Reports the cluster that is worst off, and names the others that wait for the same thing.
pub(super) fn among<'a>(
    rollout: &'a ActiveRollout,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Answer {
    let waiting: Vec<_> = unverified(rollout, clusters).collect();
    let Some(&(_, worst)) = waiting.iter().min_by_key(|(_, verification)| verification.check_state) else {
        return Answer::Open;
    };
    let alike = waiting
        .iter()
        .filter(|(_, other)| (&other.subject, other.check_state) == (&worst.subject, worst.check_state));
    let (Verification { subject, detail, .. }, names) =
        (worst, short_list(alike.map(|(cluster, _)| cluster)));
    Answer::wait(worst.gate(), None, format!("waits for {subject} on {names}{detail}"))
}

/// An error says nothing about the revision, so one that lasts until the deadline halts the rollout and rolls nothing back.
pub(super) fn check_errors(rollout: &mut ActiveRollout, _: &CurrentStage) -> Answer {
    if rollout.gate_set.checks.is_empty() {
        return Answer::Open;
    }
    let overdue = unverified(rollout, rollout.states.keys().copied())
        .filter(|(_, verification)| verification.is_overdue);
    let (clusters, verifications): (Vec<_>, Vec<_>) =
        overdue.map(|(cluster, verification)| (cluster.clone(), verification)).unzip();
    let Some(Verification { subject, detail, .. }) = verifications.first() else { return Answer::Open };
    let message = format!("has no reading for {subject} on {}{detail}", short_list(&clusters));
    Answer::Fail(StageFailure { may_roll_back: false, ..StageFailure::new(clusters, message) })
}
