//! An app with a PersistentVolumeClaim or a StatefulSet stays where its data is.

use flotilla_crds::{Request, Scheduling, condition};
use flotilla_proto::Intent;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

fn with_claim(mut placement: Value) -> Value {
    placement["all"] = json!(true);
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}});
    json!({"objects": [claim], "placement": placement})
}

fn home(model: &HubModel) -> String {
    model.clusters_where(Intent::is_run)[0].to_owned()
}

#[test]
fn failover_drain_and_spill_move_it_only_with_move_without_data() {
    let cut_off: fn(&mut HubModel, &str) = |model, cluster| model.set_connection(cluster, UNREACHABLE);
    let drain: fn(&mut HubModel, &str) =
        |model, cluster| model.member(cluster).spec.scheduling = Scheduling::Draining;
    let fill: fn(&mut HubModel, &str) = |model, cluster| {
        model.capacity.insert(cluster_name(cluster), 0);
        model.report(&cluster_name(cluster));
    };
    for (mut placement, fault) in [
        (json!({"count": 1, "failover": {"after": "1m"}}), cut_off),
        (json!({"split": {"totalReplicas": 6}, "failover": {"after": "1m"}}), cut_off),
        (json!({"count": 1}), drain),
        (json!({"split": {"totalReplicas": 6}}), drain),
        (json!({"split": {"totalReplicas": 6, "spillAfter": "1m"}}), fill),
    ] {
        let mut model = HubModel::running(&CLUSTERS, with_claim(placement.clone()));
        let home = home(&model);
        fault(&mut model, &home);
        model.settle();
        model.wait(3600);
        assert_eq!((model.settle(), model.placed_reason()), (vec![], "CannotMove"), "{placement}");
        let placed = condition::find(&model.status().conditions, condition::Type::Placed).unwrap();
        assert!(placed.message.contains("placement.moveWithoutData"));
        assert!(model.preview().reasons[home.as_str()].contains("placement.moveWithoutData"));

        placement["moveWithoutData"] = json!(true);
        model.apply(with_claim(placement.clone()));
        assert_ne!(model.settle(), NOTHING, "{placement}");
    }
}

#[test]
fn a_rebalance_is_spent_and_moves_nothing() {
    let favourite = home(&HubModel::running(&CLUSTERS, with_claim(json!({"count": 1}))));
    let mut model = HubModel::new(&CLUSTERS);
    model.member(&favourite).spec.scheduling = Scheduling::Cordoned;
    model.apply(with_claim(json!({"count": 1})));
    model.settle();
    model.member(&favourite).spec.scheduling = Scheduling::Open;
    model.annotate(Request::Rebalance, "now");
    assert_eq!((model.settle(), model.status().handled.rebalance.as_deref()), (vec![], Some("now")));
    assert_eq!(model.events.last().unwrap(), "CannotMove");
}

#[test]
fn the_revision_that_a_cluster_runs_counts_even_for_a_client_that_reads_no_revisions() {
    let mut model = HubModel::running(&CLUSTERS, with_claim(json!({"count": 1})));
    let (home, placement) = (home(&model), json!({"all": true, "count": 1, "failover": {"after": "1m"}}));
    model.apply(json!({"placement": placement, "rollout": {"paused": true}}));
    model.member(&home).spec.scheduling = Scheduling::Draining;
    assert_eq!(model.settle(), NOTHING);
    let warnings = model.review().unwrap();
    assert!(
        warnings.iter().any(|warning| warning.starts_with("spec.placement.failover will not move")),
        "{warnings:?}"
    );
    let mut without_revisions = model.clone();
    without_revisions.revisions.clear();
    assert!(without_revisions.preview().stuck[home.as_str()].contains("moveWithoutData"));

    model.apply(json!({"placement": placement}));
    assert!(model.settle().contains(&format!("{home} Remove")));
}
