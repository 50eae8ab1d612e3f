//! Which cluster runs a cron job with `per: Fleet` or `perLabel`, and how that moves.

use std::collections::BTreeSet;

use flotilla_crds::{CronJobState, Gate, Request, RolloutPhase, Scheduling};
use flotilla_proto::{Action, AppId};
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name, cron_jobs_in},
    restore::restore,
};
use crate::ConnectionState::{Connected, Reconnecting};

const CLUSTERS: [&str; 3] = ["a", "b", "c"];

/// Returns a spec with the job `digest`, whose `per` is `Cluster` or `Fleet`, or which runs per value of that label.
pub fn with_job(scope: &str, mut fields: Value) -> Value {
    let field = if ["Cluster", "Fleet"].contains(&scope) { "per" } else { "perLabel" };
    fields["cronJobs"] = json!([{"name": "digest", "schedule": "@daily", field: scope}]);
    fields
}

/// Returns the clusters that really have a CronJob.
pub fn holders(model: &HubModel) -> Vec<String> {
    model
        .cron_jobs
        .iter()
        .filter(|(_, jobs)| !jobs.is_empty())
        .map(|(cluster, _)| cluster.to_string())
        .collect()
}

#[track_caller]
fn runner(model: &HubModel) -> String {
    let [runner] = holders(model).try_into().unwrap();
    runner
}

fn running(fields: Value) -> (HubModel, String) {
    let model = HubModel::running(&CLUSTERS, with_job("Fleet", fields));
    let runner = runner(&model);
    (model, runner)
}

fn other_than(cluster: &str) -> &'static str {
    CLUSTERS.into_iter().find(|other| *other != cluster).unwrap()
}

#[track_caller]
fn assert_row(model: &HubModel, state: CronJobState, words: &str) {
    let row = &model.status().cron_jobs[0];
    assert!(row.state == state && row.message.contains(words), "{row:?}");
}

#[test]
fn one_cluster_gets_the_job_in_its_first_instruction_and_keeps_it() {
    let mut model = HubModel::new(&CLUSTERS);
    let patches = json!([{"kind": "CronJob", "patch": {"spec": {"suspend": false}}}]);
    model.apply(with_job("Fleet", json!({"patches": patches})));
    assert_eq!(model.settle(), ["a Run", "b Run", "c Run"]);
    let first = runner(&model);
    let expected = json!([{"name": "digest", "cluster": first, "state": "Scheduled"}]);
    assert_eq!(json!(model.status().cron_jobs), expected);
    assert!(model.events.contains(&"CronJobAssigned".into()));

    let status = model.status().clone();
    CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Reconnecting));
    model.restart_hub();
    assert_eq!((model.settle(), model.status()), (vec![], &status));
    CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
    model.apply(with_job("Fleet", json!({"image": "shop:2"})));
    model.settle();
    assert_eq!((runner(&model), model.reason()), (first, "Ready"));
}

#[test]
fn an_app_without_singleton_jobs_stores_nothing_about_them() {
    let (mut model, _) = running(json!({}));
    model.apply(with_job("Cluster", json!({})));
    model.settle();
    assert_eq!(holders(&model), CLUSTERS);
    assert!(!json!(model.status()).to_string().contains("cronJobs"));
}

#[test]
fn different_apps_get_different_runners() {
    let runner_of = |number| {
        let mut model = HubModel::new(&CLUSTERS);
        model.id = AppId::new("team", &format!("shop-{number}"));
        model.apply(with_job("Fleet", json!({})));
        model.settle();
        runner(&model)
    };
    assert_eq!((0..12).map(runner_of).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn each_value_of_a_label_has_one_runner_and_a_cluster_without_it_has_none() {
    let mut model = HubModel::new(&["eu-1", "eu-2", "none", "us-1"]);
    for cluster in ["eu-1", "eu-2", "us-1"] {
        model.member(cluster).labels.insert("region".into(), cluster[..2].into());
    }
    model.apply(with_job("region", json!({})));
    assert!(model.review().unwrap()[0].contains("does not run for none, for lack of the label region"));
    model.settle();
    assert!(matches!(&holders(&model)[..], [eu, us] if eu.starts_with("eu") && us == "us-1"));
    assert_row(&model, CronJobState::Unassigned, "for lack of the label region");

    model.member("us-1").labels.insert("region".into(), "eu".into());
    model.settle();
    runner(&model);
}

#[test]
fn overrides_take_a_cluster_out_of_the_group() {
    let overrides = json!([
        {"clusters": ["a"], "unset": {"cronJobs": ["digest"]}},
        {"clusters": ["b"], "cronJobs": [{"name": "digest", "per": "Cluster"}]},
    ]);
    assert_eq!(
        holders(&HubModel::running(&CLUSTERS, with_job("Fleet", json!({"overrides": overrides})))),
        ["b", "c"]
    );
}

#[test]
fn a_drain_moves_the_job_only_once_it_has_stopped_although_the_app_stays() {
    let (mut model, old) = running(json!({}));
    model.slow_to_delete.insert(cluster_name(&old));
    model.member(&old).spec.scheduling = Scheduling::Draining;
    let forecast = model.preview();
    assert_eq!(model.settle(), [format!("{old} Run")]);
    assert_row(&model, CronJobState::Waiting, &format!("once it has stopped on {old}"));

    model.set_connection(&old, UNREACHABLE);
    model.restart_hub();
    assert_eq!(model.settle(), NOTHING);
    assert_row(&model, CronJobState::Waiting, "is unreachable");

    model.set_connection(&old, Connected);
    model.finish_deleting(&cluster_name(&old));
    model.settle();
    let new = cluster_name(&runner(&model));
    assert_ne!(new.as_str(), old);
    assert_eq!((model.rollout().phase, model.reason()), (RolloutPhase::Complete, "Ready"));

    assert_eq!(forecast.cron_jobs, model.status().cron_jobs);
    for (cluster, preview) in forecast.clusters {
        let children = preview.children.unwrap().decode().unwrap();
        assert_eq!(children.iter().any(|child| child["kind"] == "CronJob"), cluster == new);
    }
}

#[test]
fn a_job_stays_on_a_draining_cluster_if_no_other_can_take_it() {
    let mut model = HubModel::running(&["a"], with_job("Fleet", json!({})));
    model.member("a").spec.scheduling = Scheduling::Draining;
    assert_eq!(model.settle(), NOTHING);
    assert_row(&model, CronJobState::Scheduled, "no other cluster can take it");
}

#[test]
fn a_new_choice_avoids_held_unreachable_and_unable_clusters() {
    let mut model = HubModel::running(&["a", "b", "c", "d"], json!({}));
    model.set_connection("a", UNREACHABLE);
    model.member("b").capabilities = Default::default();
    model.apply(with_job("Fleet", json!({"holds": [{"cluster": "c", "until": "2028-01-01T00:00:00Z"}]})));
    model.settle();
    assert_eq!(runner(&model), "d");
}

#[test]
fn an_unreachable_runner_keeps_the_job_without_failover() {
    let (mut model, old) = running(json!({}));
    model.set_connection(&old, UNREACHABLE);
    model.wait(86_400);
    assert_eq!(model.settle(), NOTHING);
    assert_row(&model, CronJobState::Unreachable, "no placement.failover");

    model.fleet.remove(old.as_str());
    model.settle();
    assert_eq!(holders(&model).len(), 2);
}

#[test]
fn after_failover_the_first_instruction_to_the_old_runner_stops_the_job() {
    // The app has a cluster to go to, has one that never gets Ready, or has none.
    for (count, is_spare_ready) in [(2, true), (2, false), (3, true)] {
        let (mut model, old) =
            running(json!({"placement": {"all": true, "count": count, "failover": {"after": "1m"}}}));
        let spare = CLUSTERS.into_iter().find(|cluster| !model.slots.contains_key(*cluster));
        model.never_ready.extend(spare.filter(|_| !is_spare_ready).map(cluster_name));
        model.set_connection(&old, UNREACHABLE);
        model.wait(59);
        assert_eq!(model.settle(), NOTHING);
        model.wait(1);
        model.settle();
        assert_eq!(holders(&model).len(), 2);

        model.restart_hub();
        model.set_connection(&old, Connected);
        model.reconcile();
        let (_, first) = model.in_flight.iter().find(|(cluster, _)| cluster.as_str() == old).unwrap();
        assert!(first.action != Action::Restamp && cron_jobs_in(first).is_empty());
        model.settle();
        assert_ne!(runner(&model), old);
    }
}

#[test]
fn a_returning_runner_that_cannot_be_stopped_gets_the_job_back() {
    let placement = json!({"all": true, "count": 3, "failover": {"after": "1m"}});
    let (mut model, old) = running(json!({"placement": placement}));
    model.set_connection(&old, UNREACHABLE);
    model.wait(60);
    model.settle();
    let holds = json!([{"cluster": old, "until": "2028-01-01T00:00:00Z"}]);
    model.apply(with_job("Fleet", json!({"placement": placement, "holds": holds})));
    model.set_connection(&old, Connected);
    model.settle();
    assert_eq!(runner(&model), old);
}

#[test]
fn a_restored_hub_finds_the_runner_and_restarts_nothing() {
    for has_decision in [true, false] {
        let (mut model, old) = running(json!({}));
        let mut snapshot = model.clone();
        model.member(&old).spec.scheduling = Scheduling::Draining;
        model.settle();
        model.member(&old).spec.scheduling = Scheduling::Open;
        let new = runner(&model);

        if !has_decision {
            snapshot.app.as_mut().unwrap().status = Ok(Default::default());
        }
        model.set_connection(&new, Reconnecting);
        restore(&mut model, &snapshot);
        let mut delivered = model.settle();
        model.set_connection(&new, Connected);
        delivered.extend(model.settle());
        assert!(delivered.iter().all(|action| action.ends_with("Restamp")), "{delivered:?}");
        assert_eq!((runner(&model), model.reason()), (new, "Ready"));
    }
}

#[test]
fn a_staged_change_to_per_fleet_and_its_abort_never_add_a_cluster() {
    let staged = |scope| {
        let stages = json!([{"name": "canary", "clusters": ["a"]}, {"name": "rest", "approval": true}]);
        with_job(scope, json!({"rollout": {"stages": stages}}))
    };
    let mut model = HubModel::running(&CLUSTERS, with_job("Cluster", json!({})));
    model.apply(staged("Fleet"));
    model.settle();
    assert_eq!(holders(&model), ["b", "c"]);
    assert_row(&model, CronJobState::Waiting, "it runs on b, c");

    let mut aborted = model.clone();
    model.grant(Request::Promote);
    assert_eq!(model.settle().iter().filter(|action| action.ends_with("Run")).count(), 1);
    assert_ne!(runner(&model), "a");
    aborted.grant(Request::Abort);
    aborted.settle();
    assert_eq!(holders(&aborted), CLUSTERS);
}

#[test]
fn a_job_keeps_its_runner_when_its_object_is_renamed_and_through_a_rollback() {
    let (mut model, first) = running(json!({}));
    let mut spec = with_job("Fleet", json!({"image": "shop:bad"}));
    spec["cronJobs"][0]["fullName"] = json!("mail");
    model.apply(spec);
    model.settle();
    assert_eq!(model.cron_jobs[first.as_str()], ["mail".into()].into());
    model.settle_past_grace();
    assert_eq!((runner(&model), model.reason()), (first, "RolledBack"));
}

#[test]
fn an_app_that_is_created_again_elsewhere_waits_for_the_old_job_to_go() {
    let (mut model, old) = running(json!({}));
    model.slow_to_delete.insert(cluster_name(&old));
    model.delete();
    model.settle();
    model.wait(11);
    model.settle();
    model.apply(with_job("Fleet", json!({"placement": {"clusters": [other_than(&old)]}})));
    model.settle();
    assert_eq!(runner(&model), old);
    model.finish_deleting(&cluster_name(&old));
    model.settle();
    assert_eq!(runner(&model), other_than(&old));
}

#[test]
fn moving_a_job_restarts_no_soak() {
    let (mut model, old) = running(json!({}));
    model.apply(with_job(
        "Fleet",
        json!({"image": "shop:2", "rollout": {"stages": [{"name": "all", "soak": "10m"}]}}),
    ));
    model.settle();
    let soaking = model.rollout().clone();
    assert_eq!(soaking.waiting_for, Some(Gate::Soak));

    model.wait(300);
    model.slow_to_delete.insert(cluster_name(&old));
    model.member(&old).spec.scheduling = Scheduling::Draining;
    model.settle();
    model.finish_deleting(&cluster_name(&old));
    model.settle();
    assert_ne!(runner(&model), old);
    assert_eq!(*model.rollout(), soaking);
}
