//! Which reports the hub may count without planning, and how many of them a plan waits for.

use std::time::Duration;

use flotilla_proto::{AgentReason, Cause, Health, Phase};
use serde_json::json;

use super::{
    hub_model::{HubModel, UNREACHABLE, cluster_name},
    rollout::start_rollout,
};
use crate::Progress;

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Runs `change`, and returns the progress that it makes on the cluster.
fn progress_on(model: &mut HubModel, cluster: &str, change: impl FnOnce(&mut HubModel)) -> Option<Progress> {
    let before = model.copies[cluster].clone();
    change(model);
    Progress::between(&before, &model.copies[cluster])
}

/// Delivers the oldest instruction in flight.
fn deliver_next(model: &mut HubModel) {
    let (cluster, instruction) = model.in_flight.remove(0);
    model.deliver(&cluster, &instruction);
}

fn report_cause(model: &mut HubModel, cluster: &str, phase: Phase, reason: AgentReason) {
    let health = Health { phase, cause: Some(Cause::new(reason, "")), ..Health::default() };
    model.report_health(&cluster_name(cluster), health);
}

#[test]
fn a_stage_waits_for_all_its_clusters_and_the_last_of_them_opens_the_next() {
    let rollout = json!({"stages": [{"name": "canary", "clusters": ["a", "b"]}]});
    let mut model = start_rollout(&CLUSTERS, "2", &rollout);
    model.reconcile();
    assert_eq!(model.plan().awaited, Some(Progress { answers: 2, ready: 2 }));

    assert_eq!(progress_on(&mut model, "a", deliver_next), Some(Progress { answers: 1, ready: 1 }));
    let plan = model.plan();
    assert_eq!((plan.awaited, plan.instructions.len()), (Some(Progress { answers: 1, ready: 1 }), 0));

    deliver_next(&mut model);
    assert_eq!(model.plan().instructions.len(), 3);
}

#[test]
fn a_stage_with_limited_concurrency_follows_each_report() {
    let rollout = json!({"stages": [{"name": "all", "percent": 100, "maxConcurrent": 2}]});
    let mut model = start_rollout(&CLUSTERS, "2", &rollout);
    model.reconcile();
    assert_eq!(model.plan().awaited, None);
}

#[test]
fn an_app_at_rest_waits_for_nothing() {
    let mut model = HubModel::running(&CLUSTERS, json!({}));
    assert_eq!(model.plan().awaited, Some(Progress { answers: 0, ready: usize::MAX }));
}

#[test]
fn a_fault_is_not_routine_and_neither_is_its_end() {
    let mut model = start_rollout(&CLUSTERS, "bad", &json!({}));
    model.reconcile();
    assert_eq!(progress_on(&mut model, "a", deliver_next), None);

    let recovers = |model: &mut HubModel| report_cause(model, "a", Phase::default(), AgentReason::RollingOut);
    assert_eq!(progress_on(&mut model, "a", recovers), None);
    assert_eq!(progress_on(&mut model, "a", recovers), Some(Progress::default()));
}

#[test]
fn a_loss_of_ready_is_not_routine() {
    let mut model = HubModel::running(&CLUSTERS, json!({}));
    let rolls = |model: &mut HubModel| report_cause(model, "a", Phase::default(), AgentReason::RollingOut);
    assert_eq!(progress_on(&mut model, "a", rolls), None);
}

#[test]
fn a_decision_that_sends_nothing_asks_for_the_reconcile_that_builds_on_it() {
    let mut model = HubModel::new(&["a", "b"]);
    model.never_ready.extend(["a", "b"].map(cluster_name));
    model.apply(json!({"image": "shop:1"}));
    model.settle();
    model.set_connection("b", UNREACHABLE);
    model.apply(json!({"image": "shop:2"}));
    model.settle();

    // Revision 2 becomes the first stable one, and only the next decision assigns it to the unreachable cluster.
    model.never_ready.clear();
    model.report(&cluster_name("a"));
    let plan = model.plan();
    assert_eq!((plan.instructions.len(), plan.requeue_after), (0, Some(Duration::from_millis(1))));
    let revisions =
        |model: &HubModel| Vec::from_iter(model.status().assignments.iter().map(|group| group.revision));
    model.reconcile();
    assert_eq!((model.status().stable_revision, revisions(&model)), (Some(2), vec![1, 2]));
    model.reconcile();
    assert_eq!(revisions(&model), [2]);
}

#[test]
fn every_report_causes_a_reconcile_while_a_cluster_is_held() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    assert!(model.plan().awaited.is_some());
    model.apply(json!({"holds": [{"cluster": "b", "until": "2099-01-01T00:00:00Z"}]}));
    model.reconcile();
    assert_eq!(model.plan().awaited, None);
}
