//! Which status writes must precede the instructions, and which may wait.

use serde_json::json;

use super::{
    hub_model::{HubModel, UNREACHABLE, cluster_name},
    rollout::start_rollout,
};
use crate::{AppPlan, DeferrableWrite, RequiredWrite, StatusPriority};

/// Returns the priority of a plan's only write, which must be a deferrable status update.
fn priority(plan: &AppPlan) -> StatusPriority {
    match (&plan.required_writes[..], &plan.deferrable_writes[..]) {
        ([], [DeferrableWrite::UpdateStatus(update)]) => update.priority,
        _ => panic!("expected one status update in {plan:#?}"),
    }
}

#[test]
fn a_change_of_health_may_wait_and_takes_its_events_with_it() {
    let mut model = HubModel::running(&["a", "b", "c"], json!({}));
    model.set_connection("a", UNREACHABLE);
    let plan = model.plan();
    assert_eq!((priority(&plan), &plan.events[..]), (StatusPriority::LossOfReady, &[][..]));
    let DeferrableWrite::UpdateStatus(update) = &plan.deferrable_writes[0] else { unreachable!() };
    assert_eq!(update.events[0].reason, "ClustersUnreachable");
}

#[test]
fn one_cluster_becoming_ready_may_wait_but_completing_the_rollout_may_not() {
    let mut model = start_rollout(&["a", "b"], "2", &json!({}));
    model.never_ready = [cluster_name("a"), cluster_name("b")].into();
    model.settle();

    model.never_ready.clear();
    model.report(&cluster_name("a"));
    assert_eq!(priority(&model.plan()), StatusPriority::Detail);
    model.report(&cluster_name("b"));
    assert!(matches!(
        model.plan().required_writes[..],
        [RequiredWrite::CommitDecision { new_stamp: None, .. }]
    ));
}
