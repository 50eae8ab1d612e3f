//! A quota holds back growth, and nothing else.

use flotilla_crds::{Request, Scheduling, Usage};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};

fn with_quota(clusters: &[&str], quota: Value, spec: Value) -> HubModel {
    let mut model = HubModel::new(clusters);
    model.apply_policy("limits", json!({"quota": quota}));
    model.apply(spec);
    model.settle();
    model
}

fn usage(model: &HubModel) -> Usage {
    model.status().decision.as_ref().unwrap().quota.unwrap().usage
}

fn requesting(cpu: &str) -> Value {
    json!({"requests": {"cpu": cpu}})
}

#[test]
fn every_workload_counts_with_its_autoscaler_at_the_maximum() {
    let pod =
        json!({"containers": [{"name": "db", "image": "db", "resources": {"limits": {"memory": "1Gi"}}}]});
    let spec = json!({
        "resources": {"requests": {"cpu": "500m", "memory": "1Mi"}},
        "autoscaling": {"enabled": true, "minReplicas": 2, "maxReplicas": 10},
        "podSpec": {"initContainers": [{"name": "proxy", "image": "p", "restartPolicy": "Always", "resources": requesting("0.1")}]},
        "workers": [{"name": "queue", "replicas": 2, "resources": requesting("1")}],
        "objects": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"replicas": 3, "template": {"spec": pod}}}],
    });
    let model = with_quota(&["a", "b"], json!({"apps": 1}), spec);
    let on_each = Usage { apps: 0, replicas: 15, millicores: 8000, memory_bytes: (10 << 20) + (3 << 30) };
    assert_eq!(usage(&model), Usage { apps: 1, ..on_each + on_each });
}

#[test]
fn a_leaving_cluster_that_is_named_again_is_kept_at_once_if_no_other_can_take_the_app() {
    let on = |clusters: &[&str]| json!({"replicas": 2, "placement": {"clusters": clusters}});
    let mut model = with_quota(&["a", "b"], json!({"replicas": 2}), on(&["a"]));
    model.capacity.insert(cluster_name("b"), 0);
    model.apply(on(&["b"]));
    model.settle();
    assert_eq!(model.status().leaving[0].clusters, [cluster_name("a")]);

    model.apply_policy("limits", json!({"quota": {"replicas": 1}}));
    model.apply(json!({"replicas": 3, "placement": {"clusters": ["a", "typo"]}}));
    model.reconcile();
    let leaving: Vec<_> = model.status().leaving.iter().flat_map(|group| &group.clusters).collect();
    assert_eq!(leaving, [&cluster_name("b")]);
}

#[test]
fn an_app_whose_growth_is_held_back_still_replaces_a_deleted_member() {
    let on_one = |replicas: i32| json!({"replicas": replicas, "placement": {"all": true, "count": 1}});
    let mut model = with_quota(&["a", "b"], json!({"replicas": 2}), on_one(2));
    model.apply(on_one(3));
    model.settle();
    let first = model.status().assignments[0].clusters[0].clone();

    model.fleet.remove(first.as_str());
    model.settle();
    let second = cluster_name(if first.as_str() == "a" { "b" } else { "a" });
    assert_eq!((model.ready_on(&second), model.reason()), (2, "OverQuota"));
}

#[test]
fn a_new_app_waits_for_room() {
    let mut model = HubModel::new(&["a", "b"]);
    model.apply_policy("limits", json!({"quota": {"replicas": 5}}));
    model.apply_policy("more-limits", json!({"quota": {"replicas": 50}}));
    model.apply(json!({"replicas": 2}));
    model.usage_of_others = None;
    assert_eq!((model.settle().len(), model.reason()), (0, "AwaitingQuota"));

    model.usage_of_others = Some(Usage { replicas: 2, ..Usage::default() });
    assert_eq!((model.settle().len(), model.reason()), (0, "OverQuota"));
    let why = "its growth would take replicas in the namespace team to 6, over the quota of 5 in the FleetPolicy limits; \
               ask for less here or in another app, or have the quota raised";
    assert_eq!((model.message(), model.review().unwrap()), (why, vec![why.to_owned()]));
    assert_eq!(model.rows(), ["a Pending OverQuota", "b Pending OverQuota"]);
    assert_eq!(usage(&model), Usage::default());

    model.usage_of_others = Some(Usage { replicas: 1, ..Usage::default() });
    model.settle();
    assert_eq!((model.shares().as_str(), model.reason()), ("a=2 b=2", "Ready"));
}

#[test]
fn a_fix_rolls_out_while_more_replicas_and_larger_requests_wait() {
    let mut model =
        with_quota(&["a", "b"], json!({"cpu": 5}), json!({"replicas": 2, "resources": requesting("1")}));
    model.apply(json!({"image": "shop:2", "replicas": 3, "resources": requesting("1")}));
    model.settle();
    assert_eq!(
        (model.shares().as_str(), model.tags().as_str(), model.reason()),
        ("a=2 b=2", "2 2", "OverQuota")
    );

    model.apply(json!({"image": "shop:3", "replicas": 2, "resources": requesting("2")}));
    assert_eq!((model.settle().len(), model.reason(), usage(&model).millicores), (0, "OverQuota", 4000));

    model.apply(json!({"image": "shop:3", "replicas": 1, "resources": requesting("2")}));
    model.settle();
    assert_eq!((model.shares().as_str(), model.tags().as_str(), model.reason()), ("a=1 b=1", "3 3", "Ready"));
}

#[test]
fn a_quota_below_what_is_used_removes_nothing_and_blocks_no_failover_drain_or_rollback() {
    for counts in [json!({"count": 2}), json!({"count": 2, "split": {"totalReplicas": 4}})] {
        let mut placement = counts;
        (placement["all"], placement["failover"]) = (json!(true), json!({"after": "1m"}));
        let mut model = HubModel::running(&["a", "b", "c", "d"], json!({"placement": placement}));
        let replicas = model.status().replicas;
        model.apply_policy("limits", json!({"quota": {"apps": 0, "replicas": 1}}));
        assert_eq!(model.settle(), NOTHING);
        assert_eq!(model.reason(), "Ready");

        let first = model.status().assignments[0].clusters.clone();
        model.set_connection(first[0].as_str(), UNREACHABLE);
        model.wait(61);
        model.settle();
        model.member(first[1].as_str()).spec.scheduling = Scheduling::Draining;
        model.settle();
        assert!(model.status().assignments[0].clusters.iter().all(|cluster| !first.contains(cluster)));
        assert_eq!((model.reason(), model.status().ready_replicas), ("Ready", replicas));

        model.apply(json!({"image": "shop:bad", "placement": placement}));
        model.settle_past_grace();
        assert_eq!(model.reason(), "RolledBack");
    }
}

#[test]
fn a_split_keeps_its_totals() {
    let spec = |max| {
        json!({
            "placement": {"all": true, "split": {"totalReplicas": 0}},
            "autoscaling": {"enabled": true, "minReplicas": 2, "maxReplicas": max},
        })
    };
    let mut model = with_quota(&["a", "b"], json!({"replicas": 10}), spec(8));
    model.apply(spec(12));
    assert_eq!((model.settle().len(), model.reason(), usage(&model).replicas), (0, "OverQuota", 8));
    model.apply_policy("limits", Value::Null);
    model.settle();
    assert_eq!(model.status().assignments[0].max_replicas, Some(6));
    assert_eq!(model.status().decision.as_ref().unwrap().quota, None);
}

#[test]
fn a_move_is_no_way_to_grow() {
    let placed = |clusters: &[&str]| {
        json!({
            "placement": {"clusters": clusters, "maxRemovals": 100},
            "overrides": [{"clusters": ["c"], "workers": [{"name": "queue", "replicas": 50}]}],
        })
    };
    let mut start = with_quota(&["a", "b", "c"], json!({"replicas": 1}), placed(&["a"]));
    start.never_ready.insert(cluster_name("b"));
    for edits in [&[&["b"][..], &["a", "b"]][..], &[&["b", "misspelt"]], &[&["c"]]] {
        let mut model = start.clone();
        for clusters in edits {
            model.apply(placed(clusters));
            model.settle();
        }
        assert_eq!((usage(&model).replicas, model.slots.contains_key("c")), (1, false), "{edits:?}");
        assert_eq!(model.shares().split(' ').count(), edits.len(), "{edits:?}");
    }
}

#[test]
fn a_revision_that_was_rolled_back_gives_up_its_room_until_a_retry() {
    let mut model = with_quota(&["a"], json!({"cpu": 4}), json!({"resources": requesting("1")}));
    model.apply(json!({"image": "shop:bad", "resources": requesting("4")}));
    model.settle_past_grace();
    assert_eq!((model.reason(), usage(&model).millicores), ("RolledBack", 1000));
    model.usage_of_others = Some(Usage { millicores: 1000, ..Usage::default() });
    model.grant(Request::Retry);
    assert_eq!((model.settle().len(), model.reason()), (0, "OverQuota"));
}

fn any_spec() -> impl Strategy<Value = Value> {
    (0..4_u8, 1..=4_usize, 1..8_i32, 0..4_u8).prop_map(|(kind, clusters, size, workers)| {
        let mut spec = json!({
            "placement": {"clusters": (["a", "b", "c", "d"][..clusters]), "maxRemovals": 100},
            "workers": [{"name": "queue", "replicas": workers}],
        });
        match kind {
            0 => spec["replicas"] = json!(size),
            1 => spec["placement"]["split"] = json!({"totalReplicas": size}),
            2 => spec["autoscaling"] = json!({"enabled": true, "maxReplicas": size}),
            _ => (spec["replicas"], spec["placement"]["count"]) = (json!(size), json!(2)),
        }
        spec
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(18), cases: 128, ..Default::default() })]

    /// Each edit is a new revision, since a return to an earlier one is a rollback and is not held.
    #[test]
    fn no_series_of_edits_takes_an_app_past_the_quota(specs in prop::collection::vec(any_spec(), 1..6)) {
        let mut model = HubModel::new(&["a", "b", "c", "d"]);
        model.apply_policy("limits", json!({"quota": {"replicas": 12}}));
        for (index, mut spec) in specs.into_iter().enumerate() {
            spec["image"] = json!(format!("shop:{index}"));
            let had_copies = !model.shares().is_empty();
            model.apply(spec);
            model.settle();
            prop_assert!(usage(&model).replicas <= 12, "{:?} {}", usage(&model), model.shares());
            prop_assert!(!had_copies || !model.shares().is_empty());
            prop_assert!(["Ready", "OverQuota"].contains(&model.reason()), "{}", model.message());
        }
    }
}
