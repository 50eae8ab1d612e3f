//! `share: Demand`: loans of autoscaling headroom, their order, and what faults do to them.

use flotilla_crds::Scheduling;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};
use crate::ConnectionState::Connected;

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

fn spec(max_replicas: u32) -> Value {
    json!({
        "autoscaling": {"enabled": true, "minReplicas": 6, "maxReplicas": max_replicas, "share": "Demand"},
        "placement": {"all": true, "split": {"totalReplicas": 6}},
    })
}

fn idle_fleet() -> HubModel {
    let mut model = HubModel::running(&CLUSTERS, spec(60));
    CLUSTERS.iter().for_each(|cluster| load(&mut model, cluster, 2));
    model.settle();
    model
}

fn load(model: &mut HubModel, cluster: &str, replicas: u32) {
    model.demand.insert(cluster_name(cluster), replicas);
    model.report(&cluster_name(cluster));
}

/// Returns the bounds that the members' autoscalers have.
fn bounds(model: &HubModel) -> Vec<u32> {
    model.bounds.values().copied().collect()
}

/// Delivers the newest instruction first, since a raise would be the one to overtake a lowering.
fn settle_within(model: &mut HubModel, total: u32) {
    for _ in 0..100 {
        if !model.reconcile() && model.in_flight.is_empty() {
            return;
        }
        let newest = model.in_flight.last().map(|(cluster, _)| cluster.clone());
        let sent: Vec<_> = model.in_flight.extract_if(.., |(to, _)| Some(&*to) == newest.as_ref()).collect();
        sent.iter().for_each(|(cluster, instruction)| model.deliver(cluster, instruction));
        assert!(bounds(model).iter().sum::<u32>() <= total, "{:?}", model.bounds);
    }
    panic!("the bounds do not come to rest: {:?}", model.bounds);
}

#[test]
fn a_new_cluster_does_not_wait_for_lenders_that_have_no_revision_yet() {
    let on = |clusters: &[&str]| {
        let mut spec = spec(60);
        spec["placement"] = json!({"clusters": clusters, "split": {"totalReplicas": 6}});
        spec["dependsOn"] = json!([{"name": "missing"}]);
        spec
    };
    let mut model = HubModel::new(&CLUSTERS);
    model.apply(on(&["a", "b"]));
    assert_eq!(model.settle(), NOTHING);
    model.apply(on(&CLUSTERS));
    model.reconcile();
    assert_eq!(model.status().assignments.iter().flat_map(|group| &group.clusters).count(), 3);
}

#[test]
fn headroom_follows_the_load_and_returns_only_once_it_has_been_idle() {
    let mut model = idle_fleet();
    assert_eq!(bounds(&model), [20, 20, 20]);
    load(&mut model, "a", 35);
    settle_within(&mut model, 60);
    assert_eq!((bounds(&model), model.ready_on(&cluster_name("a"))), (vec![40, 9, 11], 35));
    assert!(model.events.contains(&"HeadroomMoved".to_owned()));
    model.wait(86_400);
    assert!(!model.reconcile());

    load(&mut model, "a", 2);
    load(&mut model, "b", 99);
    settle_within(&mut model, 60);
    assert_eq!((bounds(&model), model.rows()[0].as_str()), (vec![3, 54, 3], "b Ready"));
    assert!(model.status().clusters[0].scaling_limited);
    assert!(model.preview().reasons["b"].ends_with("having borrowed 34 beyond its fair share of 20"));
    assert_eq!(model.preview().clusters["b"].share.max_replicas, Some(54));

    load(&mut model, "b", 2);
    model.settle();
    model.wait(590);
    assert_eq!(model.settle(), NOTHING);
    model.wait(10);
    settle_within(&mut model, 60);
    assert_eq!(bounds(&model), [20, 20, 20]);
    assert_eq!(model.status().decision.as_ref().unwrap().moves.lending, Default::default());
}

#[test]
fn a_hub_that_dies_between_the_two_steps_of_a_loan_still_waits_for_the_lender() {
    let mut model = idle_fleet();
    load(&mut model, "a", 35);
    model.crash_after_writes(1);
    model.reconcile();
    assert!(
        model
            .in_flight
            .iter()
            .all(|(cluster, sent)| cluster.as_str() != "a" || sent.action == flotilla_proto::Action::Restamp)
    );
    settle_within(&mut model, 60);
    assert_eq!(model.bounds["a"], 40);
}

#[test]
fn an_unreachable_cluster_keeps_its_share_and_a_loan_from_it_is_called_off() {
    let mut model = idle_fleet();
    load(&mut model, "a", 99);
    model.reconcile();
    model.set_connection("b", UNREACHABLE);
    settle_within(&mut model, 60);
    assert_eq!(bounds(&model), [37, 20, 3]);

    model.set_connection("b", Connected);
    settle_within(&mut model, 60);
    model.set_connection("a", UNREACHABLE);
    load(&mut model, "b", 99);
    model.wait(3600);
    settle_within(&mut model, 60);
    assert_eq!(bounds(&model), [54, 3, 3]);
}

#[test]
fn failover_gives_a_lost_borrowers_headroom_to_the_others() {
    let (mut model, mut spec) = (idle_fleet(), spec(60));
    spec["placement"]["failover"] = json!({"after": "1m"});
    model.apply(spec);
    load(&mut model, "a", 99);
    model.settle();
    model.set_connection("a", UNREACHABLE);
    model.wait(60);
    model.settle();
    assert_eq!((model.bounds["b"], model.bounds["c"]), (30, 30));
}

#[test]
fn a_loan_in_use_outlasts_an_edit_a_new_cluster_and_a_drain() {
    let mut model = HubModel::new(&["a", "b", "c", "d"]);
    model.member("d").spec.scheduling = Scheduling::Cordoned;
    model.apply(spec(60));
    model.settle();
    load(&mut model, "a", 38);
    model.settle();
    let mut drained = model.clone();

    model.member("d").spec.scheduling = Scheduling::Open;
    settle_within(&mut model, 60);
    assert_eq!((model.bounds["a"], model.bounds.len(), model.reason()), (40, 4, "Ready"));
    model.apply(spec(90));
    settle_within(&mut model, 90);
    assert_eq!((model.bounds["a"], bounds(&model).iter().sum()), (40, 90));
    model.apply(spec(50));
    assert_eq!(model.preview().clusters["a"].share.max_replicas, Some(40));
    model.settle();
    assert_eq!((model.bounds["a"], bounds(&model).iter().sum()), (40, 50));

    drained.member("c").spec.scheduling = Scheduling::Draining;
    while drained.reconcile() || !drained.in_flight.is_empty() {
        std::mem::take(&mut drained.in_flight)
            .iter()
            .for_each(|(cluster, sent)| drained.deliver(cluster, sent));
        assert_eq!(drained.ready_on(&cluster_name("a")), 38);
    }
    assert_eq!(bounds(&drained), [40, 20]);
}

#[test]
fn a_loan_restarts_no_soak_and_switching_it_on_makes_no_revision() {
    let mut fixed = spec(60);
    fixed["autoscaling"]["share"] = json!("Fixed");
    let mut model = HubModel::running(&CLUSTERS, fixed);
    let mut spec = spec(60);
    model.apply(spec.clone());
    assert_eq!((model.settle(), model.status().revision), (vec![], Some(1)));

    spec["image"] = json!("shop:2");
    spec["rollout"] = json!({"stages": [{"name": "canary", "clusters": ["a", "b"], "soak": "10m"}]});
    model.apply(spec);
    model.settle();
    model.wait(500);
    load(&mut model, "a", 35);
    model.settle();
    assert_eq!((model.bounds["a"], model.tags().as_str()), (40, "2 2 1"));
    model.wait(101);
    model.settle();
    assert_eq!(model.tags(), "2 2 2");
}

#[test]
fn an_old_agent_keeps_its_fair_share_and_is_named() {
    let mut model = HubModel::new(&CLUSTERS);
    model.lose_capabilities("c", &["autoscaler-status"]);
    model.apply(spec(60));
    model.settle();
    load(&mut model, "a", 99);
    settle_within(&mut model, 60);
    assert_eq!((bounds(&model), model.placed_reason()), (vec![37, 3, 20], "AgentTooOld"));
}

#[test]
fn a_loan_is_not_growth_to_a_quota() {
    let mut model = idle_fleet();
    model.apply_policy("limits", json!({"quota": {"replicas": 60}}));
    load(&mut model, "a", 99);
    settle_within(&mut model, 60);
    assert_eq!((bounds(&model), model.reason()), (vec![54, 3, 3], "Ready"));
}

#[test]
fn a_quota_counts_all_the_headroom_at_the_price_of_the_costliest_cluster() {
    let (mut model, mut spec) = (HubModel::new(&CLUSTERS), spec(60));
    model.apply_policy("limits", json!({"quota": {"cpu": 1000}}));
    spec["resources"] = json!({"requests": {"cpu": "100m"}});
    spec["overrides"] = json!([{"clusters": ["a"], "resources": {"requests": {"cpu": "4"}}}]);
    model.apply(spec);
    assert_eq!(
        model.preview().usage.map(|usage| (usage.replicas, usage.millicores)),
        Some((60, 56 * 4000 + 400))
    );
}

#[test]
fn a_flapping_cluster_lends_nothing() {
    let mut model = idle_fleet();
    model.member("b").history.is_flapping = true;
    load(&mut model, "a", 99);
    settle_within(&mut model, 60);
    assert_eq!(bounds(&model), [37, 20, 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_bounds_stay_within_the_total_whatever_is_lost_or_late(
        steps in prop::collection::vec((0..9u8, 0..3usize, 2..70u32), 10..60),
    ) {
        let mut model = idle_fleet();
        for (kind, index, amount) in steps {
            let cluster = CLUSTERS[index];
            match kind {
                0 | 1 => load(&mut model, cluster, amount),
                2 => model.set_connection(cluster, if amount % 2 == 0 { UNREACHABLE } else { Connected }),
                3 => model.crash_after_writes(index),
                4 => model.wait(i64::from(amount) * 10),
                _ => {
                    let next = model.in_flight.iter().position(|(to, _)| to.as_str() == cluster);
                    if let Some((to, sent)) = next.map(|position| model.in_flight.remove(position)) {
                        model.deliver(&to, &sent);
                    }
                }
            }
            model.reconcile();
            prop_assert!(bounds(&model).iter().sum::<u32>() <= 60, "{:?}", model.bounds);
        }
        CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
        for _ in 0..3 {
            model.wait(3600);
            CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
            settle_within(&mut model, 60);
        }
        model.wait(3600);
        prop_assert!(!model.reconcile());
        for (cluster, &demand) in &model.demand {
            prop_assert!(model.bounds[cluster] >= demand.min(20), "{:?} for {:?}", model.bounds, model.demand);
        }
    }
}
