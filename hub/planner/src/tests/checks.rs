//! Checks as gates of a rollout.

use flotilla_crds::{CheckRequest, CheckState, Gate, Request, RolloutPhase, SkippedGate};
use flotilla_proto::{Number, Sample};
use serde_json::{Value, json};

use super::hub_model::HubModel;

const FLEET: [&str; 3] = ["a", "b", "c"];
const QUERY: &str = r#"errors{cluster="$(cluster.name)"}"#;

fn spec(tag: &str, soak: &str) -> Value {
    let stages = [json!({"name": "canary", "clusters": ["b"], "soak": soak})];
    let checks = [json!({"name": "errors", "query": QUERY, "max": 0.01})];
    json!({"image": format!("shop:{tag}"), "rollout": {"stages": stages, "checks": checks}})
}

/// Returns a fleet that runs `shop:1`, and whose canary has just become Ready with `shop:2`.
fn releasing(soak: &str) -> HubModel {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.apply(spec("2", soak));
    model.settle();
    assert_eq!((model.tags(), model.rollout().waiting_for), ("1 2 1".into(), Some(Gate::Check)));
    model
}

fn after(model: &mut HubModel, seconds: i64) -> String {
    model.wait(seconds);
    model.settle();
    model.tags()
}

#[test]
fn each_stage_passes_on_good_readings_and_the_checks_end_with_the_rollout() {
    let mut model = releasing("0s");
    model.measure("b", 0.002);
    model.measure("a", 0.004);
    assert_eq!((model.tags(), model.rows()[0].as_str()), ("2 2 2".into(), "c Progressing AwaitingCheck"));
    model.measure("c", 0.003);
    assert_eq!(model.reason(), "Ready");
    assert_eq!(
        json!(model.rollout().checks),
        json!([{"name": "errors", "state": "Passed", "cluster": "a", "query": r#"errors{cluster="a"}"#, "reading": "0.004", "bound": "at most 0.01"}])
    );
    assert!(model.slots.values().all(|slot| slot.tasks.is_none()));
}

#[test]
fn the_third_bad_reading_rolls_the_canary_back_and_stays_in_the_status() {
    let mut model = releasing("0s");
    [0.5, 0.7].into_iter().for_each(|value| model.measure("b", value));
    assert_eq!((model.tags(), model.rollout().checks[0].state), ("1 2 1".into(), CheckState::OutOfBounds));
    model.measure("b", 0.6);
    model.restart_hub();
    assert_eq!((after(&mut model, 60), model.reason()), ("1 1 1".into(), "RolledBack"));
    let rollout = model.rollout();
    assert!(
        rollout.message.contains(
            "failed on b: the check errors failed: it read 0.7, and must be at most 0.01 (3 bad readings); rolled back"
        ),
        "{}",
        rollout.message
    );
    assert_eq!((rollout.checks[0].state, rollout.checks[0].reading.as_str()), (CheckState::Failed, "0.7"));

    let id = model.status().awaiting.skip.clone().unwrap();
    model.annotate(Request::Skip, &SkippedGate::Check("errors".into()).annotation_value(&id));
    assert_eq!(
        (after(&mut model, 1), model.rollout().checks[0].state),
        ("2 2 2".into(), CheckState::Skipped)
    );
}

#[test]
fn a_soak_bears_a_bad_reading_but_starts_again_after_a_missing_one() {
    for (interruption, tags) in [(0.5, "2 2 2"), (f64::NAN, "1 2 1")] {
        let mut model = releasing("10m");
        model.measure("b", 0.0);
        model.wait(300);
        model.measure("b", interruption);
        assert_eq!(after(&mut model, 301), "1 2 1");
        model.measure("b", 0.0);
        assert_eq!(model.tags(), tags);
        assert_eq!(after(&mut model, 600), "2 2 2");
    }
}

#[test]
fn an_error_never_passes_and_halts_at_the_deadline_without_a_rollback() {
    let mut model = releasing("0s");
    model.answer("b", Sample::Error("no answer".into()), 599);
    assert_eq!((after(&mut model, 7200), model.rollout().phase), ("1 2 1".into(), RolloutPhase::Progressing));
    model.answer("b", Sample::Error("no answer".into()), 600);
    assert_eq!((after(&mut model, 1), model.reason()), ("1 2 1".into(), "RolloutHalted"));
    assert!(model.rollout().message.contains("has no reading for the check errors on b: no answer; halted"));

    model.grant(Request::Retry);
    assert_eq!(
        (after(&mut model, 1), model.rollout().checks[0].state),
        ("1 2 1".into(), CheckState::Waiting)
    );
    model.measure("b", 0.0);
    assert_eq!(model.tags(), "2 2 2");
}

#[test]
fn a_steady_reading_causes_no_write() {
    let good = Sample::Value(Number::new(0.001).unwrap());
    for sample in [good, Sample::NoData, Sample::Error("no answer".into())] {
        let mut model = releasing("1h");
        model.answer("b", sample.clone(), 0);
        model.settle();
        for seconds in (30..300).step_by(30) {
            model.wait(30);
            model.answer("b", sample.clone(), seconds);
            assert!(!model.reconcile(), "{sample:?}");
        }
    }
}

#[test]
fn a_cluster_that_waits_for_a_check_counts_against_max_concurrent() {
    let mut model = HubModel::running(&FLEET, json!({}));
    let mut one_by_one = spec("2", "0s");
    one_by_one["rollout"]["maxConcurrent"] = json!(1);
    model.apply(one_by_one);
    model.settle();
    model.measure("b", 0.0);
    assert_eq!(model.tags(), "2 2 1");
    model.set_connection("a", crate::ConnectionState::Reconnecting);
    assert_eq!(after(&mut model, 1), "2 2 1");
}

#[test]
fn a_cluster_with_no_prometheus_is_named_beforehand_proves_nothing_and_catches_up() {
    for (lacking, tags) in [("b", "1 1 1"), ("c", "1 2 1")] {
        let mut model = HubModel::running(&FLEET, json!({}));
        model.lose_capabilities(lacking, &["prometheus"]);
        model.apply(spec("2", "0s"));
        let warning =
            format!("rollouts skip {lacking}, which cannot be measured: its agent has no Prometheus");
        assert!(model.review().unwrap()[0].starts_with(&warning));
        assert!(model.preview().unable.contains_key(lacking));
        assert_eq!(after(&mut model, 1), tags);
        if lacking == "b" {
            assert!(model.rows().contains(&"b Pending NoPrometheus".into()));
            assert!(model.status().conditions[0].message.ends_with("set prometheus.url in its chart"));
            continue;
        }
        model.measure("b", 0.0);
        assert_eq!(model.tags(), "2 2 1");
        model.measure("a", 0.0);
        assert_eq!(model.tags(), "2 2 2");
    }
}

#[test]
fn going_back_to_a_revision_that_was_stable_is_not_measured() {
    let mut model = HubModel::running(&FLEET, json!({}));
    for next in [json!({"image": "shop:2"}), spec("1", "1h")] {
        model.apply(next);
        model.settle();
    }
    assert_eq!((model.tags(), model.reason()), ("1 1 1".into(), "Ready"));
}

#[test]
fn queries_run_on_request_without_disturbing_a_ready_app() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.lose_capabilities("c", &["prometheus"]);
    let request = |model: &mut HubModel, text: Option<String>| {
        model.app.as_mut().unwrap().metadata.annotations =
            text.map(|text| [(CheckRequest::ANNOTATION.into(), text)].into());
        model.reconcile();
        assert_eq!(model.reason(), "Ready");
        model.settle();
        model.status().check_run.clone()
    };
    let checks = &spec("1", "0s")["rollout"]["checks"];
    assert_eq!(
        request(&mut model, Some(json!({"id": "x", "checks": checks}).to_string())).unwrap().waiting,
        2
    );
    model.measure("a", 0.0);
    model.measure("b", 0.5);
    let run = model.status().check_run.clone().unwrap();
    let states: Vec<_> = run
        .readings
        .iter()
        .map(|row| format!("{} {} {}", row.cluster.as_ref().unwrap(), row.state, row.reading))
        .collect();
    assert_eq!(
        (run.waiting, states),
        (0, ["c Error ", "b OutOfBounds 0.5", "a Passed 0"].map(String::from).into())
    );

    for (text, error) in [("{", "is not valid"), (r#"{"id": "y"}"#, "there are no checks")] {
        assert!(request(&mut model, Some(text.into())).unwrap().error.contains(error));
    }
    assert_eq!(request(&mut model, None), None);
    assert!(model.slots.values().all(|slot| slot.tasks.is_none()));
}

#[test]
fn sixteen_checks_on_five_thousand_clusters_keep_the_status_small() {
    let names: Vec<_> = (0..5000).map(|index| format!("cluster-{index:04}")).collect();
    let mut model = HubModel::running(&Vec::from_iter(names.iter().map(String::as_str)), json!({}));
    let without_checks = json!(model.status()).to_string().len();
    let checks: Vec<_> =
        (0..16).map(|index| json!({"name": format!("check-{index}"), "query": "up", "max": 1})).collect();
    model.apply(json!({"image": "shop:2", "rollout": {"checks": checks}}));
    model.settle();
    for (index, cluster) in names.iter().enumerate() {
        model.answer(cluster, Sample::Error(format!("{index}{}", "x".repeat(500))), 0);
    }
    model.settle();
    assert_eq!(model.rollout().checks.len(), 16);
    // Each cluster is named once more, as not Ready, and each of the 100 rows has a message.
    assert!(json!(model.status()).to_string().len() < 2 * without_checks + 80 * 1024);
}
