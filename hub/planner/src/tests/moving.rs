//! Drains, and the properties of every move.

use flotilla_crds::{Request, Scheduling};
use flotilla_proto::Intent;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    model::{Model, NOTHING, name},
    picking::placed,
};
use crate::{Link, Loss};

#[test]
fn a_drain_keeps_the_old_copy_until_the_new_one_is_ready_and_uncordoning_calls_it_off() {
    let mut model = Model::running(&["a", "b"], json!({"placement": {"clusters": ["a"]}}));
    model.stuck.insert(name("b"));
    model.member("a").spec.scheduling = Scheduling::Draining;
    model.apply(placed(json!({"count": 1})));
    assert_eq!(model.settle(), ["b Run"]);
    assert_eq!(
        (model.rows(), model.status().ready_replicas),
        (vec!["b Progressing ProbeFailing".into(), "a Leaving AwaitingReplacement".into()], 1)
    );

    let mut called_off = model.clone();
    called_off.member("a").spec.scheduling = Scheduling::Open;
    assert_eq!(called_off.settle(), ["b Remove"]);

    model.stuck.clear();
    model.report(&name("b"));
    assert_eq!(model.settle(), ["a Remove"]);
}

#[test]
fn an_app_with_nowhere_to_go_stays_on_a_draining_cluster_and_is_still_updated() {
    for placement in [json!({}), json!({"count": 2})] {
        let mut model = Model::running(&["a", "b"], placed(placement.clone()));
        model.member("a").spec.scheduling = Scheduling::Draining;
        assert_eq!((model.settle(), model.reason(), model.remark()), (vec![], "Ready", "CannotMove"));
        model.apply(json!({"image": "shop:2", "placement": placed(placement)["placement"]}));
        assert_eq!(model.settle(), ["a Run", "b Run"]);
    }
}

#[test]
fn an_autoscaled_app_arrives_at_the_size_that_it_had() {
    for placement in [json!({"count": 1}), json!({"count": 1, "split": {"totalReplicas": 1}})] {
        let mut spec = placed(placement);
        spec["autoscaling"] = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 20});
        let mut model = Model::running(&["a", "b"], spec);
        let home = name(model.holding(Intent::runs)[0]);
        let other = name(if home.as_str() == "a" { "b" } else { "a" });
        model.scaled_to.insert(home.clone(), 15);
        model.room.insert(other.clone(), 14);
        model.report(&home);
        model.member(home.as_str()).spec.scheduling = Scheduling::Draining;
        assert_eq!((model.settle(), model.replicas[&other]), (vec![format!("{other} Run")], 15));

        model.room.clear();
        model.report(&other);
        model.settle();
        assert_eq!(model.shares(), format!("{other}=2"));
    }
}

#[test]
fn an_autoscaler_keeps_its_size_through_a_held_move_and_through_a_new_division() {
    let scaling = json!({"enabled": true, "minReplicas": 2, "maxReplicas": 20});
    let mut model =
        Model::running(&["a", "b"], json!({"autoscaling": scaling, "placement": {"clusters": ["a"]}}));
    model.scaled_to.insert(name("a"), 18);
    model.report(&name("a"));
    let mut divided = model.clone();
    model.apply(json!({"autoscaling": scaling, "placement": {"clusters": ["b"], "maxRemovals": 0}}));
    model.settle();
    assert_eq!((model.reason(), model.replicas["b"]), ("RemovalsHeld", 18));

    divided.room.insert(name("b"), 5);
    divided.apply(json!({"autoscaling": scaling, "placement": {"all": true, "split": {"totalReplicas": 1}}}));
    let most_on_a = |model: &mut Model| {
        model.settle();
        model.status().assignments.iter().find(|own| own.clusters.contains(&name("a"))).unwrap().max_replicas
    };
    assert_eq!(most_on_a(&mut divided), Some(20));
    divided.room.clear();
    divided.report(&name("b"));
    assert_eq!(most_on_a(&mut divided), Some(10));
}

const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
const TOTAL: u32 = 7;

#[derive(Clone, Debug)]
enum Step {
    Schedule(usize, Scheduling),
    Label(usize, bool),
    Weigh(usize, u32),
    Lose(usize, bool),
    /// A cluster with no copy yet will never start one, or starts it now.
    Jam(usize, bool),
    Rebalance,
    Approve,
    Restart,
    Wait,
    Pass,
    Deliver,
}

fn step() -> impl Strategy<Value = Step> {
    let cluster = || 0..CLUSTERS.len();
    let scheduling =
        prop_oneof![Just(Scheduling::Open), Just(Scheduling::Cordoned), Just(Scheduling::Draining)];
    prop_oneof![
        3 => (cluster(), scheduling).prop_map(|(cluster, scheduling)| Step::Schedule(cluster, scheduling)),
        1 => (cluster(), any::<bool>()).prop_map(|(cluster, has)| Step::Label(cluster, has)),
        1 => (cluster(), 1..6u32).prop_map(|(cluster, weight)| Step::Weigh(cluster, weight)),
        2 => (cluster(), any::<bool>()).prop_map(|(cluster, lost)| Step::Lose(cluster, lost)),
        2 => (cluster(), any::<bool>()).prop_map(|(cluster, jammed)| Step::Jam(cluster, jammed)),
        1 => prop_oneof![Just(Step::Rebalance), Just(Step::Approve), Just(Step::Restart)],
        2 => Just(Step::Wait),
        8 => Just(Step::Pass),
        8 => Just(Step::Deliver),
    ]
}

fn spec(count: Option<u32>, is_split: bool, heavy: (usize, u32)) -> Value {
    let split =
        json!({"totalReplicas": TOTAL, "weights": [{"clusters": [CLUSTERS[heavy.0]], "weight": heavy.1}]});
    let selector = json!({"matchExpressions": [{"key": "off", "operator": "DoesNotExist"}]});
    let failover = json!({"after": "1m", "failback": "Automatic"});
    json!({"placement": {"selector": selector, "count": count, "split": is_split.then_some(split), "failover": failover}})
}

fn capacity(model: &Model) -> u32 {
    CLUSTERS.iter().map(|cluster| model.ready_on(&name(cluster))).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    /// Only a split loses labels here: without one, a copy that no cluster can replace lowers the total.
    #[test]
    fn ready_capacity_never_falls_and_a_second_pass_changes_nothing(
        (count, is_split) in prop_oneof![(1..4u32).prop_map(|count| (Some(count), false)), prop::option::of(1..4u32).prop_map(|count| (count, true))],
        steps in prop::collection::vec(step(), 0..70),
    ) {
        let mut model = Model::running(&CLUSTERS, spec(count, is_split, (0, 1)));
        let whole = capacity(&model);
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Schedule(cluster, scheduling) => model.member(CLUSTERS[cluster]).spec.scheduling = scheduling,
                Step::Label(cluster, has) if is_split && cluster > 0 => {
                    model.member(CLUSTERS[cluster]).labels = has.then(|| ("off".into(), "yes".into())).into_iter().collect();
                }
                Step::Weigh(cluster, weight) => model.apply(spec(count, is_split, (cluster, weight))),
                Step::Lose(cluster, lost) => model.set_link(CLUSTERS[cluster], if lost { Link::Lost(Loss::Agent) } else { Link::Live }),
                Step::Jam(cluster, true) if model.ready_on(&name(CLUSTERS[cluster])) == 0 => _ = model.stuck.insert(name(CLUSTERS[cluster])),
                Step::Jam(cluster, false) => {
                    model.stuck.remove(CLUSTERS[cluster]);
                    model.report(&name(CLUSTERS[cluster]));
                }
                Step::Rebalance => model.annotate(Request::Rebalance, &number.to_string()),
                Step::Approve if model.status().awaiting.approve_removals.is_some() && model.reason() != "NoClusters" => model.grant(Request::ApproveRemovals),
                Step::Restart => model.restart_hub(),
                Step::Wait => model.wait(200),
                Step::Pass => {
                    model.pass();
                    let assignments = model.status().assignments.clone();
                    model.pass();
                    prop_assert_eq!(&model.status().assignments, &assignments, "a second pass moved something");
                }
                Step::Deliver if !model.in_flight.is_empty() => {
                    let (cluster, instruction) = model.in_flight.remove(0);
                    model.deliver(&cluster, &instruction);
                }
                _ => {}
            }
            prop_assert!(capacity(&model) >= whole, "capacity fell to {} at step {number}: {}", capacity(&model), model.shares());
        }

        model.stuck.clear();
        for _ in 0..2 {
            model.wait(86_400);
            for cluster in CLUSTERS {
                (model.member(cluster).spec.scheduling, model.member(cluster).labels) = Default::default();
                model.set_link(cluster, Link::Live);
            }
            model.settle();
        }
        if model.reason() == "RemovalsHeld" {
            model.grant(Request::ApproveRemovals);
            model.settle();
        }
        prop_assert_eq!((capacity(&model), model.reason(), model.remark()), (whole, "Ready", ""));
        model.restart_hub();
        prop_assert_eq!(model.settle(), NOTHING);
    }

    #[test]
    fn the_order_in_which_clusters_are_named_does_not_matter(names in Just(CLUSTERS).prop_shuffle(), count in 1..5u32, total in 1..20) {
        let shares = |names: [&str; 5]| {
            Model::running(&names, json!({"placement": {"clusters": names, "count": count, "split": {"totalReplicas": total}}})).shares()
        };
        prop_assert_eq!(shares(names), shares(CLUSTERS));
    }
}
