//! `dependsOn` orders the new revisions of two apps on each cluster that has both.

use std::sync::Arc;

use flotilla_crds::condition::{self, Type};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name, on};
use crate::{ConnectionState::Connected, DependencyState};

fn web(image: &str) -> Value {
    json!({"image": image, "dependsOn": [{"name": "api"}]})
}

/// Lets `model` see the other model's app under this name.
fn show(model: &mut HubModel, name: &str, other: &HubModel) {
    let state = DependencyState {
        app: Arc::new(other.app.clone().unwrap()),
        copies: Some(Arc::new(other.copies.clone())),
    };
    model.neighbours.insert(name.into(), state);
}

fn fault(model: &HubModel) -> Option<&str> {
    condition::find(&model.status().conditions, Type::DependenciesFound).map(|found| found.message.as_str())
}

#[test]
fn a_revision_follows_its_dependency_cluster_by_cluster() {
    let clusters = ["a", "b", "c"];
    let mut api = HubModel::running(&clusters, on(&["a", "b"]));
    let mut model = HubModel::running(&clusters, json!({}));
    show(&mut model, "api", &api);
    model.apply(web("shop:1"));
    assert_eq!(model.settle(), NOTHING);

    api.apply(json!({"image": "shop:2", "placement": {"clusters": ["a", "b"]}}));
    show(&mut model, "api", &api);
    model.apply(web("shop:2"));
    assert_eq!(model.settle(), NOTHING);
    assert!(model.plan().awaits_dependencies);

    api.never_ready.insert(cluster_name("b"));
    api.settle();
    show(&mut model, "api", &api);
    model.settle();
    assert_eq!(model.tags(), "2 1 2");
    assert_eq!(model.message(), "revision 2 on b waits for api, whose revision 2 is not Ready there yet");

    api.never_ready.clear();
    api.report(&cluster_name("b"));
    api.settle();
    let reports = std::mem::take(&mut api.copies);
    show(&mut model, "api", &api);
    assert_eq!(model.settle(), NOTHING, "a status with no report behind it opens no gate");
    api.copies = reports;
    show(&mut model, "api", &api);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("2 2 2", "Ready"));
}

#[test]
fn a_cluster_that_was_left_with_an_unproven_revision_waits_for_the_dependency_too() {
    let mut api = HubModel::new(&["a", "b"]);
    api.never_ready.insert(cluster_name("b"));
    api.apply(json!({}));
    api.settle();
    let mut model = HubModel::new(&["a", "b"]);
    model.never_ready.insert(cluster_name("b"));
    model.apply(json!({"image": "shop:1"}));
    model.settle();
    model.set_connection("b", UNREACHABLE);
    show(&mut model, "api", &api);
    model.apply(web("shop:2"));
    model.settle();
    assert_eq!(model.status().stable_revision, Some(2));

    model.never_ready.clear();
    model.set_connection("b", Connected);
    model.settle();
    assert_eq!((model.tags(), &model.rows()[0][..]), ("2 1".into(), "b Pending AwaitingDependency"));

    api.never_ready.clear();
    api.report(&cluster_name("b"));
    api.settle();
    show(&mut model, "api", &api);
    model.settle();
    assert_eq!(model.tags(), "2 2");
}

#[test]
fn a_missing_dependency_is_named_and_holds_back_only_what_is_new() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    model.apply(web("shop:2"));
    assert_eq!((model.settle().len(), model.reason()), (0, "Ready"));
    assert_eq!(
        fault(&model),
        Some("dependsOn names api, which is no WebApp of this namespace; create it, or take it out")
    );

    model.apply(web("shop:3"));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.rows(), ["a Pending DependencyMissing"]);
    model.apply(web("shop:1"));
    model.settle();
    assert_eq!(model.tags(), "1");
}

#[test]
fn a_cycle_is_named_and_stalls_a_revision_that_waits_in_it() {
    let depending_on = |name| json!({"dependsOn": [{"name": name}]});
    let mut model = HubModel::running(&["a"], json!({}));
    show(&mut model, "api", &HubModel::running(&["a"], depending_on("db")));
    show(&mut model, "db", &HubModel::running(&["a"], depending_on("shop")));
    model.apply(web("shop:1"));
    assert_eq!((model.settle().len(), model.reason()), (0, "Ready"));
    assert_eq!(
        fault(&model),
        Some("dependsOn forms a cycle, so take one of its steps out: shop -> api -> db -> shop")
    );
    model.apply(web("shop:2"));
    assert_eq!((model.settle().len(), model.reason()), (0, "DependencyCycle"));
}
