//! Which clusters an app gets, and how many replicas on each.

use std::collections::BTreeMap;

use flotilla_crds::{Request, Scheduling};
use flotilla_proto::{AppId, Intent};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};
use crate::{
    ConnectionHistory,
    ConnectionState::{Connected, Reconnecting},
};

/// Returns a spec that matches all clusters, with these further placement fields.
pub fn placement_with(fields: Value) -> Value {
    let mut placement = json!({"all": true});
    placement.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
    json!({"placement": placement})
}

pub fn set_member_spec(model: &mut HubModel, cluster: &str, spec: Value) {
    model.member(cluster).spec = serde_json::from_value(spec).unwrap();
}

#[test]
fn apps_spread_evenly_and_a_new_cluster_gets_its_part_only_on_rebalance() {
    let (mut apps_on, mut moved) = (BTreeMap::<String, usize>::new(), 0);
    for number in 0..300 {
        let mut model = HubModel::new(&["a", "b", "c", "d"]);
        model.id = AppId::new("team", &format!("app-{number}"));
        model.member("d").spec.scheduling = Scheduling::Cordoned;
        model.apply(placement_with(json!({"count": 1})));
        model.settle();
        *apps_on.entry(model.shares()).or_default() += 1;

        model.member("d").spec.scheduling = Scheduling::Open;
        model.restart_hub();
        assert_eq!(model.settle(), NOTHING);
        model.annotate(Request::Rebalance, "once");
        let sent = model.settle();
        assert!(sent.is_empty() || sent.contains(&"d Run".into()), "{sent:?}");
        moved += usize::from(!sent.is_empty());
    }
    assert!(apps_on.len() == 3 && apps_on.values().all(|apps| (80..=120).contains(apps)), "{apps_on:?}");
    assert!((55..=95).contains(&moved), "{moved}");
}

#[test]
fn picks_are_spread_over_each_label_in_turn_and_again_when_the_labels_to_spread_by_change() {
    let clusters = ["eu-x-1", "eu-x-2", "eu-x-3", "eu-y-1", "us-x-1", "us-x-2", "us-y-1", "bare"];
    for number in 0..20 {
        let mut model = HubModel::new(&clusters);
        model.id = AppId::new("team", &format!("app-{number}"));
        for cluster in &clusters[..7] {
            model.member(cluster).labels =
                [("region".into(), cluster[..2].into()), ("zone".into(), cluster[3..4].into())].into();
        }
        for placement in
            [json!({"count": 4}), json!({"count": 4, "spreadBy": ["region", "zone"], "maxRemovals": 4})]
        {
            model.apply(placement_with(placement));
            model.settle();
        }
        let zones: Vec<_> =
            model.clusters_where(Intent::is_run).iter().map(|cluster| cluster[..4].to_owned()).collect();
        assert_eq!(zones, ["eu-x", "eu-y", "us-x", "us-y"]);
    }
}

#[test]
fn with_too_few_clusters_it_uses_what_there_is_and_says_so() {
    let mut model = HubModel::new(&["a", "b", "offline"]);
    model.set_connection("offline", UNREACHABLE);
    model.apply(placement_with(json!({"count": 3})));
    model.settle();
    assert_eq!(
        (model.shares().as_str(), model.reason(), model.placed_reason()),
        ("a=1 b=1", "Ready", "TooFewClusters")
    );
    assert!(model.plan().watches_fleet);
    model.set_connection("offline", Connected);
    assert_eq!((model.settle(), model.placed_reason()), (vec!["offline Run".into()], ""));
}

#[test]
fn a_hub_with_no_decision_waits_for_the_agents_and_keeps_the_app_where_it_is() {
    for holder in ["a", "b", "c"] {
        let mut model = HubModel::running(&["a", "b", "c"], json!({"placement": {"clusters": [holder]}}));
        model.app = None;
        model.set_connection(holder, Reconnecting);
        model.member(holder).history = ConnectionHistory::new(model.now);
        model.apply(placement_with(json!({"count": 1})));
        model.annotate(Request::Rebalance, "from the export");
        assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingAgent"));
        model.set_connection(holder, Connected);
        assert_eq!(model.settle(), [format!("{holder} Restamp")]);
    }
}

#[test]
fn taints_keep_off_what_does_not_tolerate_them() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    let taint = |effect| json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]});
    set_member_spec(&mut model, "b", taint("NoSchedule"));
    assert_eq!(model.settle(), NOTHING);
    set_member_spec(&mut model, "b", taint("NoExecute"));
    assert_eq!(model.settle(), ["b Remove"]);
    model.apply(placement_with(json!({"tolerations": [{"key": "gpu", "value": "no"}]})));
    assert_eq!(model.settle(), NOTHING);
    model.apply(placement_with(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})));
    assert_eq!(model.settle(), ["b Run"]);

    for (tainted, other) in [("a", "b Run"), ("b", "a Run")] {
        let mut model = HubModel::new(&["a", "b"]);
        set_member_spec(&mut model, tainted, taint("PreferNoSchedule"));
        model.apply(placement_with(json!({"count": 1})));
        assert_eq!(model.settle(), [other]);
    }
}

#[test]
fn a_cluster_admits_only_its_namespaces_and_a_copy_that_lost_access_gets_no_update() {
    let mut model = HubModel::new(&["a"]);
    let selector = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["guest"]}]});
    set_member_spec(&mut model, "a", json!({"namespaces": {"selector": selector}}));
    model.namespace_labels = None;
    model.apply(json!({"placement": {"clusters": ["a"]}}));
    assert_eq!((model.settle(), model.rows()), (vec![], vec!["a Pending NamespaceNotAdmitted".into()]));
    model.namespace_labels = Some([].into());
    assert_eq!(model.settle(), ["a Run"]);

    model.namespace_labels = Some([("tier".into(), "guest".into())].into());
    model.apply(json!({"image": "shop:2", "adopt": true}));
    assert_eq!((model.settle(), model.rows()), (vec![], vec!["a Leaving AwaitingApproval".into()]));
}

#[test]
fn a_split_follows_its_weights_and_leaves_out_a_cluster_with_no_replicas() {
    let split = |total| {
        placement_with(
            json!({"split": {"totalReplicas": total, "weights": [{"clusters": ["a"], "weight": 3}]}}),
        )
    };
    let mut model = HubModel::running(&["a", "b", "c"], split(1));
    assert_eq!(model.shares(), "a=1");
    model.apply(split(20));
    model.settle();
    assert_eq!((model.shares().as_str(), model.status().replicas), ("a=12 b=4 c=4", 20));

    // Lowering the total waits for nothing, not even for a cluster that is unreachable.
    model.set_connection("c", UNREACHABLE);
    model.apply(split(10));
    model.settle();
    assert_eq!(model.shares(), "a=6 b=2 c=4");
    model.apply(split(30));
    model.settle();
    assert_eq!(model.shares(), "a=21 b=7 c=4", "the cluster that is unreachable gains nothing");
}

#[test]
fn the_odd_replica_does_not_always_go_to_the_same_cluster() {
    let shares = (0..30).map(|number| {
        let mut model = HubModel::new(&["a", "b", "c"]);
        model.id = AppId::new("team", &format!("app-{number}"));
        model.apply(placement_with(json!({"split": {"totalReplicas": 4}})));
        model.settle();
        model.shares()
    });
    assert_eq!(shares.collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[test]
fn autoscaling_bounds_are_divided_over_at_most_min_replicas_clusters() {
    let mut spec = placement_with(json!({"split": {"totalReplicas": 1}}));
    spec["autoscaling"] = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 21});
    let model = HubModel::running(&["a", "b", "c"], spec);
    let bounds: Vec<_> = model
        .status()
        .assignments
        .iter()
        .map(|group| (group.replicas, group.max_replicas, group.clusters.len()))
        .collect();
    assert_eq!(bounds, [(1, Some(10), 1), (1, Some(11), 1)]);
}

#[test]
fn unschedulable_replicas_spill_after_spill_after_and_return_on_rebalance() {
    let mut model = HubModel::new(&["a", "b"]);
    model.capacity.insert(cluster_name("a"), 2);
    model.apply(placement_with(json!({"split": {"totalReplicas": 10, "spillAfter": "2m"}})));
    model.settle();
    assert_eq!(
        (model.shares().as_str(), model.plan().requeue_after.map(|wait| wait.as_secs())),
        ("a=5 b=5", Some(119))
    );
    model.wait(120);
    assert_eq!(model.settle(), ["b Run", "a Run"]);
    assert_eq!(
        (model.shares().as_str(), model.reason(), model.placed_reason()),
        ("a=2 b=8", "Ready", "Spilled")
    );

    model.capacity.clear();
    model.annotate(Request::Rebalance, "1");
    assert_eq!((model.settle(), model.shares().as_str()), (vec!["a Run".into(), "b Run".into()], "a=5 b=5"));
}
