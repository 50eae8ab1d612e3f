//! Removals that wait for approval, and orphans that go only on request.

use flotilla_crds::{Request, WaitingFor};
use flotilla_proto::Intent;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, cluster_name, on};

fn prod(value: &str) -> Value {
    json!({"placement": {"selector": {"matchLabels": {"env": value}}}})
}

fn fifty_prod_clusters() -> (HubModel, Vec<String>) {
    let names: Vec<_> = (0..50).map(|number| format!("c{number:02}")).collect();
    let mut model = HubModel::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
    names.iter().for_each(|cluster| model.member(cluster).labels = [("env".into(), "prod".into())].into());
    model.apply(prod("prod"));
    model.settle();
    (model, names)
}

fn held_removals(model: &HubModel) -> usize {
    model
        .status()
        .leaving
        .iter()
        .filter(|group| group.waiting_for == WaitingFor::Approval)
        .map(|group| group.clusters.len())
        .sum()
}

#[test]
fn unlabelling_clusters_one_by_one_removes_a_third_and_waiting_allows_no_more() {
    let (mut model, names) = fifty_prod_clusters();
    for (number, cluster) in names[..30].iter().enumerate() {
        model.member(cluster).labels.clear();
        model.settle();
        if number == 10 {
            model.restart_hub();
        }
    }
    model.wait(86_400);
    model.settle();
    assert_eq!(
        (model.clusters_where(Intent::is_run).len(), held_removals(&model), model.reason()),
        (34, 14, "RemovalsHeld")
    );
}

#[test]
fn an_approval_covers_what_it_listed_and_works_once() {
    let (mut model, names) = fifty_prod_clusters();
    names[..20].iter().for_each(|cluster| model.member(cluster).labels.clear());
    model.settle();
    model.grant(Request::ApproveRemovals);
    model.member("c20").labels.clear();
    assert_eq!(
        (model.settle().len(), model.clusters_where(Intent::is_run).len()),
        (21, 29),
        "c20 is within the limit by itself"
    );

    names[21..45].iter().for_each(|cluster| model.member(cluster).labels.clear());
    assert_eq!((model.settle(), held_removals(&model)), (vec![], 24));
    let old_id = model.status().awaiting.approve_removals.clone().unwrap();
    model.member("c45").labels.clear();
    model.settle();
    model.annotate(Request::ApproveRemovals, &old_id);
    assert_eq!((model.settle(), held_removals(&model)), (vec![], 25));
}

#[test]
fn the_last_copies_go_only_with_approval_whatever_the_limit() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.apply(json!({"placement": {"clusters": ["typo"], "maxRemovals": "100%"}}));
    assert_eq!((model.settle(), model.reason()), (vec![], "NoClusters"));
    model.grant(Request::ApproveRemovals);
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn removals_count_for_ten_minutes() {
    let mut model = HubModel::running(&["a", "b", "c", "d", "e", "f"], json!({}));
    model.apply(on(&["a", "b", "c", "d"]));
    assert_eq!(model.settle().len(), 2);
    let mut too_soon = model.clone();
    model.wait(600);
    for (model, removed) in [(&mut too_soon, 0), (&mut model, 1)] {
        model.apply(on(&["a", "b", "c"]));
        assert_eq!(model.settle().len(), removed);
    }
}

#[test]
fn a_held_copy_does_not_lose_the_override_that_its_label_gave_it() {
    let mut model = HubModel::new(&["a"]);
    let mut spec = prod("prod");
    spec["overrides"] = json!([{"selector": {"matchLabels": {"env": "prod"}}, "config": {"DB": "real"}}]);
    model.apply(spec);
    for (label, sent) in [("prod", 1), ("prdo", 0), ("prod", 0)] {
        model.member("a").labels = [("env".into(), label.into())].into();
        assert_eq!(model.settle().len(), sent);
    }
    assert_eq!(model.reason(), "Ready");
}

#[test]
fn an_orphan_goes_when_its_stamp_is_named_and_a_copy_that_is_wanted_never_does() {
    let mut model = HubModel::running(&["a"], json!({}));
    let stamp = model.slots[&cluster_name("a")].stamp;
    model.member("a").orphans_to_delete.insert(stamp);
    assert_eq!(model.settle(), NOTHING);
    let app = model.app.take();
    assert_eq!(model.settle(), ["a Remove"]);
    model.app = app;
    assert_eq!(model.settle(), ["a Run"]);
}

#[test]
fn a_named_cluster_that_stops_admitting_the_namespace_loses_the_app() {
    let mut model = HubModel::running(&["a", "b"], on(&["a", "b"]));
    super::selection::set_member_spec(&mut model, "a", json!({"namespaces": {"names": []}}));
    assert_eq!(
        (model.settle(), model.rows()),
        (vec!["a Remove".into()], vec!["a Pending NamespaceNotAdmitted".into(), "b Ready".into()])
    );
}

#[test]
fn putting_the_labels_back_cancels_a_held_move_of_picked_clusters() {
    let (mut model, _) = fifty_prod_clusters();
    (model.app, model.slots, model.copies) = Default::default();
    model.apply(json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}, "count": 10}}));
    model.settle();
    let picked: Vec<_> = model.clusters_where(Intent::is_run).into_iter().map(str::to_owned).collect();
    for (env, reason) in [("prdo", "RemovalsHeld"), ("prod", "Ready")] {
        picked[..5]
            .iter()
            .for_each(|cluster| model.member(cluster).labels = [("env".into(), env.into())].into());
        model.settle();
        assert_eq!(model.reason(), reason);
    }
    assert_eq!(model.clusters_where(Intent::is_run), picked);
}
