//! Clusters whose agent is too old for an app, or whose member does not allow one of its kinds.

use std::sync::Arc;

use flotilla_crds::Scheduling;
use flotilla_proto::Intent;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING};

const STATEFUL_SET: &str = "allows:StatefulSet.apps";

fn with_object(api_version: &str, kind: &str, mut fields: Value) -> Value {
    fields["objects"] = json!([{"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}}]);
    fields
}

fn take_away(model: &mut HubModel, cluster: &str, capabilities: &[&str]) {
    Arc::make_mut(&mut model.member(cluster).capabilities)
        .retain(|name| !capabilities.contains(&name.as_str()));
}

#[test]
fn such_a_cluster_keeps_its_revision_and_is_named_with_the_fix_before_anything_is_sent() {
    let mut model = HubModel::running(&["a", "old", "strict"], json!({}));
    take_away(&mut model, "old", &["whole-apps", STATEFUL_SET]);
    take_away(&mut model, "strict", &[STATEFUL_SET]);
    model.apply(with_object("apps/v1", "StatefulSet", json!({})));
    let expected = [
        "old cannot take this revision: its agent is too old for workers, cron jobs and objects; upgrade the agent",
        "strict cannot take this revision: its member does not allow the kind StatefulSet.apps; add StatefulSet.apps to \
         allowKinds in its agent's chart",
    ];
    assert_eq!(model.review().unwrap(), expected);
    assert_eq!(model.preview().warnings, expected);

    assert_eq!(model.settle(), ["a Run"]);
    assert_eq!(model.rows(), ["old Pending AgentTooOld", "strict Pending KindNotAllowed", "a Ready"]);
    model.member("strict").capabilities = model.fleet["a"].capabilities.clone();
    assert_eq!(model.settle(), ["strict Run"]);
}

#[test]
fn the_webhook_refuses_a_new_revision_with_a_kind_that_no_cluster_is_known_to_allow() {
    let mut model = HubModel::new(&["a", "unheard"]);
    model.member("unheard").capabilities = Default::default();
    let mut spec = with_object("rbac.authorization.k8s.io/v1", "RoleBinding", json!({}));
    model.apply(spec.clone());
    let error = model.review().unwrap_err();
    assert!(error.starts_with("none of the app's clusters (a) allows the kind RoleBinding.rbac."), "{error}");

    assert_eq!(model.settle(), NOTHING);
    spec["replicas"] = json!(5);
    model.apply(spec.clone());
    assert_eq!(model.review().unwrap().len(), 1);
    spec["objects"][0]["metadata"]["annotations"] = json!({"flotilla.dev/optional": "true"});
    model.apply(spec);
    assert_eq!(model.review().unwrap(), NOTHING);
}

#[test]
fn count_picks_clusters_that_can_take_the_app_and_moves_none_that_runs_it() {
    let placement = json!({"placement": {"all": true, "count": 1, "moveWithoutData": true}});
    for able in ["a", "b", "c"] {
        let mut model = HubModel::new(&["a", "b", "c"]);
        let others: Vec<_> = ["a", "b", "c"].into_iter().filter(|other| *other != able).collect();
        others.iter().for_each(|other| take_away(&mut model, other, &[STATEFUL_SET]));
        model.apply(with_object("apps/v1", "StatefulSet", placement.clone()));
        model.settle();
        assert_eq!(model.clusters_where(Intent::is_run), [able]);
        assert!(model.preview().reasons[others[0]].contains("does not allow the kind StatefulSet.apps"));

        model.member(able).spec.scheduling = Scheduling::Draining;
        assert_eq!((model.settle(), model.placed_reason()), (vec![], "CannotMove"));
        model.member(able).spec.scheduling = Scheduling::Open;
        model.member(others[0]).capabilities = model.fleet[able].capabilities.clone();
        take_away(&mut model, able, &[STATEFUL_SET]);
        assert_eq!(model.settle(), NOTHING);
    }
}
