//! A hub that was restored from a backup, and finds copies that it does not know.

use flotilla_crds::Request;
use serde_json::json;

use super::hub_model::{HubModel, NOTHING, UNREACHABLE};
use crate::ConnectionState::{Connected, Reconnecting};

pub fn restore(model: &mut HubModel, snapshot: &HubModel) {
    (model.app, model.revisions, model.tombstone) =
        (snapshot.app.clone(), snapshot.revisions.clone(), snapshot.tombstone.clone());
    model.restart_hub();
}

#[test]
fn a_new_webapp_with_the_same_content_restamps_after_a_live_read() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.app = None;
    model.apply(json!({}));
    assert_eq!((model.settle(), model.live_reads, model.reason()), (vec!["a Restamp".into()], 1, "Ready"));
}

#[test]
fn a_restored_hub_whose_sequence_passes_a_disconnected_agents_still_does_not_know_its_copy() {
    let mut model = HubModel::running(&["a", "offline"], json!({}));
    let snapshot = model.clone();
    model.apply(json!({"image": "shop:2"}));
    model.settle();

    model.slots.insert(super::hub_model::cluster_name("a"), snapshot.slots["a"]);
    model.set_connection("offline", Reconnecting);
    restore(&mut model, &snapshot);
    for version in 3..=6 {
        model.apply(json!({"image": format!("shop:{version}")}));
        assert_eq!(model.settle(), ["a Run"]);
    }
    model.set_connection("offline", Connected);
    assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));
}

#[test]
fn a_restored_hub_does_not_bring_back_a_deleted_app_until_the_right_id_is_named() {
    let mut model = HubModel::running(&["a"], json!({}));
    let snapshot = model.clone();
    model.delete();
    model.settle();
    restore(&mut model, &snapshot);
    assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));
    let id = model.status().awaiting.accept.clone().unwrap();

    model.annotate(Request::Accept, "another id");
    model.set_connection("a", Reconnecting);
    model.restart_hub();
    assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));
    model.set_connection("a", Connected);
    assert_eq!(model.settle(), NOTHING);

    model.annotate(Request::Accept, &id);
    assert_eq!(model.settle(), ["a Run"]);
    assert_eq!((&model.status().awaiting.accept, &model.status().handled.accept), (&None, &Some(id)));
}

#[test]
fn a_restored_hub_does_not_delete_a_copy_that_it_does_not_know() {
    let mut model = HubModel::running(&["a"], json!({}));
    let snapshot = model.clone();
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    restore(&mut model, &snapshot);
    model.settle();
    model.delete();
    assert_eq!(model.plan().events[0].reason, "ChildrenKept");
    assert_eq!((model.settle(), model.orphans.len()), (vec![], 1));
}

#[test]
fn a_copy_stays_known_through_more_restarts_than_the_history_holds() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    for round in 0..40 {
        model.restart_hub();
        model.wait(600);
        model.apply(super::hub_model::on(if round % 2 == 0 { &["a"] } else { &["a", "b"] }));
        model.settle();
    }
    model.apply(json!({"image": "shop:2"}));
    assert_eq!(model.settle(), ["a Run", "b Run"]);
    assert_eq!(model.status().decision.as_ref().unwrap().history.last_stamps().count(), 32);
}

#[test]
fn a_spec_that_is_brought_up_to_date_ends_the_stall_whatever_its_stages() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    let snapshot = model.clone();
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    restore(&mut model, &snapshot);
    assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));
    model.apply(json!({"image": "shop:2", "rollout": {"stages": [{"name": "canary", "clusters": ["a"], "soak": "1h"}]}}));
    assert_eq!(model.settle(), ["a Restamp", "b Restamp"]);
    assert_eq!(model.status().awaiting.accept, None);
}

#[test]
fn a_restored_hub_does_not_end_a_hold_that_it_has_forgotten() {
    let mut model = HubModel::running(&["a"], json!({}));
    let snapshot = model.clone();
    model.apply(
        json!({"holds": [{"cluster": "a", "until": model.now + std::time::Duration::from_secs(600)}]}),
    );
    model.settle();
    restore(&mut model, &snapshot);
    assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));
    model.wait(600);
    assert_eq!((model.settle(), model.reason()), (vec!["a Restamp".into()], "Ready"));
}

#[test]
fn a_hub_with_no_decision_waits_for_agents_that_find_it_late() {
    let spec = json!({"placement": {"all": true, "count": 1}});
    let mut model = HubModel::running(&["a", "b", "c"], spec.clone());
    let holder = model.status().assignments[0].clusters[0].clone();
    model.app = None;
    model.apply(spec);
    model.set_connection(holder.as_str(), UNREACHABLE);
    (model.member(holder.as_str()).history.has_connected, model.availability.first_connection) =
        (false, Some(model.now));
    assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingAgent"));

    let mut never = model.clone();
    never.wait(31);
    assert_eq!((never.settle().len(), never.reason()), (1, "Ready"));
    model.set_connection(holder.as_str(), Connected);
    assert_eq!(model.settle(), [format!("{holder} Restamp")]);
}

#[test]
fn a_restamp_in_flight_does_not_make_a_restored_app_soak() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.app = None;
    model.apply(json!({"rollout": {"stages": [{"name": "canary", "clusters": ["a"], "soak": "1h"}]}}));
    model.set_connection("a", Reconnecting);
    (0..3).for_each(|_| _ = model.reconcile());
    model.set_connection("a", Connected);
    model.settle();
    assert_eq!(model.reason(), "Ready");
}

#[test]
fn what_an_unknown_copy_runs_is_remembered_while_its_cluster_is_disconnected_and_dropped_on_acceptance() {
    let mut model = HubModel::running(&["a"], json!({}));
    let snapshot = model.clone();
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    restore(&mut model, &snapshot);
    let contents = flotilla_proto::Contents { image: "shop:2".into(), secrets: [].into() };
    model.copies.get_mut("a").unwrap().health_mut().contents = Some(contents.into());
    let recorded = |model: &mut HubModel| {
        model.settle();
        json!(model.status().decision.as_ref().unwrap().unknown_contents)
    };
    let expected = json!([{"clusters": ["a"], "contents": {"image": "shop:2"}}]);
    assert_eq!(recorded(&mut model), expected);
    model.set_connection("a", Reconnecting);
    assert_eq!(recorded(&mut model), expected);

    let id = model.status().awaiting.accept.clone().unwrap();
    model.annotate(Request::Accept, &id);
    assert_eq!(recorded(&mut model), json!([]));
}

#[test]
fn an_unknown_copy_stops_no_update_elsewhere_and_no_move_unless_it_may_mean_a_restore() {
    for (clusters, moves) in [(&["a", "b"][..], false), (&["a", "b", "c"], true)] {
        let mut model = HubModel::running(&["a", "b", "c", "new"], super::hub_model::on(clusters));
        let liar = super::hub_model::cluster_name("a");
        let slot = model.slots.get_mut(&liar).unwrap();
        (slot.stamp.sequence, slot.intent) =
            (99, flotilla_proto::Intent::Run(flotilla_proto::Digest::of("made up")));
        model.report(&liar);
        assert_eq!((model.settle(), model.reason()), (vec![], "HubBehindFleet"));

        let mut spec = super::hub_model::on(&[clusters, &["new"]].concat());
        (spec["image"], spec["rollout"]) = (json!("shop:2"), json!({"maxConcurrent": 1}));
        model.apply(spec);
        model.settle();
        model.wait(3600);
        model.settle();
        assert_eq!(
            (model.tags().as_str(), model.status().stable_revision),
            (if moves { "1 2 2 2" } else { "1 2" }, Some(2))
        );
    }
}

#[test]
fn a_restored_hub_does_not_go_on_with_a_rollout_that_was_aborted() {
    let mut model = super::rollout::start_rollout(
        &["a", "b", "c"],
        "2",
        &json!({"stages": [{"name": "canary", "clusters": ["a"]}]}),
    );
    for cluster in ["b", "c"] {
        super::selection::set_member_spec(
            &mut model,
            cluster,
            json!({"updateWindows": [{"start": "13:00", "duration": "1h"}]}),
        );
    }
    model.settle();
    let snapshot = model.clone();
    model.grant(Request::Abort);
    model.settle();
    restore(&mut model, &snapshot);
    model.wait(3600);
    assert_eq!((model.settle(), model.tags().as_str(), model.reason()), (vec![], "1 1 1", "HubBehindFleet"));
}
