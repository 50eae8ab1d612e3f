//! What must hold for every plan. The model checks each pass of each scenario against this.

use flotilla_crds::{Effect, Request, Scheduling, WaitingFor, WebAppSpec, WebAppStatus};
use flotilla_proto::{Action, ClusterName};

use super::model::Model;
use crate::{Plan, Write, asks_for, layout::Layout};

pub fn check(model: &Model, plan: &Plan) {
    let Some(app) = model.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none()) else {
        return;
    };
    let (Ok(spec), Ok(before)) = (&app.spec, &app.status) else { return };
    let written = plan
        .writes
        .iter()
        .find_map(|write| if let Write::SaveStatus(status) = write { Some(&**status) } else { None });
    let after = written.unwrap_or(before);
    if crate::check::check_spec(spec).is_ok() {
        no_forbidden_cluster_is_gained(model, spec, before, after);
        shares_add_up(spec, after);
        stages_keep_their_order(model, spec, before, after);
    }

    let layout = Layout::of(after);
    for (cluster, sent) in &plan.sends {
        let is_allowed = match sent.action {
            Action::Run(_) => layout.assigned.contains_key(cluster),
            Action::Remove => !layout.assigned.contains_key(cluster),
            Action::Restamp | Action::Release => true,
        };
        assert!(is_allowed, "{:?} goes to {cluster} against the decision", sent.action);
    }
    let is_held = layout.leaving_for(WaitingFor::Approval).next().is_some();
    assert!(!is_held || after.awaiting.approve_removals.is_some(), "a removal is held with no id to approve");
    for request in
        [Request::Accept, Request::ApproveRemovals, Request::Promote, Request::Abort, Request::Retry]
    {
        let [awaited, spent, was_awaited, was_spent] =
            [&after.awaiting, &after.handled, &before.awaiting, &before.handled]
                .map(|ids| ids.clone().id(request).take());
        assert!(awaited.is_none() || awaited != spent, "an id for {request:?} is offered twice");
        assert!(
            spent == was_spent || spent == was_awaited,
            "an id for {request:?} was spent that was not on offer"
        );
    }
}

/// Says the rules afresh, and leans on none of the planner's own.
fn no_forbidden_cluster_is_gained(
    model: &Model,
    spec: &WebAppSpec,
    before: &WebAppStatus,
    after: &WebAppStatus,
) {
    let (earlier, layout) = (Layout::of(before), Layout::of(after));
    let tolerations: Vec<_> =
        spec.placement.iter().flat_map(|own| own.tolerations.iter().flatten()).collect();
    for cluster in layout.assigned.keys().filter(|cluster| !earlier.assigned.contains_key(*cluster)) {
        let member = &model.fleet[cluster];
        let is_admitted = member.spec.namespaces.as_ref().is_none_or(|own| {
            own.names.iter().flatten().any(|name| name == "team")
                || own
                    .selector
                    .as_ref()
                    .zip(model.namespace_labels.as_ref())
                    .is_some_and(|(selector, labels)| selector.matches(labels))
        });
        let mut taints = member.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        let is_open = member.spec.scheduling == Scheduling::Open
            && taints.all(|taint| tolerations.iter().any(|own| own.tolerates(taint)));
        let has_copy = model.slots.get(cluster).is_some_and(|slot| slot.intent.runs());
        assert!(
            asks_for(spec, cluster, &member.labels) && is_admitted && (is_open || has_copy),
            "{cluster} is forbidden"
        );
    }
    let staying = layout.assigned.keys().filter(|cluster| !layout.leaving.contains_key(*cluster)).count();
    assert!(spec.placement.iter().filter_map(|own| own.count).all(|count| staying <= count as usize));
}

fn shares_add_up(spec: &WebAppSpec, after: &WebAppStatus) {
    let Some(split) =
        spec.placement.as_ref().and_then(|own| own.split.as_ref()).filter(|_| spec.autoscaling.is_none())
    else {
        return;
    };
    let layout = Layout::of(after);
    let staying = layout.assigned.iter().filter(|(cluster, _)| !layout.leaving.contains_key(*cluster));
    let sum: i32 = staying.map(|(_, share)| share.replicas).sum();
    let is_settled = after
        .summary
        .as_ref()
        .is_some_and(|summary| summary.ready == summary.clusters && summary.leaving == 0);
    assert!(sum == 0 || sum >= split.total_replicas, "the shares add up to {sum}");
    assert!(
        !is_settled
            || sum == 0
            || sum == split.total_replicas
            || after.ready_replicas > split.total_replicas.into()
    );
}

fn stages_keep_their_order(model: &Model, spec: &WebAppSpec, before: &WebAppStatus, after: &WebAppStatus) {
    let (Some(revision), Some(rollout)) = (after.revision, &spec.rollout) else { return };
    let (earlier, layout) = (Layout::of(before), Layout::of(after));
    let has_it = |layout: &Layout, cluster: &ClusterName| {
        layout.assigned.get(cluster).is_some_and(|share| share.revision == revision)
    };
    let is_live =
        |cluster: &&ClusterName| model.fleet[*cluster].is_present() && !layout.leaving.contains_key(*cluster);
    let admitted: Vec<_> = layout
        .assigned
        .keys()
        .filter(|cluster| has_it(&layout, cluster) && !has_it(&earlier, cluster))
        .collect();
    if admitted.is_empty() || before.stable_revision.is_none_or(|stable| stable == revision) {
        return;
    }
    assert_ne!(rollout.paused, Some(true), "{admitted:?} got a paused revision");

    // What the agent really holds, and not what the hub makes of it.
    let is_done = |cluster: &ClusterName| {
        model.images.get(cluster) == Some(&spec.image)
            && model.slots.get(cluster).is_some_and(|slot| slot.intent.runs())
    };
    // While a copy is unknown, the hub may send nothing to that cluster, nor to one that has no copy.
    let is_cut_off = |cluster: &ClusterName| {
        let mut unknown = after.decision.iter().flat_map(|decision| decision.unknown.keys());
        unknown.any(|other| other == cluster || !model.slots.contains_key(cluster))
    };
    let in_flight = layout
        .assigned
        .keys()
        .filter(is_live)
        .filter(|cluster| has_it(&layout, cluster) && !is_done(cluster) && !is_cut_off(cluster))
        .count();
    let stages = rollout.stages.as_deref().unwrap_or_default();
    let limits = stages
        .iter()
        .map(|stage| stage.max_concurrent.or(rollout.max_concurrent))
        .chain([rollout.max_concurrent]);
    let limit =
        limits.map(|limit| limit.map_or(usize::MAX, |limit| limit.of(layout.assigned.len()).max(1))).max();
    assert!(limit.is_none_or(|limit| in_flight <= limit), "{in_flight} clusters are in flight");

    let Some(progress) = after.decision.as_ref().and_then(|decision| decision.releases.progress.as_ref())
    else {
        return;
    };
    let passed_before = before
        .decision
        .iter()
        .flat_map(|decision| &decision.releases.progress)
        .filter(|own| own.revision == revision);
    let passed_before: Vec<_> = passed_before.flat_map(|own| &own.passed).collect();
    if stages.iter().any(|stage| stage.percent.is_some()) || after.stable_revision == Some(revision) {
        return;
    }
    let stage_of = |cluster: &ClusterName| {
        stages
            .iter()
            .position(|stage| {
                (stage.clusters.is_none() && stage.selector.is_none())
                    || stage.names(cluster, &model.fleet[cluster].labels)
            })
            .unwrap_or(stages.len())
    };
    // A restored hub may find that a cluster has the revision already.
    let is_known = |cluster| {
        let copy = model.slots.get(cluster).zip(before.decision.as_ref());
        copy.is_none_or(|(slot, decision)| decision.history.contains(slot.stamp))
    };
    for cluster in admitted.into_iter().filter(|&cluster| is_known(cluster) || !is_done(cluster)) {
        for (index, stage) in stages[..stage_of(cluster)].iter().enumerate() {
            // A stage that has lost its clusters borrows one, and one that never had any guards nothing.
            if layout
                .assigned
                .keys()
                .all(|other| stage_of(other) != index || layout.leaving.contains_key(other))
            {
                continue;
            }
            assert!(progress.passed.contains(&stage.name), "{cluster} goes before the stage {}", stage.name);
            let mut members = layout.assigned.keys().filter(is_live).filter(|other| stage_of(other) == index);
            let is_proven = |other| is_done(other) && !spec.image.ends_with(":bad");
            assert!(
                passed_before.contains(&&stage.name)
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
