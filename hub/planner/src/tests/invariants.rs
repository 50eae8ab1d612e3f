//! What must hold for every plan. The model checks each reconcile of each scenario against this.

use flotilla_crds::{Effect, Request, Scheduling, WebAppSpec, WebAppStatus};
use flotilla_proto::{Action, ClusterName};

use super::hub_model::HubModel;
use crate::{
    AppPlan, DeferrableWrite, EffectiveSpec, NamespacePolicies, model::Assignments, placement_matches,
};

pub fn check(model: &HubModel, plan: &AppPlan) {
    let Some(app) = model.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none()) else {
        return;
    };
    let (Ok(spec), Ok(previous)) = (&app.spec, &app.status) else { return };
    let policies = NamespacePolicies::new(&model.policies, "team", model.namespace_labels.as_ref());
    let effective = EffectiveSpec::new(spec, &policies);
    let (spec, next) = (effective.spec(spec), plan.status().unwrap_or(previous));
    if crate::validation::check_spec(spec).is_ok() {
        no_forbidden_cluster_is_gained(model, spec, previous, next);
        if plan.quota_claim.as_ref().is_none_or(|claim| !claim.is_held) {
            shares_add_up(spec, next);
        }
        stages_keep_their_order(model, spec, previous, next);
    }

    instructions_rest_on_committed_decisions(previous, plan);

    let assignments = Assignments::from_status(next);
    for (cluster, sent) in &plan.instructions {
        let is_allowed = match sent.action {
            Action::Run(_) => assignments.shares.contains_key(cluster),
            Action::Remove if model.published().contains(cluster) => false,
            Action::Remove => !assignments.shares.contains_key(cluster),
            Action::Restamp | Action::Release => true,
        };
        assert!(is_allowed, "{:?} goes to {cluster} against the decision", sent.action);
    }
    let is_held = assignments.awaiting_approval().next().is_some();
    assert!(!is_held || next.awaiting.approve_removals.is_some(), "a removal is held with no id to approve");
    for request in
        [Request::Accept, Request::ApproveRemovals, Request::Promote, Request::Abort, Request::Retry]
    {
        let [awaited, spent, was_awaited, was_spent] =
            [&next.awaiting, &next.handled, &previous.awaiting, &previous.handled]
                .map(|ids| ids.clone().id_mut(request).take());
        assert!(awaited.is_none() || awaited != spent, "an id for {request:?} is offered twice");
        assert!(
            spent == was_spent || spent == was_awaited,
            "an id for {request:?} was spent that was not on offer"
        );
    }
}

/// A status update that may be dropped must leave what the agents are told, and the ids on offer, as they are stored.
fn instructions_rest_on_committed_decisions(previous: &WebAppStatus, plan: &AppPlan) {
    let stamp =
        |status: &WebAppStatus| status.decision.as_ref().map(|decision| (decision.stamp, decision.content));
    for write in &plan.deferrable_writes {
        let DeferrableWrite::UpdateStatus(update) = write else { continue };
        let next = &update.status;
        assert_eq!(
            (stamp(next), &next.assignments, &next.leaving, &next.awaiting, &next.handled),
            (
                stamp(previous),
                &previous.assignments,
                &previous.leaving,
                &previous.awaiting,
                &previous.handled
            ),
            "a decision is in a write that may wait"
        );
    }
}

/// States the filter's rules again, without using the planner's code for them.
fn no_forbidden_cluster_is_gained(
    model: &HubModel,
    spec: &WebAppSpec,
    previous: &WebAppStatus,
    next: &WebAppStatus,
) {
    let (previous_assignments, assignments) =
        (Assignments::from_status(previous), Assignments::from_status(next));
    let tolerations: Vec<_> =
        spec.placement.iter().flat_map(|placement| placement.tolerations.iter().flatten()).collect();
    for cluster in
        assignments.shares.keys().filter(|cluster| !previous_assignments.shares.contains_key(cluster))
    {
        let member = &model.fleet[cluster];
        let is_admitted = member.spec.namespaces.as_ref().is_none_or(|namespaces| {
            namespaces.names.iter().flatten().any(|name| name == "team")
                || namespaces
                    .selector
                    .as_ref()
                    .zip(model.namespace_labels.as_ref())
                    .is_some_and(|(selector, labels)| selector.matches(labels))
        });
        let mut taints = member.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        let is_open = member.spec.scheduling == Scheduling::Open
            && taints.all(|taint| tolerations.iter().any(|toleration| toleration.tolerates(taint)));
        let has_copy = model.slots.get(cluster).is_some_and(|slot| slot.intent.is_run());
        assert!(
            placement_matches(spec, cluster, &member.labels) && is_admitted && (is_open || has_copy),
            "{cluster} is forbidden"
        );
    }
    let staying = assignments.shares.keys().filter(|cluster| !assignments.is_leaving(cluster)).count();
    assert!(
        spec.placement.iter().filter_map(|placement| placement.count).all(|count| staying <= count as usize)
    );
}

fn shares_add_up(spec: &WebAppSpec, next: &WebAppStatus) {
    let Some(split) = spec
        .placement
        .as_ref()
        .and_then(|placement| placement.split.as_ref())
        .filter(|_| spec.autoscaling.is_none())
    else {
        return;
    };
    let assignments = Assignments::from_status(next);
    let staying = assignments.shares.iter().filter(|(cluster, _)| !assignments.is_leaving(cluster));
    let sum: i32 = staying.map(|(_, share)| share.replicas).sum();
    let is_settled = next
        .summary
        .as_ref()
        .is_some_and(|summary| summary.ready == summary.clusters && summary.leaving == 0);
    assert!(sum == 0 || sum >= split.total_replicas, "the shares add up to {sum}");
    assert!(
        !is_settled
            || sum == 0
            || sum == split.total_replicas
            || next.ready_replicas > split.total_replicas.into()
    );
}

fn stages_keep_their_order(
    model: &HubModel,
    spec: &WebAppSpec,
    previous: &WebAppStatus,
    next: &WebAppStatus,
) {
    let (Some(revision), Some(rollout)) = (next.revision, &spec.rollout) else { return };
    let (previous_assignments, assignments) =
        (Assignments::from_status(previous), Assignments::from_status(next));
    let has_revision = |assignments: &Assignments, cluster: &ClusterName| {
        assignments.shares.get(cluster).is_some_and(|share| share.revision == revision)
    };
    let is_available =
        |cluster: &&ClusterName| model.fleet[*cluster].is_available() && !assignments.is_leaving(cluster);
    let updated: Vec<_> = assignments
        .shares
        .keys()
        .filter(|cluster| {
            has_revision(&assignments, cluster) && !has_revision(&previous_assignments, cluster)
        })
        .collect();
    if updated.is_empty() || previous.stable_revision.is_none_or(|stable| stable == revision) {
        return;
    }
    assert_ne!(rollout.paused, Some(true), "{updated:?} got a paused revision");

    // This goes by what the agent really holds, not by what the hub believes.
    let is_done = |cluster: &ClusterName| {
        model.images.get(cluster) == Some(&spec.image)
            && model.slots.get(cluster).is_some_and(|slot| slot.intent.is_run())
    };
    // While a copy is unknown, the hub may send nothing to that cluster, nor to one that has no copy.
    let is_restricted = |cluster: &ClusterName| {
        let mut unknown = next.decision.iter().flat_map(|decision| decision.unknown.keys());
        unknown.any(|other| other == cluster || !model.slots.contains_key(cluster))
    };
    let in_flight = assignments
        .shares
        .keys()
        .filter(is_available)
        .filter(|cluster| has_revision(&assignments, cluster) && !is_done(cluster) && !is_restricted(cluster))
        .count();
    let stages = rollout.stages.as_deref().unwrap_or_default();
    let limits = stages
        .iter()
        .map(|stage| stage.max_concurrent.or(rollout.max_concurrent))
        .chain([rollout.max_concurrent]);
    let limit =
        limits.map(|limit| limit.map_or(usize::MAX, |limit| limit.of(assignments.shares.len()).max(1))).max();
    assert!(limit.is_none_or(|limit| in_flight <= limit), "{in_flight} clusters are in flight");

    let Some(progress) = next.decision.as_ref().and_then(|decision| decision.releases.progress.as_ref())
    else {
        return;
    };
    let already_passed = previous
        .decision
        .iter()
        .flat_map(|decision| &decision.releases.progress)
        .filter(|progress| progress.revision == revision);
    let already_passed: Vec<_> = already_passed.flat_map(|progress| &progress.passed).collect();
    let has_percent = stages.iter().any(|stage| stage.percent.is_some());
    if has_percent || progress.is_full || next.stable_revision == Some(revision) {
        return;
    }
    let stage_of = |cluster: &ClusterName| {
        let is_held =
            spec.holds.iter().flatten().any(|hold| hold.cluster == *cluster && hold.until.0 > model.now);
        if is_held && !has_revision(&assignments, cluster) {
            return stages.len();
        }
        stages
            .iter()
            .position(|stage| {
                (stage.clusters.is_none() && stage.selector.is_none())
                    || stage.selects(cluster, &model.fleet[cluster].labels)
            })
            .unwrap_or(stages.len())
    };
    // A restored hub may find that a cluster has the revision already.
    let is_known = |cluster| {
        let copy = model.slots.get(cluster).zip(previous.decision.as_ref());
        copy.is_none_or(|(slot, decision)| decision.history.contains(slot.stamp))
    };
    for cluster in updated.into_iter().filter(|&cluster| is_known(cluster) || !is_done(cluster)) {
        for (index, stage) in stages[..stage_of(cluster)].iter().enumerate() {
            // A stage that has lost its clusters borrows one, and one that never had any guards nothing.
            if assignments
                .shares
                .keys()
                .all(|other| stage_of(other) != index || assignments.is_leaving(other))
            {
                continue;
            }
            assert!(progress.passed.contains(&stage.name), "{cluster} goes before the stage {}", stage.name);
            let mut members =
                assignments.shares.keys().filter(is_available).filter(|other| stage_of(other) == index);
            let is_proven = |other| is_done(other) && !spec.image.ends_with(":bad");
            assert!(
                already_passed.contains(&&stage.name)
                    || rollout.max_failures.is_some()
                    || members.all(is_proven),
                "{} passed unproven",
                stage.name
            );
        }
        let gate =
            stages.get(stage_of(cluster)).filter(|stage| stage.approval == Some(true) && !progress.is_return);
        assert!(
            gate.is_none_or(
                |stage| progress.approved.contains(&stage.name) || progress.passed.contains(&stage.name)
            ),
            "{cluster} was not approved"
        );
    }
}
