//! Deleting an app: the finalizer, the tombstone and the deletion policy.

use std::time::Duration;

use flotilla_proto::Intent;
use serde_json::json;

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name, on};
use crate::{
    ConnectionState::{Connected, Reconnecting},
    JoinState, RequiredWrite,
};

#[test]
fn the_tombstone_is_stored_first_and_deleted_after_the_finalizer() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.delete();
    assert!(matches!(
        model.plan().required_writes[..],
        [RequiredWrite::CommitDecision { .. }, RequiredWrite::SaveTombstone(_)]
    ));
    model.reconcile();
    let (cluster, removal) = model.in_flight.pop().unwrap();
    model.deliver(&cluster, &removal);
    assert_eq!(
        model.plan().required_writes,
        [RequiredWrite::RemoveFinalizer, RequiredWrite::DeleteTombstone]
    );
}

#[test]
fn a_reconnecting_cluster_delays_the_finalizer_for_at_most_ten_seconds() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.set_connection("b", Reconnecting);
    model.delete();
    assert_eq!(model.plan().requeue_after, Some(Duration::from_secs(10)));
    assert_eq!((model.settle(), model.reason()), (vec!["a Remove".into()], "Deleting"));

    model.now += Duration::from_secs(10);
    model.settle();
    assert!(model.app.is_none() && model.tombstone.is_some());
    model.restart_hub();
    model.set_connection("b", Connected);
    assert_eq!((model.settle(), model.tombstone), (vec!["b Remove".into()], None));
}

#[test]
fn deleting_the_crd_removes_no_copy() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.is_crd_deleted = true;
    model.delete();
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(
        (model.app.is_none(), model.tombstone, model.orphans),
        (true, None, [cluster_name("a")].into())
    );
}

#[test]
fn an_app_that_vanishes_leaves_orphans() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.app = None;
    assert_eq!((model.settle(), model.orphans), (vec![], [cluster_name("a")].into()));
}

#[test]
fn a_kept_copy_is_released_even_if_a_later_app_of_its_name_was_deleted_outright() {
    let mut model = HubModel::running(&["a", "offline"], json!({"deletionPolicy": "Keep"}));
    model.set_connection("offline", UNREACHABLE);
    model.delete();
    assert_eq!(model.settle(), ["a Release"]);
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    model.delete();
    model.settle();

    model.set_connection("offline", Connected);
    assert_eq!(model.settle(), ["offline Release", "offline Remove"], "the removal finds no labelled child");
    assert_eq!(model.tombstone, None);
}

#[test]
fn a_kept_copy_is_released_before_a_later_app_takes_itself_off_that_cluster() {
    let mut model = HubModel::running(&["a", "offline"], json!({"deletionPolicy": "Keep"}));
    model.set_connection("offline", UNREACHABLE);
    model.delete();
    for spec in [json!({}), on(&["a"])] {
        model.settle();
        model.apply(spec);
    }
    model.settle();
    model.set_connection("offline", Connected);
    assert_eq!(model.settle(), ["offline Release", "offline Remove"]);
}

#[test]
fn a_tombstone_does_not_apply_to_a_new_cluster_of_the_same_name() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.set_connection("a", UNREACHABLE);
    model.delete();
    model.settle();
    model.member("a").join_state = JoinState::Joined { cluster_uid: "rebuilt".into() };
    model.set_connection("a", Connected);
    assert_eq!(model.settle(), NOTHING);
    assert_eq!((&model.tombstone, model.clusters_where(Intent::is_run)), (&None, vec!["a"]));
}

#[test]
fn a_deletion_also_removes_a_copy_whose_instruction_is_still_in_flight() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.delete();
    model.settle();
    model.apply(json!({}));
    model.reconcile();
    model.delete();
    model.settle();
    assert_eq!((model.clusters_where(Intent::is_run), &model.tombstone), (vec![], &None));
}

#[test]
fn a_kept_copy_is_released_before_a_new_app_of_its_name_is_sent() {
    let mut model = HubModel::running(&["a"], json!({"deletionPolicy": "Keep"}));
    model.set_connection("a", UNREACHABLE);
    model.delete();
    model.settle();
    model.apply(json!({}));
    model.settle();
    model.set_connection("a", Connected);
    assert_eq!(model.settle(), ["a Release", "a Run"]);
}

#[test]
fn keep_does_not_undo_a_removal_that_was_decided_before() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.set_connection("b", UNREACHABLE);
    model.apply(json!({"placement": {"clusters": ["a"]}, "deletionPolicy": "Keep"}));
    model.settle();
    model.delete();
    assert_eq!(model.settle(), ["a Release"]);
    model.set_connection("b", Connected);
    assert_eq!(model.settle(), ["b Remove"]);
}

#[test]
fn a_tombstone_stays_small_and_still_reaches_the_cluster_that_was_unreachable_throughout() {
    let mut model = HubModel::running(&["a", "offline"], json!({}));
    model.set_connection("offline", UNREACHABLE);
    for _ in 0..300 {
        model.delete();
        model.settle();
        model.apply(json!({}));
        model.settle();
    }
    model.delete();
    model.settle();
    assert!(model.tombstone.as_ref().unwrap().deletions[0].history.last_stamps().count() <= 512);
    model.set_connection("offline", Connected);
    assert_eq!((model.settle(), model.tombstone), (vec!["offline Remove".into()], None));
}
