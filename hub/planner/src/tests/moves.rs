//! Drains, and the properties of every move.

use flotilla_crds::{Request, Scheduling};
use flotilla_proto::Intent;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name},
    selection::placement_with,
};
use crate::ConnectionState::Connected;

#[test]
fn a_drain_keeps_the_old_copy_until_the_new_one_is_ready_and_uncordoning_cancels_it() {
    let mut model = HubModel::running(&["a", "b"], json!({"placement": {"clusters": ["a"]}}));
    model.never_ready.insert(cluster_name("b"));
    model.member("a").spec.scheduling = Scheduling::Draining;
    model.apply(placement_with(json!({"count": 1})));
    assert_eq!(model.settle(), ["b Run"]);
    assert_eq!(
        (model.rows(), model.status().ready_replicas),
        (vec!["b Progressing ProbeFailing".into(), "a Leaving AwaitingReplacement".into()], 1)
    );

    let mut called_off = model.clone();
    called_off.member("a").spec.scheduling = Scheduling::Open;
    assert_eq!(called_off.settle(), ["b Remove"]);

    model.never_ready.clear();
    model.report(&cluster_name("b"));
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn an_app_with_nowhere_to_go_stays_on_a_draining_cluster_and_is_still_updated() {
    for placement in [json!({}), json!({"count": 2})] {
        let mut model = HubModel::running(&["a", "b"], placement_with(placement.clone()));
        model.member("a").spec.scheduling = Scheduling::Draining;
        assert_eq!((model.settle(), model.reason(), model.placed_reason()), (vec![], "Ready", "CannotMove"));
        model.apply(json!({"image": "shop:2", "placement": placement_with(placement)["placement"]}));
        assert_eq!(model.settle(), ["a Run", "b Run"]);
    }
}

#[test]
fn an_autoscaled_app_arrives_at_the_size_that_it_had() {
    for placement in [json!({"count": 1}), json!({"count": 1, "split": {"totalReplicas": 1}})] {
        let mut spec = placement_with(placement);
        spec["autoscaling"] = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 20});
        let mut model = HubModel::running(&["a", "b"], spec);
        let home = cluster_name(model.clusters_where(Intent::is_run)[0]);
        let other = cluster_name(if home.as_str() == "a" { "b" } else { "a" });
        model.scaled_to.insert(home.clone(), 15);
        model.capacity.insert(other.clone(), 14);
        model.report(&home);
        model.member(home.as_str()).spec.scheduling = Scheduling::Draining;
        assert_eq!((model.settle(), model.replicas[&other]), (vec![format!("{other} Run")], 15));

        model.capacity.clear();
        model.report(&other);
        model.settle();
        assert_eq!(model.shares(), format!("{other}=2"));
    }
}

#[test]
fn an_autoscaler_keeps_its_size_through_a_held_move_and_through_a_change_to_a_split() {
    let scaling = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 20});
    let mut model =
        HubModel::running(&["a", "b"], json!({"autoscaling": scaling, "placement": {"clusters": ["a"]}}));
    model.scaled_to.insert(cluster_name("a"), 18);
    model.report(&cluster_name("a"));
    let mut divided = model.clone();
    model.apply(json!({"autoscaling": scaling, "placement": {"clusters": ["b"], "maxRemovals": 0}}));
    model.settle();
    assert_eq!((model.reason(), model.replicas["b"]), ("RemovalsHeld", 18));

    divided.capacity.insert(cluster_name("b"), 5);
    divided.apply(json!({"autoscaling": scaling, "placement": {"all": true, "split": {"totalReplicas": 1}}}));
    let max_on_a = |model: &mut HubModel| {
        model.settle();
        model
            .status()
            .assignments
            .iter()
            .find(|assignment| assignment.clusters.contains(&cluster_name("a")))
            .unwrap()
            .max_replicas
    };
    assert_eq!(max_on_a(&mut divided), Some(20));
    divided.capacity.clear();
    divided.report(&cluster_name("b"));
    assert_eq!(max_on_a(&mut divided), Some(10));
}

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const TOTAL: u32 = 7;

#[derive(Clone, Debug)]
enum MoveStep {
    Schedule(usize, Scheduling),
    Label(usize, bool),
    Weigh(usize, u32),
    Disconnect(usize, bool),
    /// Stops a cluster that has no ready pod from ever starting one, or lets it start them now.
    BlockPods(usize, bool),
    Rebalance,
    Approve,
    Restart,
    Wait,
    Reconcile,
    Deliver,
}

fn step() -> impl Strategy<Value = MoveStep> {
    let cluster = || 0..CLUSTERS.len();
    let scheduling =
        prop_oneof![Just(Scheduling::Open), Just(Scheduling::Cordoned), Just(Scheduling::Draining)];
    prop_oneof![
        3 => (cluster(), scheduling).prop_map(|(cluster, scheduling)| MoveStep::Schedule(cluster, scheduling)),
        1 => (cluster(), any::<bool>()).prop_map(|(cluster, has)| MoveStep::Label(cluster, has)),
        1 => (cluster(), 1..6u32).prop_map(|(cluster, weight)| MoveStep::Weigh(cluster, weight)),
        2 => (cluster(), any::<bool>()).prop_map(|(cluster, lost)| MoveStep::Disconnect(cluster, lost)),
        2 => (cluster(), any::<bool>()).prop_map(|(cluster, is_blocked)| MoveStep::BlockPods(cluster, is_blocked)),
        1 => prop_oneof![Just(MoveStep::Rebalance), Just(MoveStep::Approve), Just(MoveStep::Restart)],
        2 => Just(MoveStep::Wait),
        8 => Just(MoveStep::Reconcile),
        8 => Just(MoveStep::Deliver),
    ]
}

fn spec(count: Option<u32>, is_split: bool, heavy: (usize, u32)) -> Value {
    let split =
        json!({"totalReplicas": TOTAL, "weights": [{"clusters": [CLUSTERS[heavy.0]], "weight": heavy.1}]});
    let selector = json!({"matchExpressions": [{"key": "off", "operator": "DoesNotExist"}]});
    let failover = json!({"after": "1m", "failback": "Automatic"});
    json!({"placement": {"selector": selector, "count": count, "split": is_split.then_some(split), "failover": failover}})
}

fn capacity(model: &HubModel) -> u32 {
    CLUSTERS.iter().map(|cluster| model.ready_on(&cluster_name(cluster))).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    /// Clusters are relabelled only under a split. Without one, losing a cluster that none can replace lowers the total.
    #[test]
    fn ready_capacity_never_falls_and_a_second_reconcile_changes_nothing(
        (count, is_split) in prop_oneof![(1..4u32).prop_map(|count| (Some(count), false)), prop::option::of(1..4u32).prop_map(|count| (count, true))],
        steps in prop::collection::vec(step(), 0..70),
    ) {
        let mut model = HubModel::running(&CLUSTERS, spec(count, is_split, (0, 1)));
        let initial = capacity(&model);
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                MoveStep::Schedule(cluster, scheduling) => model.member(CLUSTERS[cluster]).spec.scheduling = scheduling,
                MoveStep::Label(cluster, has) if is_split && cluster > 0 => {
                    model.member(CLUSTERS[cluster]).labels = has.then(|| ("off".into(), "yes".into())).into_iter().collect();
                }
                MoveStep::Weigh(cluster, weight) => model.apply(spec(count, is_split, (cluster, weight))),
                MoveStep::Disconnect(cluster, lost) => model.set_connection(CLUSTERS[cluster], if lost { UNREACHABLE } else { Connected }),
                MoveStep::BlockPods(cluster, true) if model.ready_on(&cluster_name(CLUSTERS[cluster])) == 0 => _ = model.never_ready.insert(cluster_name(CLUSTERS[cluster])),
                MoveStep::BlockPods(cluster, false) => {
                    model.never_ready.remove(CLUSTERS[cluster]);
                    model.report(&cluster_name(CLUSTERS[cluster]));
                }
                MoveStep::Rebalance => model.annotate(Request::Rebalance, &number.to_string()),
                MoveStep::Approve if model.status().awaiting.approve_removals.is_some() && model.reason() != "NoClusters" => model.grant(Request::ApproveRemovals),
                MoveStep::Restart => model.restart_hub(),
                MoveStep::Wait => model.wait(200),
                MoveStep::Reconcile => {
                    model.reconcile();
                    let assignments = model.status().assignments.clone();
                    model.reconcile();
                    prop_assert_eq!(&model.status().assignments, &assignments, "a second reconcile moved something");
                }
                MoveStep::Deliver if !model.in_flight.is_empty() => {
                    let (cluster, instruction) = model.in_flight.remove(0);
                    model.deliver(&cluster, &instruction);
                }
                _ => {}
            }
            prop_assert!(capacity(&model) >= initial, "capacity fell to {} at step {number}: {}", capacity(&model), model.shares());
        }

        model.never_ready.clear();
        for _ in 0..2 {
            model.wait(86_400);
            for cluster in CLUSTERS {
                (model.member(cluster).spec.scheduling, model.member(cluster).labels) = Default::default();
                model.set_connection(cluster, Connected);
            }
            model.settle();
        }
        if model.reason() == "RemovalsHeld" {
            model.grant(Request::ApproveRemovals);
            model.settle();
        }
        prop_assert_eq!((capacity(&model), model.reason(), model.placed_reason()), (initial, "Ready", ""));
        model.restart_hub();
        prop_assert_eq!(model.settle(), NOTHING);
    }

    #[test]
    fn the_order_in_which_clusters_are_named_does_not_matter(names in Just(CLUSTERS).prop_shuffle(), count in 1..5u32, total in 1..20) {
        let shares = |names: [&str; 5]| {
            HubModel::running(&names, json!({"placement": {"clusters": names, "count": count, "split": {"totalReplicas": total}}})).shares()
        };
        prop_assert_eq!(shares(names), shares(CLUSTERS));
    }
}
