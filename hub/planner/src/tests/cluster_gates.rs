//! Pauses, holds and update windows.

use flotilla_crds::Gate;
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, NOTHING, on},
    rollout::{spec_with_tag, start_rollout},
    selection::set_member_spec,
};

/// The model starts on a Tuesday at noon.
const TONIGHT: &str = "2027-01-05T21:00:00Z";

fn waits(model: &HubModel) -> (Option<Gate>, Option<String>) {
    (model.rollout().waiting_for, model.rollout().until.as_ref().map(|until| until.0.to_string()))
}

fn with_hold_on_b(mut spec: Value) -> Value {
    spec["holds"] = json!([{"cluster": "b", "until": TONIGHT, "reason": "INC-12"}]);
    spec
}

#[test]
fn a_paused_rollout_updates_no_cluster() {
    let mut model = start_rollout(&["a"], "2", &json!({"paused": true}));
    assert_eq!((model.settle(), model.reason()), (vec![], "Paused"));
    model.apply(spec_with_tag("2", &json!({})));
    assert_eq!(model.settle(), ["a Run"]);
}

#[test]
fn a_closed_window_defers_an_update_but_neither_scaling_nor_a_rollback() {
    let mut model = start_rollout(&["a", "b"], "2", &json!({}));
    set_member_spec(
        &mut model,
        "b",
        json!({"updateWindows": [{"start": "22:00", "duration": "5m", "timeZone": "Europe/Berlin"}]}),
    );
    assert_eq!(
        (model.settle(), waits(&model)),
        (vec!["a Run".into()], (Some(Gate::Window), Some(TONIGHT.into())))
    );
    assert_eq!(model.plan().requeue_after.map(|wait| wait.as_secs() / 60), Some(9 * 60 - 1));
    model.apply(json!({"image": "shop:2", "replicas": 2}));
    model.settle();
    assert_eq!((model.shares().as_str(), model.tags().as_str()), ("a=2 b=2", "2 1"));

    model.wait(9 * 3600);
    model.never_ready.insert(super::hub_model::cluster_name("b"));
    assert_eq!(model.settle(), ["b Run"]);
    model.wait(601);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1 1", "RolledBack"));
}

#[test]
fn a_hold_reaches_the_agent_defers_the_update_and_ends_by_itself() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.apply(with_hold_on_b(json!({})));
    assert_eq!((model.settle(), model.reason()), (vec!["b Restamp".into()], "Ready"));
    assert_eq!(
        (model.rows()[0].as_str(), model.slots["b"].held_until),
        ("b Held Held", TONIGHT.parse().ok())
    );

    model.apply(with_hold_on_b(spec_with_tag("2", &json!({}))));
    assert_eq!(
        (model.settle(), waits(&model)),
        (vec!["a Run".into()], (Some(Gate::Hold), Some(TONIGHT.into())))
    );
    assert_eq!(model.status().clusters[0].message, format!("a change is held until {TONIGHT} (INC-12)"));
    model.apply(json!({"replicas": "many"}));
    assert_eq!(model.settle(), NOTHING, "an invalid spec lifts no hold");

    model.apply(with_hold_on_b(spec_with_tag("2", &json!({}))));
    model.wait(9 * 3600);
    assert_eq!((model.settle(), model.reason()), (vec!["b Run".into()], "Ready"));
}

#[test]
fn a_removal_and_a_deletion_carry_the_hold() {
    let mut model = HubModel::running(&["a", "b"], with_hold_on_b(json!({})));
    assert_eq!(model.tags(), "1", "a held cluster does not gain the app either");
    model.apply(json!({}));
    model.settle();
    model.apply(with_hold_on_b(json!({})));
    model.settle();
    let mut deleted = model.clone();
    deleted.delete();
    model.apply(with_hold_on_b(on(&["a"])));
    for mut model in [model, deleted] {
        assert!(model.settle().contains(&"b Remove".into()));
        assert_eq!(model.slots["b"].held_until, TONIGHT.parse().ok());
    }
}
