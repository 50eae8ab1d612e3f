//! Stages, failures and rollbacks.

use flotilla_crds::{Request, Scheduling};
use flotilla_proto::Intent;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};
use crate::{
    ConnectionState::{self, Connected, Reconnecting},
    Revision,
};

pub fn spec_with_tag(tag: &str, rollout: &Value) -> Value {
    json!({"image": format!("shop:{tag}"), "rollout": rollout})
}

/// Returns a model in which revision 1 is stable everywhere, and `tag` has just been applied.
pub fn start_rollout(clusters: &[&str], tag: &str, rollout: &Value) -> HubModel {
    let mut model = HubModel::running(clusters, json!({}));
    model.apply(spec_with_tag(tag, rollout));
    model
}

fn canary() -> Value {
    json!({"stages": [{"name": "canary", "clusters": ["a"], "soak": "10m"}]})
}

/// Makes the cluster's pods unready, or ready again.
fn set_healthy(model: &mut HubModel, cluster: &str, is_healthy: bool) {
    if is_healthy {
        model.never_ready.remove(cluster)
    } else {
        model.never_ready.insert(cluster_name(cluster))
    };
    model.report(&cluster_name(cluster));
}

#[test]
fn a_revision_goes_through_soak_approval_and_concurrency() {
    let early = json!({"name": "early", "percent": 50, "maxConcurrent": 2, "approval": true});
    let mut model = start_rollout(
        &["a", "b", "c", "d", "e", "f"],
        "2",
        &json!({"stages": [canary()["stages"][0], early]}),
    );
    assert_eq!((model.settle(), model.reason()), (vec!["a Run".into()], "Soaking"));
    assert_eq!(model.rows()[0], "b Pending AwaitingStage");
    model.wait(600);
    assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingPromotion"));

    model.grant(Request::Promote);
    let mut waves = Vec::new();
    while model.reconcile() {
        waves.push(model.in_flight.len());
        std::mem::take(&mut model.in_flight).iter().for_each(|(cluster, sent)| model.deliver(cluster, sent));
    }
    assert_eq!((waves, model.reason(), model.status().stable_revision), (vec![2, 1, 2, 0], "Ready", Some(2)));

    // The annotation is still there, and approves nothing more.
    model.apply(spec_with_tag("3", &json!({"stages": [early]})));
    assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingPromotion"));
}

#[test]
fn a_bad_revision_stops_at_the_canary_and_stays_rolled_back_until_a_retry() {
    let mut model = start_rollout(&["a", "b"], "bad", &canary());
    model.reconcile();
    // The old revision's health is reported late, and opens no gate.
    model.report(&cluster_name("a"));
    model.wait(599);
    assert_eq!(
        (model.settle_past_grace(), model.tags().as_str(), model.reason()),
        (vec!["a Run".into(); 2], "1 1", "RolledBack")
    );
    assert!(
        model.rollout().message.contains("canary, failed on a: ImagePullBackOff"),
        "{:?}",
        model.rollout()
    );

    model.restart_hub();
    for tag in ["bad", "1", "bad"] {
        model.apply(spec_with_tag(tag, &canary()));
        assert_eq!(
            (model.settle(), model.reason()),
            (vec![], if tag == "1" { "Ready" } else { "RolledBack" })
        );
    }
    model.grant(Request::Retry);
    assert_eq!(model.settle_past_grace().iter().filter(|sent| *sent == "a Run").count(), 2);
}

#[test]
fn a_failure_is_reported_at_the_stage_of_the_cluster_that_failed() {
    let stage = |name: &str, cluster: &str| json!({"name": name, "clusters": [cluster]});
    let mut model = HubModel::running(&["a", "b", "c"], json!({}));
    let mut spec = spec_with_tag(
        "2",
        &json!({"stages": [stage("empty", "x"), stage("canary", "a"), stage("early", "b")]}),
    );
    spec["overrides"] = json!([{"clusters": ["b"], "image": "shop:bad"}]);
    model.apply(spec);
    model.settle_past_grace();
    let rollout = model.rollout();
    assert!(rollout.message.contains("at the stage early, failed on b"), "{rollout:?}");
    let stages: Vec<_> = rollout.stages.iter().map(|stage| (stage.passed, stage.failed)).collect();
    assert_eq!(stages, [(true, 0), (true, 0), (false, 1), (false, 0)]);
}

#[test]
fn a_soak_counts_only_unbroken_health_that_the_hub_has_seen() {
    let breaks: [fn(&mut HubModel); 2] = [HubModel::restart_hub, |model| {
        [false, true].into_iter().for_each(|is_healthy| set_healthy(model, "a", is_healthy))
    }];
    for interrupt in breaks {
        let mut model = start_rollout(&["a", "b"], "2", &canary());
        model.settle();
        model.wait(500);
        interrupt(&mut model);
        model.wait(599);
        assert_eq!(model.settle(), NOTHING);
        model.wait(1);
        assert!(model.settle().contains(&"b Run".into()));
    }
}

#[test]
fn an_app_that_starts_and_then_keeps_crashing_fails_its_soak() {
    let mut model = start_rollout(&["a", "b"], "2", &canary());
    for _ in 0..3 {
        model.settle();
        model.wait(300);
        [false, true].into_iter().for_each(|is_healthy| set_healthy(&mut model, "a", is_healthy));
    }
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1 1", "RolledBack"));
}

#[test]
fn the_deadline_runs_only_while_the_cluster_is_connected_and_halt_leaves_it_as_it_is() {
    let mut model = start_rollout(&["a", "b"], "2", &json!({"maxConcurrent": 1, "onFailure": "Halt"}));
    model.never_ready.insert(cluster_name("a"));
    model.settle();
    model.wait(3600);
    model.restart_hub();
    model.wait(599);
    assert_eq!((model.settle(), model.reason()), (vec![], "Progressing"));
    model.wait(1);
    model.settle();
    set_healthy(&mut model, "a", true);
    assert_eq!((model.settle(), model.tags().as_str(), model.reason()), (vec![], "2 1", "RolloutHalted"));
    model.grant(Request::Abort);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1 1", "RolledBack"));
}

#[test]
fn failures_within_max_failures_are_tolerated_but_a_stage_needs_one_ready_cluster() {
    for (stage, reason) in [(json!(["a", "b"]), "ClustersFailed"), (json!(["a"]), "RolledBack")] {
        let mut spec = spec_with_tag(
            "2",
            &json!({"maxFailures": "34%", "stages": [{"name": "first", "clusters": stage}]}),
        );
        spec["overrides"] = json!([{"clusters": ["a"], "image": "shop:bad"}]);
        let mut model = HubModel::running(&["a", "b", "c"], json!({}));
        model.apply(spec);
        model.settle_past_grace();
        assert_eq!(model.reason(), reason);
    }
}

#[test]
fn a_first_revision_halts_says_why_and_goes_on_once_its_clusters_recover() {
    let mut model = HubModel::new(&["a", "b"]);
    model.never_ready.insert(cluster_name("a"));
    model.apply(spec_with_tag("1", &json!({"stages": [{"name": "canary", "clusters": ["a"]}]})));
    model.settle();
    model.wait(601);
    model.settle();
    model.set_connection("a", Reconnecting);
    assert_eq!((model.settle(), model.reason()), (vec![], "RolloutHalted"));
    assert!(model.rollout().message.ends_with("; halted, with no stable revision to return to"));
    model.never_ready.clear();
    model.set_connection("a", Connected);
    assert_eq!((model.settle(), model.reason()), (vec!["b Run".into()], "Ready"));
}

#[test]
fn a_restored_app_that_runs_already_waits_for_no_soak() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.app = None;
    model.apply(spec_with_tag("1", &canary()));
    assert_eq!((model.settle(), model.reason()), (vec!["a Restamp".into(), "b Restamp".into()], "Ready"));
}

#[test]
fn unreachable_clusters_are_skipped_and_catch_up_but_a_stage_with_none_reachable_blocks() {
    let rollout = json!({"stages": [{"name": "canary", "clusters": ["a", "b"]}]});
    let mut model = start_rollout(&["a", "b", "c", "d"], "2", &rollout);
    ["a", "b", "d"].into_iter().for_each(|cluster| model.set_connection(cluster, UNREACHABLE));
    model.wait(86_400);
    assert_eq!(model.settle(), NOTHING);
    model.set_connection("b", Connected);
    assert_eq!(model.settle(), ["b Run", "c Run"]);
    assert_eq!(
        (&model.rollout().skipped, model.status().stable_revision),
        (&vec![cluster_name("a"), cluster_name("d")], Some(2))
    );
    ["a", "d"].into_iter().for_each(|cluster| model.set_connection(cluster, Connected));
    assert_eq!((model.settle().len(), model.reason()), (2, "Ready"));
}

#[test]
fn in_mid_rollout_a_new_cluster_gets_the_stable_revision_and_scaling_and_drains_work() {
    let spec = |replicas| json!({"image": "shop:2", "replicas": replicas, "rollout": canary(), "placement": {"all": true, "count": 2}});
    let mut model = HubModel::running(&["a", "b", "c"], json!({"placement": {"clusters": ["a", "b"]}}));
    model.apply(spec(1));
    model.settle();
    model.wait(300);
    model.apply(spec(4));
    model.member("b").spec.scheduling = Scheduling::Draining;
    model.settle();
    assert_eq!((model.shares().as_str(), model.tags().as_str()), ("a=4 c=4", "2 1"));
    model.wait(600);
    assert_eq!(model.settle(), ["c Run"]);
}

#[test]
fn a_cluster_keeps_its_size_while_only_another_revision_has_an_autoscaler() {
    let scaled = json!({"image": "shop:2", "rollout": canary(), "autoscaling": {"enabled": true, "minReplicas": 2, "maxReplicas": 20}});
    let mut model = HubModel::running(&["a", "b"], json!({"replicas": 10}));
    model.apply(scaled);
    assert_eq!((model.settle(), model.shares().as_str()), (vec!["a Run".into()], "a=2 b=10"));
    model.wait(600);
    model.settle();
    model.apply(spec_with_tag("3", &canary()));
    assert_eq!((model.settle(), model.rows()[0].as_str()), (vec!["a Run".into()], "b Pending AwaitingStage"));
}

#[test]
fn going_back_to_a_revision_that_was_stable_skips_soaks_and_approvals() {
    let mut model = start_rollout(&["a", "b"], "2", &json!({}));
    model.settle();
    model.apply(spec_with_tag("1", &json!({"stages": [{"name": "all", "soak": "1h", "approval": true}]})));
    assert_eq!((model.settle().len(), model.reason()), (2, "Ready"));
}

#[test]
fn an_undone_spec_is_that_revision_with_todays_counts_and_placement() {
    let spec = |value: Value| serde_json::from_value::<flotilla_crds::WebAppSpec>(value).unwrap();
    let old = Revision::of(&spec(
        json!({"image": "shop:1", "overrides": [{"clusters": ["a"], "replicas": 9, "config": {"A": "1"}}]}),
    ));
    let now = spec(
        json!({"image": "shop:2", "replicas": 3, "args": ["x"], "placement": {"all": true}, "overrides": [{"clusters": ["b"], "replicas": 5, "image": "b:1"}]}),
    );
    let undone = old.restore(&now);
    let on =
        |cluster| crate::model::Share::from_spec(&undone, 0, &cluster_name(cluster), &[].into()).replicas;
    assert_eq!(
        (Revision::of(&undone).hash(), [on("a"), on("b")], &undone.placement),
        (old.hash(), [3, 5], &now.placement)
    );
}

#[test]
fn a_stage_is_not_passed_by_having_no_cluster_for_a_while() {
    let mut model = HubModel::running(&["a", "b", "c"], json!({}));
    let mut mistyped = spec_with_tag("2", &canary());
    mistyped["placement"] = json!({"clusters": ["typo"]});
    for spec in [mistyped, spec_with_tag("2", &canary())] {
        model.apply(spec);
        model.settle();
    }
    assert_eq!((model.tags().as_str(), model.reason()), ("2 1 1", "Soaking"));

    model.fleet.remove("a");
    assert_eq!(
        (model.settle().len(), model.reason()),
        (1, "Soaking"),
        "one of the rest stands in as the canary"
    );
}

#[test]
fn a_tolerated_failure_does_not_keep_a_soak_from_ending_and_a_retry_skips_none() {
    let soak = |max_failures: Value| json!({"stages": [{"name": "all", "soak": "10m"}], "onFailure": "Halt", "maxFailures": max_failures});
    for (allowed, stable_revision) in [(1, 2), (0, 1)] {
        let mut model = start_rollout(&["a", "b"], "2", &soak(json!(allowed)));
        model.settle();
        [false, true, false, true, false]
            .into_iter()
            .for_each(|is_healthy| set_healthy(&mut model, "b", is_healthy));
        model.settle();
        model.wait(600);
        model.settle();
        if allowed == 0 {
            set_healthy(&mut model, "b", true);
            model.grant(Request::Retry);
            model.settle();
        }
        assert_eq!(model.status().stable_revision, Some(stable_revision));
    }
}

#[test]
fn an_approved_stage_does_not_start_while_the_one_before_it_is_down() {
    let mut model = start_rollout(
        &["a", "b"],
        "2",
        &json!({"stages": [{"name": "canary", "clusters": ["a"]}, {"name": "main", "approval": true}]}),
    );
    model.settle();
    set_healthy(&mut model, "a", false);
    model.grant(Request::Promote);
    assert_eq!(model.settle(), NOTHING);
    set_healthy(&mut model, "a", true);
    assert_eq!(model.settle(), ["b Run"]);
}

#[test]
fn a_failed_revision_is_remembered_past_the_ten_that_are_kept() {
    let mut model = start_rollout(&["a"], "bad", &json!({}));
    for tag in 2..15 {
        model.settle_past_grace();
        model.apply(spec_with_tag(&tag.to_string(), &json!({})));
    }
    model.settle();
    model.apply(spec_with_tag("bad", &json!({})));
    assert_eq!((model.settle(), model.reason()), (vec![], "RolledBack"));
}

const CLUSTERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Clone, Debug)]
enum RolloutStep {
    Edit {
        tag: &'static str,
        paused: bool,
    },
    /// Labels a cluster for the canary stage, the early stage or neither, or so that the placement drops it.
    Label(usize, usize),
    Connect(usize, ConnectionState),
    Grant(Request),
    CrashAfterWrites(usize),
    Wait,
    Reconcile,
    Deliver,
}

fn step() -> impl Strategy<Value = RolloutStep> {
    let connection = prop::sample::select(&[Connected, Connected, Reconnecting, UNREACHABLE][..]);
    prop_oneof![
        2 => (prop::sample::select(&["1", "2", "3", "bad"][..]), prop::bool::weighted(0.1)).prop_map(|(tag, paused)| RolloutStep::Edit { tag, paused }),
        2 => (1..CLUSTERS.len(), 0..4usize).prop_map(|(cluster, tier)| RolloutStep::Label(cluster, tier)),
        1 => (0..CLUSTERS.len(), connection).prop_map(|(cluster, connection)| RolloutStep::Connect(cluster, connection)),
        3 => prop::sample::select(&[Request::Promote, Request::Promote, Request::Promote, Request::Abort, Request::Retry][..]).prop_map(RolloutStep::Grant),
        1 => (0..3usize).prop_map(RolloutStep::CrashAfterWrites),
        3 => Just(RolloutStep::Wait),
        12 => Just(RolloutStep::Reconcile),
        10 => Just(RolloutStep::Deliver),
    ]
}

fn staged(tag: &str, paused: bool) -> Value {
    let tier = |tier| json!({"matchLabels": {"tier": tier}});
    let stages = json!([{"name": "canary", "selector": tier("0"), "soak": "1m"}, {"name": "early", "selector": tier("1"), "approval": true}]);
    let mut spec = spec_with_tag(
        tag,
        &json!({"stages": stages, "maxConcurrent": 2, "deadline": "1000h", "paused": paused}),
    );
    spec["placement"] = json!({"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["3"]}]}, "maxRemovals": 5000});
    spec
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    /// The model checks the order of stages, the number in flight and the approvals on every reconcile.
    #[test]
    fn whatever_happens_in_mid_rollout_a_bad_revision_is_never_stable_and_a_good_one_completes(steps in prop::collection::vec(step(), 0..120)) {
        let mut model = HubModel::running(&CLUSTERS, json!({}));
        for (cluster, tier) in CLUSTERS.iter().zip(["0", "0", "1", "1", "2", "2"]) {
            model.member(cluster).labels = [("tier".into(), tier.into())].into();
        }
        model.apply(staged("2", false));
        for step in steps {
            match step {
                RolloutStep::Edit { tag, paused } => model.apply(staged(tag, paused)),
                RolloutStep::Label(cluster, tier) => model.member(CLUSTERS[cluster]).labels = [("tier".into(), tier.to_string())].into(),
                RolloutStep::Connect(cluster, connection) => model.set_connection(CLUSTERS[cluster], connection),
                RolloutStep::Grant(request) if model.status().awaiting.clone().id_mut(request).is_some() => model.grant(request),
                RolloutStep::CrashAfterWrites(writes) => model.crash_after_writes(writes),
                RolloutStep::Wait => model.wait(61),
                RolloutStep::Reconcile => {
                    model.reconcile();
                    let is_bad = model.app.as_ref().unwrap().spec.as_ref().unwrap().image == "shop:bad";
                    prop_assert!(!is_bad || model.status().stable_revision != model.status().revision);
                }
                RolloutStep::Deliver if !model.in_flight.is_empty() => {
                    let (cluster, instruction) = model.in_flight.remove(0);
                    model.deliver(&cluster, &instruction);
                }
                _ => {}
            }
        }

        model.apply(staged("final", false));
        for round in 0..5 {
            model.wait(3600);
            CLUSTERS.iter().filter(|_| round < 2).for_each(|cluster| model.set_connection(cluster, Connected));
            model.settle();
            if model.status().awaiting.promote.is_some() {
                model.grant(Request::Promote);
            }
        }
        prop_assert_eq!((model.reason(), model.tags()), ("Ready", vec!["final"; model.clusters_where(Intent::is_run).len()].join(" ")));
    }
}
