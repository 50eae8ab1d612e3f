//! Stages, failures and the way back.

use flotilla_crds::{Request, Scheduling};
use flotilla_proto::Intent;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::model::{Model, NOTHING, name};
use crate::{Link, Loss, Revision};

const LOST: Link = Link::Lost(Loss::Agent);

pub fn release(tag: &str, rollout: &Value) -> Value {
    json!({"image": format!("shop:{tag}"), "rollout": rollout})
}

/// Revision 1 is stable everywhere, and `tag` has just been applied.
pub fn rolling(clusters: &[&str], tag: &str, rollout: &Value) -> Model {
    let mut model = Model::running(clusters, json!({}));
    model.apply(release(tag, rollout));
    model
}

fn canary() -> Value {
    json!({"stages": [{"name": "canary", "clusters": ["a"], "soak": "10m"}]})
}

/// The cluster's pods stop being ready, or start again.
fn set_well(model: &mut Model, cluster: &str, is_well: bool) {
    if is_well {
        model.stuck.remove(cluster)
    } else {
        model.stuck.insert(name(cluster))
    };
    model.report(&name(cluster));
}

#[test]
fn a_revision_goes_through_soak_approval_and_concurrency() {
    let early = json!({"name": "early", "percent": 50, "maxConcurrent": 2, "approval": true});
    let mut model =
        rolling(&["a", "b", "c", "d", "e", "f"], "2", &json!({"stages": [canary()["stages"][0], early]}));
    assert_eq!((model.settle(), model.reason()), (vec!["a Run".into()], "Soaking"));
    assert_eq!(model.rows()[0], "b Pending AwaitingStage");
    model.wait(600);
    assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingPromotion"));

    model.grant(Request::Promote);
    let mut waves = Vec::new();
    while model.pass() {
        waves.push(model.in_flight.len());
        std::mem::take(&mut model.in_flight).iter().for_each(|(cluster, sent)| model.deliver(cluster, sent));
    }
    assert_eq!((waves, model.reason(), model.status().stable_revision), (vec![2, 1, 2, 0], "Ready", Some(2)));

    // The annotation is still there, and approves nothing more.
    model.apply(release("3", &json!({"stages": [early]})));
    assert_eq!((model.settle(), model.reason()), (vec![], "AwaitingPromotion"));
}

#[test]
fn a_bad_revision_stops_at_the_canary_and_stays_rolled_back_until_a_retry() {
    let mut model = rolling(&["a", "b"], "bad", &canary());
    model.pass();
    // The old revision's health comes late, and opens nothing.
    model.report(&name("a"));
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
        model.apply(release(tag, &canary()));
        assert_eq!(
            (model.settle(), model.reason()),
            (vec![], if tag == "1" { "Ready" } else { "RolledBack" })
        );
    }
    model.grant(Request::Retry);
    assert_eq!(model.settle_past_grace().iter().filter(|sent| *sent == "a Run").count(), 2);
}

#[test]
fn a_failure_is_laid_to_the_stage_of_the_cluster_that_failed() {
    let stage = |name: &str, cluster: &str| json!({"name": name, "clusters": [cluster]});
    let mut model = Model::running(&["a", "b", "c"], json!({}));
    let mut spec =
        release("2", &json!({"stages": [stage("empty", "x"), stage("canary", "a"), stage("early", "b")]}));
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
    let breaks: [fn(&mut Model); 2] = [Model::restart_hub, |model| {
        [false, true].into_iter().for_each(|is_well| set_well(model, "a", is_well))
    }];
    for interrupt in breaks {
        let mut model = rolling(&["a", "b"], "2", &canary());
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
    let mut model = rolling(&["a", "b"], "2", &canary());
    for _ in 0..3 {
        model.settle();
        model.wait(300);
        [false, true].into_iter().for_each(|is_well| set_well(&mut model, "a", is_well));
    }
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1 1", "RolledBack"));
}

#[test]
fn the_deadline_runs_only_while_the_cluster_is_heard_and_halt_leaves_it_as_it_is() {
    let mut model = rolling(&["a", "b"], "2", &json!({"maxConcurrent": 1, "onFailure": "Halt"}));
    model.stuck.insert(name("a"));
    model.settle();
    model.wait(3600);
    model.restart_hub();
    model.wait(599);
    assert_eq!((model.settle(), model.reason()), (vec![], "Progressing"));
    model.wait(1);
    model.settle();
    set_well(&mut model, "a", true);
    assert_eq!((model.settle(), model.tags().as_str(), model.reason()), (vec![], "2 1", "RolloutHalted"));
    model.grant(Request::Abort);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("1 1", "RolledBack"));
}

#[test]
fn failures_within_the_allowance_are_passed_but_a_stage_needs_one_cluster_that_is_well() {
    for (stage, reason) in [(json!(["a", "b"]), "ClustersFailed"), (json!(["a"]), "RolledBack")] {
        let mut spec =
            release("2", &json!({"maxFailures": "34%", "stages": [{"name": "first", "clusters": stage}]}));
        spec["overrides"] = json!([{"clusters": ["a"], "image": "shop:bad"}]);
        let mut model = Model::running(&["a", "b", "c"], json!({}));
        model.apply(spec);
        model.settle_past_grace();
        assert_eq!(model.reason(), reason);
    }
}

#[test]
fn a_first_revision_halts_says_why_and_goes_on_once_its_clusters_are_well() {
    let mut model = Model::new(&["a", "b"]);
    model.stuck.insert(name("a"));
    model.apply(release("1", &json!({"stages": [{"name": "canary", "clusters": ["a"]}]})));
    model.settle();
    model.wait(601);
    model.settle();
    model.set_link("a", Link::Awaited);
    assert_eq!((model.settle(), model.reason()), (vec![], "RolloutHalted"));
    assert!(model.rollout().message.starts_with("halted, with no stable revision to return to"));
    model.stuck.clear();
    model.set_link("a", Link::Live);
    assert_eq!((model.settle(), model.reason()), (vec!["b Run".into()], "Ready"));
}

#[test]
fn a_restored_app_that_runs_already_waits_for_no_soak() {
    let mut model = Model::running(&["a", "b"], json!({}));
    model.app = None;
    model.apply(release("1", &canary()));
    assert_eq!((model.settle(), model.reason()), (vec!["a Restamp".into(), "b Restamp".into()], "Ready"));
}

#[test]
fn clusters_that_are_away_are_skipped_and_catch_up_but_a_stage_with_none_reachable_blocks() {
    let rollout = json!({"stages": [{"name": "canary", "clusters": ["a", "b"]}]});
    let mut model = rolling(&["a", "b", "c", "d"], "2", &rollout);
    ["a", "b", "d"].into_iter().for_each(|cluster| model.set_link(cluster, LOST));
    model.wait(86_400);
    assert_eq!(model.settle(), NOTHING);
    model.set_link("b", Link::Live);
    assert_eq!(model.settle(), ["b Run", "c Run"]);
    assert_eq!(
        (&model.rollout().skipped, model.status().stable_revision),
        (&vec![name("a"), name("d")], Some(2))
    );
    ["a", "d"].into_iter().for_each(|cluster| model.set_link(cluster, Link::Live));
    assert_eq!((model.settle().len(), model.reason()), (2, "Ready"));
}

#[test]
fn in_mid_rollout_a_newcomer_gets_the_stable_revision_and_scaling_and_drains_work() {
    let spec = |replicas| json!({"image": "shop:2", "replicas": replicas, "rollout": canary(), "placement": {"all": true, "count": 2}});
    let mut model = Model::running(&["a", "b", "c"], json!({"placement": {"clusters": ["a", "b"]}}));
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
    let mut model = Model::running(&["a", "b"], json!({"replicas": 10}));
    model.apply(scaled);
    assert_eq!((model.settle(), model.shares().as_str()), (vec!["a Run".into()], "a=2 b=10"));
    model.wait(600);
    model.settle();
    model.apply(release("3", &canary()));
    assert_eq!((model.settle(), model.rows()[0].as_str()), (vec!["a Run".into()], "b Pending AwaitingStage"));
}

#[test]
fn going_back_to_a_revision_that_was_stable_skips_the_gates() {
    let mut model = rolling(&["a", "b"], "2", &json!({}));
    model.settle();
    model.apply(release("1", &json!({"stages": [{"name": "all", "soak": "1h", "approval": true}]})));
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
    let on = |cluster| crate::layout::Share::of(&undone, 0, &name(cluster), &[].into()).replicas;
    assert_eq!(
        (Revision::of(&undone).hash(), [on("a"), on("b")], &undone.placement),
        (old.hash(), [3, 5], &now.placement)
    );
}

#[test]
fn a_stage_is_not_passed_by_having_no_cluster_for_a_while() {
    let mut model = Model::running(&["a", "b", "c"], json!({}));
    let mut mistyped = release("2", &canary());
    mistyped["placement"] = json!({"clusters": ["typo"]});
    for spec in [mistyped, release("2", &canary())] {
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
    let soak = |rest: Value| json!({"stages": [{"name": "all", "soak": "10m"}], "onFailure": "Halt", "maxFailures": rest});
    for allowed in [1, 0] {
        let mut model = rolling(&["a", "b"], "2", &soak(json!(allowed)));
        model.settle();
        [false, true, false, true, false].into_iter().for_each(|is_well| set_well(&mut model, "b", is_well));
        model.settle();
        model.wait(600);
        model.settle();
        if allowed == 0 {
            set_well(&mut model, "b", true);
            model.grant(Request::Retry);
            model.settle();
        }
        assert_eq!(model.status().stable_revision, Some(1 + allowed));
    }
}

#[test]
fn an_approved_stage_does_not_start_while_the_one_before_it_is_down() {
    let mut model = rolling(
        &["a", "b"],
        "2",
        &json!({"stages": [{"name": "canary", "clusters": ["a"]}, {"name": "main", "approval": true}]}),
    );
    model.settle();
    set_well(&mut model, "a", false);
    model.grant(Request::Promote);
    assert_eq!(model.settle(), NOTHING);
    set_well(&mut model, "a", true);
    assert_eq!(model.settle(), ["b Run"]);
}

#[test]
fn a_failed_revision_is_remembered_past_the_ten_that_are_kept() {
    let mut model = rolling(&["a"], "bad", &json!({}));
    for tag in 2..15 {
        model.settle_past_grace();
        model.apply(release(&tag.to_string(), &json!({})));
    }
    model.settle();
    model.apply(release("bad", &json!({})));
    assert_eq!((model.settle(), model.reason()), (vec![], "RolledBack"));
}

const CLUSTERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Clone, Debug)]
enum Step {
    Edit(&'static str, bool),
    /// As a canary, as early, as neither, or as no target at all.
    Label(usize, usize),
    Connect(usize, Link),
    Grant(Request),
    Crash(usize),
    Wait,
    Pass,
    Deliver,
}

fn step() -> impl Strategy<Value = Step> {
    let link = prop::sample::select(&[Link::Live, Link::Live, Link::Awaited, LOST][..]);
    prop_oneof![
        2 => (prop::sample::select(&["1", "2", "3", "bad"][..]), prop::bool::weighted(0.1)).prop_map(|(tag, paused)| Step::Edit(tag, paused)),
        2 => (1..CLUSTERS.len(), 0..4usize).prop_map(|(cluster, tier)| Step::Label(cluster, tier)),
        1 => (0..CLUSTERS.len(), link).prop_map(|(cluster, link)| Step::Connect(cluster, link)),
        3 => prop::sample::select(&[Request::Promote, Request::Promote, Request::Promote, Request::Abort, Request::Retry][..]).prop_map(Step::Grant),
        1 => (0..3usize).prop_map(Step::Crash),
        3 => Just(Step::Wait),
        12 => Just(Step::Pass),
        10 => Just(Step::Deliver),
    ]
}

fn staged(tag: &str, paused: bool) -> Value {
    let tier = |tier| json!({"matchLabels": {"tier": tier}});
    let stages = json!([{"name": "canary", "selector": tier("0"), "soak": "1m"}, {"name": "early", "selector": tier("1"), "approval": true}]);
    let mut spec =
        release(tag, &json!({"stages": stages, "maxConcurrent": 2, "deadline": "1000h", "paused": paused}));
    spec["placement"] = json!({"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["3"]}]}, "maxRemovals": 5000});
    spec
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    /// The model checks the order of stages, the number in flight and the approvals on every pass.
    #[test]
    fn whatever_happens_in_mid_rollout_a_bad_revision_is_never_stable_and_a_good_one_completes(steps in prop::collection::vec(step(), 0..120)) {
        let mut model = Model::running(&CLUSTERS, json!({}));
        for (cluster, tier) in CLUSTERS.iter().zip(["0", "0", "1", "1", "2", "2"]) {
            model.member(cluster).labels = [("tier".into(), tier.into())].into();
        }
        model.apply(staged("2", false));
        for step in steps {
            match step {
                Step::Edit(tag, paused) => model.apply(staged(tag, paused)),
                Step::Label(cluster, tier) => model.member(CLUSTERS[cluster]).labels = [("tier".into(), tier.to_string())].into(),
                Step::Connect(cluster, link) => model.set_link(CLUSTERS[cluster], link),
                Step::Grant(request) if model.status().awaiting.clone().id(request).is_some() => model.grant(request),
                Step::Crash(writes) => {
                    model.plan().writes.into_iter().take(writes).for_each(|write| model.write(write));
                    model.restart_hub();
                }
                Step::Wait => model.wait(61),
                Step::Pass => {
                    model.pass();
                    let is_bad = model.app.as_ref().unwrap().spec.as_ref().unwrap().image == "shop:bad";
                    prop_assert!(!is_bad || model.status().stable_revision != model.status().revision);
                }
                Step::Deliver if !model.in_flight.is_empty() => {
                    let (cluster, instruction) = model.in_flight.remove(0);
                    model.deliver(&cluster, &instruction);
                }
                _ => {}
            }
        }

        model.apply(staged("final", false));
        for round in 0..5 {
            model.wait(3600);
            CLUSTERS.iter().filter(|_| round < 2).for_each(|cluster| model.set_link(cluster, Link::Live));
            model.settle();
            if model.status().awaiting.promote.is_some() {
                model.grant(Request::Promote);
            }
        }
        prop_assert_eq!((model.reason(), model.tags()), ("Ready", vec!["final"; model.holding(Intent::runs).len()].join(" ")));
    }
}
