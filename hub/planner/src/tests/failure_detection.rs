//! When a rollout counts a cluster as failed, and when it keeps waiting.

use flotilla_proto::{AgentReason, Cause, Health, Phase};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::{
    hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name},
    rollout::{spec_with_tag, start_rollout},
    selection::set_member_spec,
};
use crate::ConnectionState::Connected;

/// Returns a model in which revision 2 has reached `a`, and is not Ready there.
fn updating(rollout: serde_json::Value) -> HubModel {
    let mut model = start_rollout(&["a"], "2", &rollout);
    model.never_ready.insert(cluster_name("a"));
    model.settle();
    model
}

fn report(model: &mut HubModel, phase: Phase, cause: Cause, ready_replicas: u32) {
    model.report_health(
        &cluster_name("a"),
        Health { phase, cause: Some(cause), ready_replicas, ..Health::default() },
    );
    model.settle();
}

fn recover(model: &mut HubModel) {
    model.never_ready.clear();
    model.report(&cluster_name("a"));
    model.settle();
}

#[test]
fn a_slow_start_is_judged_by_the_rollouts_deadline_alone() {
    // An older agent reports each of these as Failed once the Deployment's own deadline has passed.
    for reason in
        [AgentReason::ProgressDeadlineExceeded, AgentReason::ProbeFailing, AgentReason::Unschedulable]
    {
        let mut model = updating(json!({"deadline": "30m"}));
        report(&mut model, Phase::Failed, Cause::new(reason, "slow"), 0);
        model.wait(1799);
        assert_eq!((model.settle(), model.rows()), (vec![], vec![format!("a Progressing {reason}")]));
        let mut too_slow = model.clone();
        too_slow.wait(1);
        too_slow.settle();
        recover(&mut model);
        assert_eq!([model.reason(), too_slow.reason()], ["Ready", "RolledBack"]);
    }
}

#[test]
fn a_long_min_ready_time_lengthens_the_default_deadline() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.never_ready.insert(cluster_name("a"));
    model.apply(json!({"deployment": {"minReadySeconds": 900}}));
    for (seconds, reason) in [(0, "Progressing"), (4499, "Progressing"), (1, "RolledBack")] {
        model.wait(seconds);
        model.settle();
        assert_eq!(model.reason(), reason);
    }
}

#[test]
fn a_pause_stops_the_deadline() {
    let mut model = updating(json!({}));
    report(&mut model, Phase::Working, Cause::new(AgentReason::DeploymentPaused, "by someone"), 1);
    model.wait(86_400);
    model.settle();
    report(&mut model, Phase::Working, Cause::new(AgentReason::RollingOut, "resumed"), 1);
    model.wait(599);
    assert_eq!((model.settle(), model.reason()), (vec![], "Progressing"));
}

#[test]
fn evictions_restart_a_soak_and_fail_nothing_unless_they_never_end() {
    let mut model = start_rollout(&["a"], "2", &json!({"stages": [{"name": "all", "soak": "10m"}]}));
    model.settle();
    for _ in 0..9 {
        let starting = Cause { pod_is_starting: true, ..Cause::new(AgentReason::ProbeFailing, "not yet") };
        report(&mut model, Phase::Working, starting, 0);
        recover(&mut model);
        model.wait(599);
        assert_eq!((model.settle(), model.reason()), (vec![], "Soaking"));
    }
    report(&mut model, Phase::Working, Cause::new(AgentReason::RollingOut, "evicted again"), 0);
    assert_eq!(model.reason(), "RolledBack");
}

#[test]
fn a_refused_route_fails_only_a_revision_that_changed_it() {
    for (gateway, reason) in [("edge", "ClustersFailed"), ("other", "RolledBack")] {
        let route = |gateway: &str| json!({"enabled": true, "parentRefs": [{"name": gateway}]});
        let mut model = HubModel::running(&["a"], json!({"httpRoute": route("edge")}));
        model.apply(json!({"image": "shop:2", "httpRoute": route(gateway)}));
        model.never_ready.insert(cluster_name("a"));
        model.settle();
        let unanswered =
            Health { phase: Phase::Done, ready_replicas: 1, awaits_gateway: true, ..Health::default() };
        model.report_health(&cluster_name("a"), unanswered);
        model.settle();
        assert_eq!(model.status().stable_revision == Some(2), gateway == "edge");
        let mut never_answered = model.clone();
        never_answered.wait(15);
        never_answered.settle();
        assert_eq!((never_answered.reason(), never_answered.rows()), ("Ready", vec!["a Ready".into()]));

        report(&mut model, Phase::Done, Cause::new(AgentReason::RouteRefused, "no"), 1);
        model.settle_past_grace();
        assert_eq!(model.reason(), reason);
    }
}

#[test]
fn a_cluster_that_missed_twelve_releases_waits_for_its_window_and_its_turn() {
    let rollout = json!({"maxConcurrent": 1});
    let mut model = HubModel::running(&["a", "b", "c"], json!({}));
    for cluster in ["b", "c"] {
        let window = json!([{"start": "13:00", "duration": "1h"}]);
        set_member_spec(&mut model, cluster, json!({"updateWindows": window}));
        model.set_connection(cluster, UNREACHABLE);
    }
    for tag in 2..=13 {
        model.apply(spec_with_tag(&tag.to_string(), &rollout));
        model.settle();
    }
    ["b", "c"].into_iter().for_each(|cluster| model.set_connection(cluster, Connected));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.rows()[..2], ["b Pending WindowClosed", "c Pending WindowClosed"]);
    model.wait(3600);
    model.never_ready.insert(cluster_name("b"));
    assert_eq!((model.settle(), model.rows()[0].as_str()), (vec!["b Run".into()], "c Pending AwaitingTurn"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_revision_fails_exactly_when_a_fault_has_lasted_30_s_with_no_pod_becoming_ready(
        steps in prop::collection::vec((prop::bool::weighted(0.8), prop::bool::weighted(0.2), 1..25i64), 1..20),
        reason in prop::sample::select(&[AgentReason::ImagePullBackOff, AgentReason::QuotaExceeded, AgentReason::Refused][..]),
    ) {
        let (mut model, mut ready, mut stuck_for) = (updating(json!({})), 0, 0);
        for (is_faulty, gains_a_pod, seconds) in steps {
            ready += u32::from(gains_a_pod);
            report(&mut model, if is_faulty { Phase::Failed } else { Phase::Working }, Cause::new(reason, ""), ready);
            model.wait(seconds);
            model.settle();
            stuck_for = match (is_faulty, gains_a_pod) {
                (false, _) => 0,
                (true, true) => seconds,
                (true, false) => stuck_for + seconds,
            };
            prop_assert_eq!(model.reason() == "RolledBack", stuck_for >= 30);
            if stuck_for >= 30 {
                break;
            }
        }
    }
}

#[test]
fn turning_adopt_on_retries_a_revision_only_if_it_failed_on_a_conflict() {
    let cases = [
        (Cause::new(AgentReason::Conflict, "the Service is not the app's"), "2"),
        (Cause::new(AgentReason::CrashLoopBackOff, "409 Conflict: the row exists"), "1"),
    ];
    for (cause, tag) in cases {
        let mut model = HubModel::running(&["a"], json!({}));
        model.apply(json!({"image": "shop:2"}));
        model.never_ready.insert(cluster_name("a"));
        model.settle();
        report(&mut model, Phase::Failed, cause, 0);
        model.settle_past_grace();
        recover(&mut model);
        assert_eq!(model.tags(), "1");

        model.apply(json!({"image": "shop:2", "adopt": true}));
        model.settle();
        assert_eq!(model.tags(), tag);
    }
}
