use std::time::Duration;

use flotilla_proto::Intent;
use serde_json::json;

use super::model::{Model, NOTHING, name, on};
use crate::{Link, Loss, Standing, Write};

const LOST: Link = Link::Lost(Loss::Agent);

#[test]
fn the_tombstone_comes_first_and_goes_last() {
    let mut model = Model::running(&["a"], json!({}));
    model.delete();
    assert!(matches!(model.plan().writes[..], [Write::SaveStatus(_), Write::SaveTombstone(_)]));
    model.pass();
    let (cluster, removal) = model.in_flight.pop().unwrap();
    model.deliver(&cluster, &removal);
    assert_eq!(model.plan().writes, [Write::DropFinalizer, Write::DropTombstone]);
}

#[test]
fn a_silent_cluster_holds_a_deletion_up_for_ten_seconds_and_no_longer() {
    let mut model = Model::running(&["a", "b"], json!({}));
    model.set_link("b", Link::Awaited);
    model.delete();
    assert_eq!(model.plan().again_after, Some(Duration::from_secs(10)));
    assert_eq!((model.settle(), model.reason()), (vec!["a Remove".into()], "Deleting"));

    model.now += Duration::from_secs(10);
    model.settle();
    assert!(model.app.is_none() && model.tombstone.is_some());
    model.restart_hub();
    model.set_link("b", Link::Live);
    assert_eq!((model.settle(), model.tombstone), (vec!["b Remove".into()], None));
}

#[test]
fn a_deletion_that_comes_with_the_crds_removes_nothing() {
    let mut model = Model::running(&["a"], json!({}));
    model.crd_is_going = true;
    model.delete();
    assert_eq!(model.settle(), NOTHING);
    assert_eq!((model.app.is_none(), model.tombstone, model.orphans), (true, None, [name("a")].into()));
}

#[test]
fn an_app_that_vanishes_leaves_orphans() {
    let mut model = Model::running(&["a"], json!({}));
    model.app = None;
    assert_eq!((model.settle(), model.orphans), (vec![], [name("a")].into()));
}

#[test]
fn a_kept_copy_is_released_even_if_a_later_app_of_its_name_was_deleted_outright() {
    let mut model = Model::running(&["a", "away"], json!({"deletionPolicy": "Keep"}));
    model.set_link("away", LOST);
    model.delete();
    assert_eq!(model.settle(), ["a Release"]);
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    model.delete();
    model.settle();

    model.set_link("away", Link::Live);
    assert_eq!(model.settle(), ["away Release", "away Remove"], "the removal finds no labelled child");
    assert_eq!(model.tombstone, None);
}

#[test]
fn a_kept_copy_is_released_before_a_later_app_takes_itself_off_that_cluster() {
    let mut model = Model::running(&["a", "away"], json!({"deletionPolicy": "Keep"}));
    model.set_link("away", LOST);
    model.delete();
    for spec in [json!({}), on(&["a"])] {
        model.settle();
        model.apply(spec);
    }
    model.settle();
    model.set_link("away", Link::Live);
    assert_eq!(model.settle(), ["away Release", "away Remove"]);
}

#[test]
fn a_tombstone_is_not_for_another_cluster_that_took_the_name() {
    let mut model = Model::running(&["a"], json!({}));
    model.set_link("a", LOST);
    model.delete();
    model.settle();
    model.member("a").standing = Standing::Joined { cluster_uid: "rebuilt".into() };
    model.set_link("a", Link::Live);
    assert_eq!(model.settle(), NOTHING);
    assert_eq!((&model.tombstone, model.holding(Intent::runs)), (&None, vec!["a"]));
}

#[test]
fn a_deletion_catches_an_instruction_that_is_still_on_its_way() {
    let mut model = Model::running(&["a"], json!({}));
    model.delete();
    model.settle();
    model.apply(json!({}));
    model.pass();
    model.delete();
    model.settle();
    assert_eq!((model.holding(Intent::runs), &model.tombstone), (vec![], &None));
}

#[test]
fn a_kept_copy_is_released_before_a_new_app_of_its_name_is_sent() {
    let mut model = Model::running(&["a"], json!({"deletionPolicy": "Keep"}));
    model.set_link("a", LOST);
    model.delete();
    model.settle();
    model.apply(json!({}));
    model.settle();
    model.set_link("a", Link::Live);
    assert_eq!(model.settle(), ["a Release", "a Run"]);
}

#[test]
fn keep_does_not_undo_a_removal_that_was_decided_before() {
    let mut model = Model::running(&["a", "b"], json!({}));
    model.set_link("b", LOST);
    model.apply(json!({"placement": {"clusters": ["a"]}, "deletionPolicy": "Keep"}));
    model.settle();
    model.delete();
    assert_eq!(model.settle(), ["a Release"]);
    model.set_link("b", Link::Live);
    assert_eq!(model.settle(), ["b Remove"]);
}

#[test]
fn a_tombstone_stays_small_and_still_reaches_the_cluster_that_was_away_throughout() {
    let mut model = Model::running(&["a", "away"], json!({}));
    model.set_link("away", LOST);
    for _ in 0..300 {
        model.delete();
        model.settle();
        model.apply(json!({}));
        model.settle();
    }
    model.delete();
    model.settle();
    assert!(model.tombstone.as_ref().unwrap().graves[0].history.ends().count() <= 512);
    model.set_link("away", Link::Live);
    assert_eq!((model.settle(), model.tombstone), (vec!["away Remove".into()], None));
}
