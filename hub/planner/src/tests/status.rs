//! What an app's status says about each cluster.

use flotilla_crds::{State, Summary};
use flotilla_proto::{AgentReason, Cause, Health, Phase, Refusal, Report};
use serde_json::json;

use super::hub_model::{HubModel, UNREACHABLE, cluster_name};
use crate::{
    ConnectionState::{Reconnecting, Unreachable},
    UnreachableCause,
};

#[test]
fn health_of_the_old_stamp_does_not_count_for_the_new() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.apply(json!({"image": "shop:2"}));
    model.reconcile();
    model.report(&cluster_name("a"));
    model.reconcile();
    assert_eq!((model.reason(), model.rows()), ("Progressing", vec!["a Progressing Sending".into()]));
    assert_eq!((model.in_flight.len(), model.status().stable_revision), (1, Some(1)));
}

#[test]
fn a_reconnecting_cluster_shows_its_last_status_until_it_is_unreachable() {
    let mut model = HubModel::running(&["a", "b"], json!({"replicas": 3}));
    model.set_connection("b", Reconnecting);
    assert!(!model.reconcile());

    model.set_connection("b", Unreachable(UnreachableCause::ApiServer));
    model.settle();
    assert_eq!(model.rows(), ["b Unreachable ApiServerUnreachable", "a Ready"]);
    assert_eq!((model.status().replicas, model.status().ready_replicas), (6, 3));
}

#[test]
fn a_reconnecting_clusters_last_row_is_not_shown_for_a_new_revision() {
    let mut model = HubModel::running(&["a"], json!({}));
    model.set_connection("a", Reconnecting);
    model.apply(json!({"image": "shop:2"}));
    model.settle();
    assert_eq!(model.rows(), ["a Pending AwaitingAgent"]);
}

#[test]
fn a_refusal_is_shown_and_the_instruction_is_not_sent_again() {
    let mut model = HubModel::new(&["a"]);
    model.apply(json!({}));
    model.reconcile();
    let (cluster, sent) = model.in_flight.pop().unwrap();
    let refusal = Some(Refusal { stamp: sent.stamp, cause: Cause::new(AgentReason::Unsupported, "no") });
    let report = Report { app: model.id.clone(), slot: None, health: Health::default(), refusal };
    model.copies.get_mut(&cluster).unwrap().record_report(report, model.now);
    assert_eq!((model.settle(), model.rows()), (vec![], vec!["a Failed Unsupported".into()]));
}

#[test]
fn a_large_fleet_lists_a_hundred_rows_worst_first_and_names_every_cluster() {
    let names: Vec<_> = (0..300).map(|number| format!("c{number:03}")).collect();
    let mut model = HubModel::running(&names.iter().map(String::as_str).collect::<Vec<_>>(), json!({}));
    for (cluster, copy) in model.copies.iter_mut().skip(150) {
        let cause = Some(Cause::new(AgentReason::QuotaExceeded, format!("quota on {cluster}")));
        *copy.health_mut() = Health { phase: Phase::Failed, cause, ..Health::default() };
    }
    model.settle();

    let status = model.status();
    assert_eq!(
        status.summary,
        Some(Summary { clusters: 300, ready: 150, failed: 150, ..Summary::default() })
    );
    assert_eq!((status.clusters.len(), status.clusters[0].name.as_str()), (100, "c150"));
    assert_eq!((status.problems.len(), status.problems[0].message.as_str()), (1, "quota on c150"));
    let states: Vec<_> = status.all_rows().iter().map(|row| row.state).collect();
    assert_eq!(states, [[State::Failed; 150], [State::Ready; 150]].concat());
}

#[test]
fn last_transition_time_moves_only_when_the_conditions_status_changes() {
    let mut model = HubModel::new(&["a"]);
    model.never_ready.insert(cluster_name("a"));
    model.apply(json!({}));
    model.settle();
    let since = model.status().conditions[0].last_transition_time.clone();
    model.now += jiff::SignedDuration::from_secs(60);
    model.set_connection("a", UNREACHABLE);
    model.settle();
    assert_eq!(
        (model.reason(), &model.status().conditions[0].last_transition_time),
        ("ClustersUnreachable", &since)
    );
}
