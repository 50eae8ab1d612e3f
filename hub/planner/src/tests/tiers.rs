//! `prefer`: a later tier takes over from one that is full, away or draining, and gives back.

use flotilla_crds::{Request, Scheduling};
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name},
    selection::placement_with,
};
use crate::ConnectionState::Connected;

/// `own-1` and `own-2` are preferred, then `cloud`, and `spare` is in no tier.
fn fleet() -> HubModel {
    let mut model = HubModel::new(&["cloud", "own-1", "own-2", "spare"]);
    for cluster in ["own-1", "own-2"] {
        model.member(cluster).labels.insert("site".into(), "own".into());
    }
    model
}

fn spec(mut fields: Value) -> Value {
    fields["prefer"] = json!([{"selector": {"matchLabels": {"site": "own"}}}, {"clusters": ["cloud"]}]);
    placement_with(fields)
}

fn running(spec: Value) -> HubModel {
    let mut model = fleet();
    model.apply(spec);
    model.settle();
    model
}

fn set_capacity(model: &mut HubModel, cluster: &str, replicas: u32) {
    model.capacity.insert(cluster_name(cluster), replicas);
    model.report(&cluster_name(cluster));
}

/// Lets time pass in steps of a minute, and checks after each instruction that enough replicas are ready.
fn run_keeping(model: &mut HubModel, minutes: u32, fewest_ready: u32) {
    for _ in 0..minutes {
        model.wait(60);
        for round in 0.. {
            assert!(round < 40, "the planner does not converge");
            if !model.reconcile() && model.in_flight.is_empty() {
                break;
            }
            for (cluster, sent) in std::mem::take(&mut model.in_flight) {
                model.deliver(&cluster, &sent);
                let ready: u32 = model.fleet.keys().map(|cluster| model.ready_on(cluster)).sum();
                assert!(ready >= fewest_ready, "{ready} are ready: {}", model.shares());
            }
        }
    }
}

#[test]
fn count_takes_the_tiers_in_order() {
    let shares = [1, 2, 3, 4].map(|count| running(spec(json!({"count": count}))).shares());
    assert!(shares[0].starts_with("own-"));
    assert_eq!(
        shares[1..],
        ["own-1=1 own-2=1", "cloud=1 own-1=1 own-2=1", "cloud=1 own-1=1 own-2=1 spare=1"]
    );
    let model = running(spec(json!({"count": 3, "split": {"totalReplicas": 9}})));
    assert_eq!(model.shares(), "cloud=1 own-1=4 own-2=4");
    assert_eq!(
        model.preview().reasons["spare"],
        "it is in the last tier, as prefer does not match it, and the earlier tiers are enough"
    );
}

#[test]
fn replicas_spill_from_a_full_tier_and_come_back_without_a_dip() {
    let mut model = fleet();
    set_capacity(&mut model, "own-1", 3);
    set_capacity(&mut model, "own-2", 4);
    model.apply(spec(json!({"split": {"totalReplicas": 10}, "maxRemovals": 0})));
    model.settle();
    run_keeping(&mut model, 2, 7);
    assert_eq!(
        (model.shares().as_str(), model.reason(), model.placed_reason()),
        ("cloud=3 own-1=3 own-2=4", "Ready", "Spilled")
    );

    // Tries that find no room get further apart, and cost no ready replica.
    run_keeping(&mut model, 120, 10);
    let retry = model.status().decision.as_ref().unwrap().moves.retries["own-1"];
    assert!((4..9).contains(&retry.tries), "{retry:?}");

    model.capacity.clear();
    ["own-1", "own-2"].iter().for_each(|cluster| model.report(&cluster_name(cluster)));
    run_keeping(&mut model, 40, 10);
    assert_eq!(
        (model.shares().as_str(), model.reason(), model.placed_reason()),
        ("own-1=5 own-2=5", "Ready", "")
    );
    assert_eq!(model.plan().requeue_after, None);
}

#[test]
fn a_whole_copy_moves_off_a_full_cluster_and_back() {
    let mut model = fleet();
    set_capacity(&mut model, "own-1", 1);
    let mut spec = spec(json!({"count": 2}));
    spec["replicas"] = json!(3);
    model.apply(spec);
    model.settle();
    run_keeping(&mut model, 2, 4);
    assert_eq!(model.shares(), "cloud=3 own-2=3");
    run_keeping(&mut model, 20, 6);
    set_capacity(&mut model, "own-1", 3);
    run_keeping(&mut model, 40, 6);
    assert_eq!((model.shares().as_str(), model.placed_reason()), ("own-1=3 own-2=3", ""));
}

#[test]
fn an_app_that_fits_nowhere_comes_to_rest_and_settles_where_room_appears() {
    let mut model = HubModel::new(&["cloud", "own-1"]);
    model.member("own-1").labels.insert("site".into(), "own".into());
    ["cloud", "own-1"].iter().for_each(|cluster| set_capacity(&mut model, cluster, 1));
    let mut spec = spec(json!({"count": 1}));
    spec["replicas"] = json!(3);
    model.apply(spec);
    run_keeping(&mut model, 10, 1);
    model.wait(3600);
    assert_eq!((model.settle(), model.shares().as_str()), (vec![], "cloud=3 own-1=3"));
    set_capacity(&mut model, "own-1", 3);
    run_keeping(&mut model, 10, 3);
    assert_eq!((model.shares().as_str(), model.reason(), model.placed_reason()), ("own-1=3", "Ready", ""));
}

#[test]
fn a_full_cluster_is_tried_again_though_its_own_tier_took_its_replicas() {
    let mut model = fleet();
    set_capacity(&mut model, "own-1", 1);
    model.apply(spec(json!({"split": {"totalReplicas": 10}})));
    run_keeping(&mut model, 3, 0);
    assert_eq!(model.shares(), "own-1=1 own-2=9");
    set_capacity(&mut model, "own-1", 9);
    run_keeping(&mut model, 5, 10);
    assert_eq!((model.shares().as_str(), model.placed_reason()), ("own-1=5 own-2=5", ""));
}

#[test]
fn an_autoscaler_that_outgrows_its_tier_gets_the_next() {
    for share in ["Fixed", "Demand"] {
        let mut spec = spec(json!({"split": {"totalReplicas": 2}}));
        spec["autoscaling"] = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 40, "share": share});
        let mut model = running(spec);
        for cluster in ["own-1", "own-2"] {
            model.demand.insert(cluster_name(cluster), 15);
            set_capacity(&mut model, cluster, 10);
        }
        model.settle();
        run_keeping(&mut model, 2, 20);
        assert_eq!(model.bounds.values().collect::<Vec<_>>(), [&20, &10, &10], "{share}");
        model.capacity.clear();
        run_keeping(&mut model, 15, 20);
        assert_eq!(model.bounds.values().collect::<Vec<_>>(), [&20, &20], "{share}");
    }
}

#[test]
fn a_later_tier_stands_in_for_a_drain_or_a_failover_and_gives_back_as_failback_says() {
    let shapes = [
        (json!({"count": 2}), "cloud=1 spare=1", "own-1=1 own-2=1"),
        (json!({"split": {"totalReplicas": 2}}), "cloud=2", "own-1=1 own-2=1"),
    ];
    for (mut fields, away, home) in shapes {
        for (failback, is_drain) in
            [(None, false), (None, true), (Some("Manual"), false), (Some("Manual"), true)]
        {
            fields["failover"] = json!({"after": "1m", "failback": failback});
            fields["maxRemovals"] = json!(0);
            let mut model = running(spec(fields.clone()));
            let set_away = |model: &mut HubModel, is_away| {
                for cluster in ["own-1", "own-2"] {
                    match (is_drain, is_away) {
                        (true, true) => model.member(cluster).spec.scheduling = Scheduling::Draining,
                        (true, false) => model.member(cluster).spec.scheduling = Scheduling::Open,
                        (false, _) => {
                            model.set_connection(cluster, if is_away { UNREACHABLE } else { Connected })
                        }
                    }
                }
            };
            set_away(&mut model, true);
            run_keeping(&mut model, 1, 2);
            set_away(&mut model, false);
            model.settle();
            assert_eq!(model.shares(), away, "{fields} {is_drain}");
            run_keeping(&mut model, 5, 2);
            if failback.is_some() {
                assert_eq!(model.shares(), away, "{fields} {is_drain}");
                model.annotate(Request::Rebalance, "1");
                run_keeping(&mut model, 1, 2);
            }
            assert_eq!(
                (model.shares().as_str(), model.reason(), model.placed_reason()),
                (home, "Ready", ""),
                "{fields} {is_drain}"
            );
        }
    }
}

#[test]
fn a_changed_label_or_a_mistyped_tier_moves_the_app_only_past_the_removal_guard() {
    let mut model = running(spec(json!({"count": 2, "maxRemovals": 1})));
    model.wait(600);
    ["own-1", "own-2"].iter().for_each(|cluster| model.member(cluster).labels.clear());
    model.member("spare").labels.insert("site".into(), "own".into());
    model.settle();
    assert_eq!(model.reason(), "RemovalsHeld");

    let mut model = HubModel::new(&["cloud", "spare"]);
    model.apply(spec(json!({"count": 1, "maxRemovals": 0})));
    run_keeping(&mut model, 5, 0);
    model.member("spare").labels.insert("site".into(), "own".into());
    assert_eq!(model.preview().held_removals, [cluster_name("cloud")]);
    run_keeping(&mut model, 5, 1);
    assert_eq!((model.shares().as_str(), model.reason()), ("cloud=1 spare=1", "RemovalsHeld"));

    let mut model = running(spec(json!({"split": {"totalReplicas": 4}})));
    model.wait(600);
    let mut mistyped = spec(json!({"split": {"totalReplicas": 4}}));
    mistyped["placement"]["prefer"][0]["selector"]["matchLabels"]["site"] = json!("onw");
    model.apply(mistyped);
    model.settle();
    assert!(model.message().contains("no member has the label site=onw"), "{}", model.message());
}

#[test]
fn a_restart_of_the_hub_moves_nothing_between_tiers() {
    let mut model = running(spec(json!({"split": {"totalReplicas": 4}})));
    model.restart_hub();
    model.wait(600);
    assert_eq!(model.settle(), NOTHING);
}
