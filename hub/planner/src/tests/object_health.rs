//! How a rollout and the status read what agents say about workers and `objects`.

use flotilla_crds::RolloutPhase::{self, Complete, Progressing, RolledBack};
use flotilla_proto::{AgentReason, Cause, CopyDetails, Health, Phase};
use serde_json::{Value, json};

use super::hub_model::{HubModel, cluster_name};

fn with_cache(image: &str) -> Value {
    json!({"image": image, "objects": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "cache"}}]})
}

/// Returns a model in which both clusters have recorded the second spec, and `a` has yet to say more.
fn updating(first: Value, second: Value) -> HubModel {
    let mut model = HubModel::running(&["a", "b"], first);
    model.never_ready.insert(cluster_name("a"));
    model.apply(second);
    model.settle();
    model.never_ready.clear();
    model
}

fn of_other_child(reason: AgentReason) -> Cause {
    Cause { is_outside_main_deployment: true, ..Cause::new(reason, "a worker or an object") }
}

fn fail(model: &mut HubModel, cause: Cause, ready_replicas: u32) -> RolloutPhase {
    let health = Health { phase: Phase::Failed, cause: Some(cause), ready_replicas, ..Health::default() };
    model.report_health(&cluster_name("a"), health);
    model.reconcile();
    model.rollout().phase
}

/// Returns the rollout's phase once the fault has lasted for the grace period, while the web pods get ready one by one.
fn phase_after_grace(model: &mut HubModel, cause: &Cause) -> RolloutPhase {
    for ready in 0..3 {
        fail(model, cause.clone(), ready);
        model.wait(10);
    }
    fail(model, cause.clone(), 3)
}

#[test]
fn a_fault_of_a_worker_or_an_object_fails_the_revision_as_soon_as_a_bad_image_does() {
    for reason in [AgentReason::CrashLoopBackOff, AgentReason::ImmutableField, AgentReason::ObjectFailed] {
        let mut model = updating(with_cache("shop:1"), with_cache("shop:2"));
        assert_eq!(phase_after_grace(&mut model, &of_other_child(reason)), RolledBack);
    }
}

#[test]
fn an_object_that_is_not_ready_has_until_the_deadline() {
    let mut model = updating(json!({}), with_cache("shop:2"));
    let cause = Cause::new(AgentReason::ObjectNotReady, "StatefulSet cache");
    fail(&mut model, cause.clone(), 1);
    model.wait(590);
    assert_eq!(fail(&mut model, cause.clone(), 1), Progressing);
    assert_eq!(model.rows()[0], "a Progressing ObjectNotReady");
    model.wait(10);
    assert_eq!(fail(&mut model, cause, 1), RolledBack);
}

#[test]
fn a_members_trouble_with_a_kind_fails_only_a_revision_that_brings_the_kind() {
    for reason in [AgentReason::KindNotAllowed, AgentReason::KindUnavailable] {
        for (first, expected) in [(json!({}), RolledBack), (with_cache("shop:1"), Complete)] {
            let (mut model, cause) =
                (updating(first, with_cache("shop:2")), Cause::new(reason, "StatefulSet.apps"));
            fail(&mut model, cause.clone(), 1);
            assert_eq!(model.rows()[0], format!("a Failed {reason}"));
            model.wait(30);
            assert_eq!(fail(&mut model, cause, 1), expected);
        }
    }
}

#[test]
fn a_first_revision_goes_on_unaided_once_the_member_has_the_kind() {
    for reason in [AgentReason::KindMissing, AgentReason::KindNotAllowed, AgentReason::KindUnavailable] {
        let mut model = HubModel::new(&["a"]);
        model.never_ready.insert(cluster_name("a"));
        model.apply(with_cache("shop:1"));
        model.settle();
        fail(&mut model, Cause::new(reason, "StatefulSet.apps"), 0);
        model.wait(3600);
        model.settle();
        model.never_ready.clear();
        model.report(&cluster_name("a"));
        model.settle();
        assert_eq!(model.reason(), "Ready");
    }
}

#[test]
fn a_worker_that_is_ready_between_its_crashes_fails_the_soak() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.apply(
        json!({"workers": [{"name": "queue"}], "rollout": {"stages": [{"name": "all", "soak": "10m"}]}}),
    );
    model.settle();
    let phases = [(); 3].map(|()| {
        model.wait(10);
        model.report(&cluster_name("a"));
        fail(&mut model, of_other_child(AgentReason::CrashLoopBackOff), 1)
    });
    assert_eq!(phases, [Progressing, Progressing, RolledBack]);
}

#[test]
fn notes_are_bounded_and_their_order_causes_no_write() {
    let names: Vec<_> = (0..120).map(|number| format!("c{number}")).collect();
    let mut model = HubModel::running(&Vec::from_iter(names.iter().map(String::as_str)), json!({}));
    let note = |number| Cause::new(AgentReason::Kept, format!("{number:0500}"));
    let mut notes: Vec<_> = (0..CopyDetails::MAX_NOTES).map(note).collect();
    for should_write in [true, false] {
        notes.reverse();
        for name in &names[60..] {
            let details = CopyDetails { notes: notes.clone(), ..CopyDetails::default() }.if_any();
            model.report_health(
                &cluster_name(name),
                Health { phase: Phase::Done, ready_replicas: 1, details, ..Health::default() },
            );
        }
        assert_eq!(model.reconcile(), should_write);
    }
    let rows = &model.status().clusters;
    assert_eq!(rows[0].notes.last().unwrap().message, "9 more notes not shown");
    assert_eq!(rows.iter().filter(|row| !row.notes.is_empty()).count(), 60);
    assert!(json!(rows).to_string().len() < 64 * 1024);
}
