//! Edits that add a name, a label or a variable that does not exist.

use flotilla_crds::Request;
use flotilla_proto::ClusterName;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, cluster_name};
use crate::validation::{removal_warnings, spec_warnings};

fn in_environments(values: &[&str]) -> Value {
    json!({"placement": {"selector": {"matchExpressions": [{"key": "env", "operator": "In", "values": values}]}}})
}

fn running_in(values: &[&str]) -> HubModel {
    let mut model = HubModel::new(&["a", "b", "c"]);
    for (cluster, env) in [("a", "staging"), ("b", "prod"), ("c", "prod")] {
        model.member(cluster).labels = [("env".into(), env.into())].into();
    }
    model.apply(in_environments(values));
    model.settle();
    model
}

#[test]
fn removals_after_a_typo_wait_through_time_restarts_and_other_edits() {
    let mut model = running_in(&["staging", "prod"]);
    let mut mistyped = in_environments(&["staging", "prdo"]);
    model.apply(mistyped.clone());
    assert_eq!((model.settle(), model.reason()), (vec![], "RemovalsHeld"));
    model.wait(86_400);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);
    mistyped["deletionPolicy"] = json!("Keep");
    model.apply(mistyped);
    assert_eq!((model.settle(), model.reason()), (vec![], "RemovalsHeld"));

    let mut narrowed = model.clone();
    narrowed.apply(in_environments(&["staging"]));
    model.grant(Request::ApproveRemovals);
    assert_eq!([model.settle(), narrowed.settle()], [["a Restamp", "b Remove", "c Remove"]; 2]);
}

#[test]
fn an_old_unmatched_value_a_relabelled_cluster_and_an_explicit_max_removals_hold_nothing() {
    let mut planned_ahead = running_in(&["staging", "prod", "dr"]);
    planned_ahead.apply(in_environments(&["staging", "dr"]));

    let mut relabelled = running_in(&["staging", "prod"]);
    ["b", "c"].into_iter().for_each(|cluster| relabelled.member(cluster).labels.clear());

    let (mut limited, mut spec) = (running_in(&["staging", "prod"]), in_environments(&["staging", "prdo"]));
    spec["placement"]["maxRemovals"] = json!(2);
    limited.apply(spec);
    assert_eq!(
        [planned_ahead.settle(), relabelled.settle(), limited.settle()],
        [["b Remove", "c Remove"]; 3]
    );
}

#[test]
fn every_cluster_that_loses_the_app_is_named_or_counted_within_the_api_servers_limit_on_warnings() {
    let clusters: Vec<ClusterName> = (0..5000).map(|number| cluster_name(&format!("c{number:04}"))).collect();
    let warnings = removal_warnings(&clusters);
    let named = warnings.concat().matches(" c0").count();
    assert!(warnings.iter().all(|warning| warning.len() <= 256) && warnings.concat().len() < 3000);
    assert!(warnings.last().unwrap().contains(&format!("off {} more", 5000 - named)), "{warnings:?}");
}

#[test]
fn text_that_looks_like_a_variable_and_stays_as_typed_is_warned_of() {
    let spec = json!({
        "image": "shop", "args": ["$(cluster.name)", "$$(cluster.nam)", "$(HOME)"], "command": ["$(cluster.name)"],
        "overrides": [{"clusters": ["a"], "config": {"A": "$(cluster.name) $(cluster.lables.x) and more"}}],
    });
    assert_eq!(
        spec_warnings(&serde_json::from_value(spec).unwrap(), &[].into(), &Default::default()),
        [
            "spec.command: $(cluster.name) stays as typed, since variables do not work in this field",
            "spec.overrides[0].config: $(cluster.lables.x) stays as typed, since it is no variable; the two forms are \
             $(cluster.name) and $(cluster.labels.KEY)",
        ]
    );
}
