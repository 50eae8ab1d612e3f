//! A freeze holds back new revisions, and nothing else.

use flotilla_crds::{Gate, Request};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, on};
use crate::ConnectionState::Connected;

const HOUR: i64 = 3600;

/// The model's clock starts at 12:00.
fn freeze(from: &str, until: &str, selector: Value) -> Value {
    let time = |clock: &str| format!("2027-01-05T{clock}:00Z");
    json!({"name": "sale", "from": time(from), "until": time(until), "selector": selector, "reason": "the big sale"})
}

fn freeze_all(model: &mut HubModel) {
    model.apply_policy("rules", json!({"freezes": [freeze("11:00", "13:00", json!({}))]}));
}

fn unfreeze(model: &mut HubModel) {
    let id = model.status().awaiting.unfreeze.clone().unwrap();
    model.annotate(Request::Unfreeze, &format!("{id}/a fix for checkout"));
    model.settle();
}

#[test]
fn a_freeze_holds_its_clusters_until_the_last_of_a_chain_ends() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.member("b").labels.insert("env".into(), "prod".into());
    let prod = json!({"matchLabels": {"env": "prod"}});
    model.apply_policy("first", json!({"freezes": [freeze("11:00", "13:00", prod.clone())]}));
    model.apply_policy("second", json!({"freezes": [freeze("13:00", "14:00", prod)]}));
    model.apply(json!({"image": "shop:2"}));
    assert_eq!(model.settle(), ["a Run"]);
    assert_eq!(model.rows(), ["b Pending Frozen", "a Ready"]);
    assert_eq!(model.rollout().waiting_for, Some(Gate::Freeze));
    assert_eq!(
        model.message(),
        "revision 2 waits on b, frozen until 2027-01-05T14:00:00Z by the freeze sale of the FleetPolicy first (the big \
         sale); in an emergency, run `flotilla rollout unfreeze --reason TEXT shop -n team`"
    );
    assert_eq!(model.plan().requeue_after.unwrap().as_secs(), 3599);
    model.wait(HOUR);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);
    model.wait(HOUR);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("2 2", "Ready"));
}

#[test]
fn a_rollout_under_way_stops_where_it_is_and_can_still_roll_back() {
    let staged = |image| json!({"image": image, "rollout": {"stages": [{"name": "canary", "clusters": ["a"], "soak": "1m"}]}});
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.apply(staged("shop:2"));
    model.settle();
    freeze_all(&mut model);
    model.wait(60);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("2 1", "Frozen"));
    model.grant(Request::Abort);
    model.settle();
    assert_eq!(model.tags(), "1 1");
}

#[test]
fn undo_scaling_and_moves_go_on() {
    let mut model = HubModel::running(&["a", "b"], on(&["a"]));
    model.apply(json!({"image": "shop:2", "placement": {"clusters": ["a"]}}));
    model.settle();
    freeze_all(&mut model);
    model.apply(json!({"image": "shop:2", "replicas": 3, "placement": {"clusters": ["b"]}}));
    model.settle();
    assert_eq!((model.shares().as_str(), model.tags().as_str()), ("b=3", "2"));
    model.apply(on(&["b"]));
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1", "Ready"));

    // Going forward again is a release, although that revision was stable too.
    model.apply(json!({"image": "shop:2", "placement": {"clusters": ["b"]}}));
    assert_eq!((model.settle().len(), model.reason()), (0, "Frozen"));
}

#[test]
fn unfreeze_lets_one_revision_through_and_needs_a_reason() {
    let mut model = HubModel::new(&["a"]);
    freeze_all(&mut model);
    model.apply(json!({}));
    assert_eq!(model.settle(), NOTHING);
    model.grant(Request::Unfreeze);
    assert_eq!(model.settle(), NOTHING);
    unfreeze(&mut model);
    assert_eq!((model.tags().as_str(), model.status().awaiting.unfreeze.as_ref()), ("1", None));
    assert_eq!(model.events.iter().filter(|reason| *reason == "Unfrozen").count(), 1);

    model.apply(json!({"image": "shop:2"}));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.reason(), "Frozen");
}

#[test]
fn a_cluster_that_missed_a_rollout_waits_whatever_it_was_left_with() {
    for is_left_unproven in [false, true] {
        let mut model = HubModel::running(&["a", "b"], json!({}));
        if is_left_unproven {
            model.apply(json!({"image": "shop:2", "rollout": {"stages": [{"name": "all", "soak": "1m"}]}}));
            model.settle();
        }
        model.set_connection("b", UNREACHABLE);
        freeze_all(&mut model);
        model.apply(json!({"image": "shop:3"}));
        model.settle();
        model.member("b").labels.insert("env".into(), "prod".into());
        let prod = json!({"matchLabels": {"env": "prod"}});
        model.apply_policy("rules", json!({"freezes": [freeze("11:00", "13:00", prod)]}));
        model.settle();
        model.set_connection("b", Connected);
        model.settle();
        assert_eq!(model.rows(), ["b Pending Frozen", "a Ready"]);
        unfreeze(&mut model);
        assert_eq!(model.tags(), "3 3");
    }
}
