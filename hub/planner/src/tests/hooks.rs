//! Hooks as gates of a rollout.

use flotilla_crds::{Gate, HookState, Request, RolloutPhase, SkippedGate};
use serde_json::{Value, json};

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name};
use crate::ConnectionState::{Connected, Reconnecting};

const FLEET: [&str; 3] = ["a", "b", "c"];

fn spec(tag: &str, hooks: Value) -> Value {
    json!({"image": format!("shop:{tag}"), "hooks": hooks, "rollout": {"stages": [{"name": "canary", "clusters": ["b"]}]}})
}

fn migrate() -> Value {
    json!({"before": [{"name": "migrate"}]})
}

/// Returns a fleet that runs `shop:1`, and has just been given `shop:2` with these hooks.
fn releasing(hooks: Value) -> HubModel {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.apply(spec("2", hooks));
    model.settle();
    model
}

/// Returns `HOOK STATE CLUSTERS` for each row.
fn hook_rows(model: &HubModel) -> Vec<String> {
    model.rollout().hooks.iter().map(|row| format!("{} {} {}", row.name, row.state, row.clusters)).collect()
}

fn skip(model: &mut HubModel, hook: &str) {
    let id = model.status().awaiting.skip.clone().unwrap();
    model.annotate(Request::Skip, &SkippedGate::Hook(hook.into()).annotation_value(&id));
    model.settle();
}

fn retry(model: &mut HubModel) {
    model.grant(Request::Retry);
    model.settle();
}

#[test]
fn a_migration_runs_once_on_the_canary_before_any_pod_and_never_for_a_move_or_a_return() {
    let mut model = releasing(migrate());
    assert_eq!((model.tags(), model.reason()), ("1 1 1".into(), "AwaitingHook"));
    assert_eq!(hook_rows(&model), ["migrate Running 1"]);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);

    model.end_hook("b", 0);
    assert_eq!((model.tags(), model.reason()), ("2 2 2".into(), "Ready"));
    assert_eq!(hook_rows(&model), ["migrate Passed 1"]);

    let mut moved = spec("2", migrate());
    (moved["placement"], moved["replicas"]) = (json!({"clusters": ["a", "c"]}), json!(3));
    for next in [moved, spec("2", migrate()), json!({"image": "shop:3"}), spec("2", migrate())] {
        model.apply(next);
        model.settle();
        assert_eq!(model.reason(), "Ready");
    }
    assert_eq!(model.jobs(), ["b shop-migrate-r2-1"]);
}

#[test]
fn a_hook_gets_the_new_config_and_on_a_first_install_the_other_objects_too() {
    let database = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}});
    let with_database = |tag| json!({"image": format!("shop:{tag}"), "hooks": migrate(), "config": {"TAG": tag}, "objects": [database]});
    let prepared = |model: &HubModel| {
        Vec::from_iter(model.tasks["a"].tasks.prepare.iter().map(|object| object["kind"].to_string()))
    };

    let mut model = HubModel::running(&["a"], with_database("1"));
    assert_eq!(prepared(&model), [r#""ConfigMap""#, r#""StatefulSet""#]);
    assert_eq!((model.rows(), model.images.len()), (vec!["a Pending AwaitingHook".into()], 0));
    model.end_hook("a", 0);
    assert_eq!(model.reason(), "Ready");

    model.apply(with_database("2"));
    model.settle();
    assert_eq!(prepared(&model), [r#""ConfigMap""#]);
    assert_eq!(
        model.tasks["a"].tasks.before[0].job["spec"]["template"]["spec"]["containers"][0]["image"],
        "shop:2"
    );
}

#[test]
fn a_failed_migration_stops_the_revision_and_a_retry_runs_only_what_has_not_passed() {
    let mut model = releasing(json!({"before": [{"name": "backup"}, {"name": "migrate"}]}));
    model.end_hook("b", 0);
    model.end_hook("b", 3);
    assert_eq!((model.tags(), model.reason()), ("1 1 1".into(), "RolledBack"));
    assert!(
        model.rollout().message.contains("it exited with code 3: no table; rolled back"),
        "{}",
        model.rollout().message
    );
    assert_eq!(hook_rows(&model), ["backup Passed 1", "migrate Failed 1"]);
    assert_eq!(model.rollout().hooks[1].exit_code, Some(3));

    retry(&mut model);
    model.end_hook("b", 0);
    assert_eq!(model.jobs(), ["b shop-backup-r2-1", "b shop-migrate-r2-1", "b shop-migrate-r2-2"]);
    assert_eq!(model.tags(), "2 2 2");
}

#[test]
fn a_skipped_hook_is_passed_for_that_revision_only() {
    let mut model = releasing(migrate());
    model.end_hook("b", 1);
    skip(&mut model, "no-such-hook");
    assert_eq!(model.reason(), "RolledBack");
    skip(&mut model, "migrate");
    assert_eq!((model.tags(), hook_rows(&model)), ("2 2 2".into(), vec!["migrate Skipped 0".into()]));
    assert!(model.events.contains(&"GateSkipped".into()));

    model.apply(spec("3", migrate()));
    model.settle();
    assert_eq!((model.tags(), model.reason()), ("2 2 2".into(), "AwaitingHook"));
}

#[test]
fn a_silent_runner_stalls_the_app_until_it_is_back_or_the_user_retries() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.apply(json!({"image": "shop:2", "hooks": migrate()}));
    model.settle();
    model.set_connection("a", UNREACHABLE);
    model.wait(3600);
    model.settle();
    assert_eq!((model.reason(), model.rollout().hooks[0].state), ("HookOutcomeUnknown", HookState::Unknown));
    assert_eq!((model.jobs(), model.tags()), (vec!["a shop-migrate-r2-1".into()], "1 1 1".into()));

    let mut returning = model.clone();
    returning.set_connection("a", Connected);
    returning.end_hook("a", 0);
    assert_eq!((returning.jobs().len(), returning.tags()), (1, "2 2 2".into()));

    retry(&mut model);
    assert_eq!(model.jobs(), ["a shop-migrate-r2-1", "b shop-migrate-r2-2"]);
}

#[test]
fn a_hook_still_shows_as_running_while_its_cluster_reconnects() {
    let mut model = releasing(migrate());
    let rows = model.rollout().hooks.clone();
    assert_eq!(rows[0].state, HookState::Running);
    model.set_connection("b", Reconnecting);
    model.settle();
    assert_eq!(model.rollout().hooks, rows);
}

#[test]
fn a_claimed_hook_is_sent_to_a_runner_that_reconnects_without_another_commit() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.apply(spec("2", migrate()));
    model.crash_after_writes(usize::MAX);
    model.set_connection("b", Reconnecting);
    model.settle();
    model.set_connection("b", Connected);
    let plan = model.plan();
    assert!(plan.required_writes.is_empty());
    assert!(plan.instructions.iter().any(|(_, instruction)| instruction.tasks.is_some()));
}

#[test]
fn an_edit_in_mid_run_waits_for_the_running_hook_even_on_another_cluster() {
    let mut model = releasing(migrate());
    model.apply(json!({"image": "shop:3", "hooks": migrate()}));
    model.settle();
    assert_eq!(model.jobs(), ["b shop-migrate-r2-1"]);
    assert!(
        model.rollout().message.contains("the hook migrate of revision 2 on b"),
        "{}",
        model.rollout().message
    );

    model.end_hook("b", 1);
    assert_eq!(model.jobs(), ["a shop-migrate-r3-1", "b shop-migrate-r2-1"]);
    model.end_hook("a", 0);
    assert_eq!(model.tags(), "3 3 3");
}

#[test]
fn a_superseded_hook_that_has_not_started_never_does() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.tasks.get_mut("b").unwrap().is_blocked = true;
    for next in [spec("2", migrate()), json!({"image": "shop:3", "hooks": migrate()})] {
        model.apply(next);
        model.settle();
    }
    model.tasks.get_mut("b").unwrap().is_blocked = false;
    model.end_hook("a", 0);
    assert_eq!((model.jobs(), model.tags()), (vec!["a shop-migrate-r3-1".into()], "3 3 3".into()));
}

#[test]
fn per_label_runs_once_for_each_value() {
    let mut model = HubModel::running(&FLEET, json!({}));
    for (cluster, region) in [("a", "eu"), ("b", "eu"), ("c", "us")] {
        model.member(cluster).labels.insert("region".into(), region.into());
    }
    model.apply(spec("2", json!({"before": [{"name": "migrate", "perLabel": "region"}]})));
    model.settle();
    model.end_hook("b", 0);
    assert_eq!(model.tags(), "2 2 1");
    model.end_hook("c", 0);
    assert_eq!((model.jobs().len(), model.tags()), (2, "2 2 2".into()));
}

#[test]
fn a_hook_for_each_cluster_keeps_to_max_concurrent_and_runs_where_the_app_arrives_or_catches_up() {
    let on = |tag, clusters: &[&str]| {
        json!({
            "image": format!("shop:{tag}"),
            "hooks": {"before": [{"name": "migrate", "per": "Cluster"}]},
            "placement": {"clusters": clusters},
            "rollout": {"maxConcurrent": 1},
        })
    };
    let mut model = HubModel::running(&FLEET, on("1", &["a", "b"]));
    assert_eq!(model.jobs(), ["a shop-migrate-r1-1"]);
    model.end_hook("a", 0);
    model.end_hook("b", 0);
    assert_eq!(hook_rows(&model), ["migrate Passed 2"]);

    // Cluster b misses two revisions, and c joins.
    model.set_connection("b", UNREACHABLE);
    model.apply(on("2", &["a", "b"]));
    model.settle();
    model.end_hook("a", 0);
    assert_eq!(model.rollout().phase, RolloutPhase::Complete);
    model.wait(60);
    model.set_connection("b", Connected);
    model.apply(on("2", &FLEET));
    model.settle();
    assert_eq!(model.rows(), ["b Pending AwaitingHook", "c Pending AwaitingHook", "a Ready"]);
    model.end_hook("b", 0);
    model.end_hook("c", 1);
    assert_eq!((model.rows()[0].as_str(), model.images.len()), ("c Failed HookFailed", 2));

    retry(&mut model);
    model.end_hook("c", 0);
    assert_eq!((model.tags(), model.reason(), model.jobs().len()), ("2 2 2".into(), "Ready", 6));
}

#[test]
fn a_failed_smoke_test_fails_its_cluster_and_counts_toward_max_failures() {
    let smoke = json!({"after": [{"name": "smoke"}]});
    let mut model = releasing(smoke.clone());
    assert_eq!((model.tags(), model.rollout().waiting_for), ("1 2 1".into(), Some(Gate::Hook)));
    assert_eq!(model.rows()[1..], ["c Pending AwaitingStage", "b Progressing AwaitingHook"]);
    model.end_hook("b", 7);
    assert_eq!((model.tags(), hook_rows(&model)), ("1 1 1".into(), vec!["smoke Failed 1".into()]));

    model.apply(json!({"image": "shop:3", "hooks": smoke, "rollout": {"maxFailures": 1}}));
    model.settle();
    [("a", 0), ("b", 7), ("c", 0)].into_iter().for_each(|(cluster, code)| model.end_hook(cluster, code));
    assert_eq!(
        (model.rollout().phase, model.rows()[0].as_str()),
        (RolloutPhase::Complete, "b Failed HookFailed")
    );
    retry(&mut model);
    model.end_hook("b", 0);
    assert_eq!((model.reason(), model.jobs().len()), ("Ready", 5));
}

#[test]
fn an_after_hook_for_the_fleet_runs_once_every_stage_has_passed() {
    let mut model = releasing(json!({"after": [{"name": "purge", "per": "Fleet"}]}));
    assert_eq!((model.tags(), model.jobs()), ("2 2 2".into(), vec!["a shop-purge-r2-1".into()]));
    let mut failing = model.clone();
    model.end_hook("a", 0);
    assert_eq!(model.reason(), "Ready");
    failing.end_hook("a", 1);
    assert_eq!(failing.tags(), "1 1 1");
}

#[test]
fn an_old_agent_is_sent_no_task_and_its_cluster_proves_nothing() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.lose_capabilities("a", &["hooks", "checks"]);
    model.apply(json!({"image": "shop:2", "hooks": migrate()}));
    model.settle();
    assert_eq!((model.tags(), model.jobs()), ("1 1 1".into(), vec!["b shop-migrate-r2-1".into()]));
    model.end_hook("b", 0);
    assert_eq!((model.tags(), model.rows()[0].as_str()), ("1 2 2".into(), "a Pending AgentTooOld"));
    assert_eq!(model.slots[&cluster_name("a")].tasks, None);
}

#[test]
fn a_cluster_that_cannot_be_rendered_is_not_given_the_revision_ahead_of_the_migration() {
    let mut model = HubModel::running(&FLEET, json!({}));
    for cluster in ["b", "c"] {
        model.member(cluster).labels.insert("zone".into(), "z".into());
    }
    model.apply(json!({"image": "shop:2", "hooks": migrate(), "args": ["$(cluster.labels.zone)"], "rollout": {"maxFailures": 1}}));
    model.settle();
    model.member("a").labels.insert("zone".into(), "z".into());
    model.settle();
    assert_eq!((model.tags(), model.jobs().len()), ("1 1 1".into(), 1));
}

#[test]
fn a_job_has_its_deadlines_and_takes_patches_the_registry_and_variables() {
    let mut model = HubModel::new(&["a"]);
    model.apply(json!({
        "hooks": {"after": [{"name": "smoke", "args": ["$(cluster.name)"], "timeout": "1m", "retries": 1}]},
        "patches": [{"kind": "Job", "name": "shop-smoke", "patch": {"spec": {"ttlSecondsAfterFinished": 5}}}],
        "overrides": [{"clusters": ["a"], "registry": "mirror.example"}],
    }));
    let labels = json!({
        "app.kubernetes.io/managed-by": "flotilla",
        "app.kubernetes.io/name": "shop-smoke",
        "flotilla.dev/hook": "after",
        "flotilla.dev/process": "smoke",
        "flotilla.dev/process-of": "shop",
    });
    let container = json!({"name": "app", "image": "mirror.example/library/shop:1", "args": ["a"]});
    assert_eq!(
        model.preview().hook_jobs["a"][0]["spec"],
        json!({
            "activeDeadlineSeconds": 840,
            "backoffLimit": 1,
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": 5,
            "template": {
                "metadata": {"labels": labels},
                "spec": {"activeDeadlineSeconds": 60, "restartPolicy": "Never", "containers": [container]},
            },
        })
    );
}

#[test]
fn spelling_out_a_default_makes_no_revision_and_a_clash_of_names_is_refused() {
    let mut model = releasing(migrate());
    model.apply(spec(
        "2",
        json!({"before": [{"name": "migrate", "per": "Fleet", "timeout": "10m", "retries": 0}], "after": []}),
    ));
    assert_eq!(model.preview().revision, 2);
    model.apply(json!({"hooks": migrate(), "workers": [{"name": "migrate"}]}));
    assert!(model.review().unwrap_err().starts_with("spec.hooks.before[migrate]: another hook, a worker"));
}

#[test]
fn a_restored_hub_finds_the_migration_that_is_running_and_starts_no_other() {
    let mut model = HubModel::running(&FLEET, json!({}));
    let backup = (model.app.clone(), model.revisions.clone());
    model.apply(spec("2", migrate()));
    model.settle();

    (model.app, model.revisions) = backup;
    model.restart_hub();
    model.set_connection("b", Reconnecting);
    model.member("b").history.has_connected = false;
    model.apply(json!({"image": "shop:2", "hooks": migrate()}));
    model.settle();
    model.set_connection("b", Connected);
    model.settle();
    model.end_hook("b", 0);
    assert_eq!((model.jobs(), model.tags()), (vec!["b shop-migrate-r2-1".into()], "2 2 2".into()));
}

#[test]
fn a_passed_migration_is_remembered_while_other_revisions_come_and_go() {
    let mut model = releasing(json!({"before": [{"name": "migrate"}], "after": [{"name": "smoke"}]}));
    model.end_hook("b", 0);
    model.end_hook("b", 1);
    model.apply(json!({}));
    model.settle();
    model.apply(
        json!({"image": "shop:2", "hooks": {"before": [{"name": "migrate"}], "after": [{"name": "smoke"}]}}),
    );
    model.settle();
    retry(&mut model);
    assert_eq!(model.tags(), "2 2 2");
    assert_eq!(model.jobs().iter().filter(|job| job.contains("migrate")).count(), 1);
}

#[test]
fn a_runner_leaves_the_app_only_once_its_hook_has_ended() {
    let mut model = HubModel::running(&FLEET, json!({}));
    model.apply(json!({"image": "shop:2", "hooks": migrate()}));
    model.settle();
    model.apply(json!({"image": "shop:2", "hooks": migrate(), "placement": {"clusters": ["b", "c"]}}));
    model.settle();
    assert_eq!(model.tags(), "1 1 1");
    model.end_hook("a", 0);
    assert_eq!((model.tags(), model.jobs().len(), model.reason()), ("2 2".into(), 1, "Ready"));
}

#[test]
fn a_running_hook_keeps_its_turn_and_its_failure_is_seen_through_a_pause_or_an_invalid_spec() {
    let one_by_one = |extra: Value| {
        let mut spec = json!({"image": "shop:2", "hooks": {"before": [{"name": "migrate", "per": "Cluster"}]}, "rollout": {"maxConcurrent": 1}});
        spec.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap());
        spec
    };
    let mut model = HubModel::running(&FLEET, json!({}));
    let hold = json!({"holds": [{"cluster": "a", "until": "2028-01-01T00:00:00Z"}]});
    for extra in [hold, json!({})] {
        model.apply(one_by_one(extra));
        model.settle();
    }
    assert_eq!(model.jobs(), ["b shop-migrate-r2-1"]);
    model.apply(one_by_one(json!({"workers": [{"name": "migrate"}]})));
    assert_eq!((model.settle(), model.reason()), (vec![], "InvalidSpec"));
    model.apply(one_by_one(json!({"rollout": {"paused": true}})));
    model.settle();
    model.end_hook("b", 1);
    assert_eq!(model.reason(), "RolledBack");
}

#[test]
fn a_cluster_that_moves_to_another_group_does_not_stand_in_for_its_migration() {
    let mut model = HubModel::running(&FLEET, json!({}));
    for (cluster, region) in [("a", "us"), ("b", "eu"), ("c", "us")] {
        model.member(cluster).labels.insert("region".into(), region.into());
    }
    let mut soaking = spec("2", json!({"before": [{"name": "migrate", "perLabel": "region"}]}));
    soaking["rollout"]["stages"][0]["soak"] = json!("1m");
    model.apply(soaking);
    model.settle();
    model.end_hook("b", 0);
    model.member("b").labels.insert("region".into(), "us".into());
    model.wait(61);
    model.settle();
    assert_eq!((model.tags(), model.jobs().len()), ("1 2 1".into(), 2));
}
