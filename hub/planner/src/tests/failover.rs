//! Failover from an unreachable cluster, and failback.

use flotilla_crds::Request;
use flotilla_proto::Intent;
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name},
    selection::placement_with,
};
use crate::ConnectionState::Connected;

fn on_one_of(clusters: &[&str], failover: Value) -> (HubModel, String) {
    let model = HubModel::running(clusters, placement_with(json!({"count": 1, "failover": failover})));
    let home = model.clusters_where(Intent::is_run)[0].to_owned();
    (model, home)
}

fn disconnect_for(model: &mut HubModel, cluster: &str, seconds: i64) -> Vec<String> {
    model.set_connection(cluster, UNREACHABLE);
    model.wait(seconds);
    model.settle()
}

#[test]
fn nothing_moves_with_failover_off_or_with_no_cluster_to_spare() {
    for placement in [
        json!({"count": 2}),
        json!({"count": 3, "failover": {"after": "5m"}}),
        json!({"split": {"totalReplicas": 6}}),
    ] {
        let mut model = HubModel::running(&["a", "b", "c"], placement_with(placement));
        let offline = model.clusters_where(Intent::is_run)[0].to_owned();
        assert_eq!(disconnect_for(&mut model, &offline, 86_400), NOTHING);
        model.set_connection(&offline, Connected);
        assert_eq!((model.settle(), model.reason(), model.placed_reason()), (vec![], "Ready", ""));
    }
}

#[test]
fn an_app_fails_over_on_its_turn_and_goes_back_only_on_request() {
    let (mut model, home) = on_one_of(&["a", "b", "c"], json!({"after": "5m"}));
    assert_eq!(disconnect_for(&mut model, &home, 299), NOTHING);
    model.wait(1);
    model.has_failover_turn = false;
    assert!(model.settle().is_empty() && model.plan().wants_failover_turn);
    model.has_failover_turn = true;
    assert_eq!((model.settle().len(), model.reason(), model.placed_reason()), (1, "Ready", "FailedOver"));

    model.set_connection(&home, Connected);
    model.wait(86_400);
    assert_eq!(model.settle(), [format!("{home} Remove")]);
    model.annotate(Request::Rebalance, "1");
    model.settle();
    assert_eq!((model.clusters_where(Intent::is_run), model.placed_reason()), (vec![home.as_str()], ""));
}

#[test]
fn automatic_failback_waits_until_the_cluster_has_been_stable() {
    let (mut model, home) = on_one_of(&["a", "b", "c"], json!({"after": "5m", "failback": "Automatic"}));
    let mut sent = Vec::new();
    for _ in 0..10 {
        sent.extend(disconnect_for(&mut model, &home, 400));
        model.set_connection(&home, Connected);
        model.wait(400);
        sent.extend(model.settle());
    }
    assert_eq!(sent.len(), 2, "{sent:?}");
    model.wait(32 * 300);
    model.set_connection(&home, Connected);
    model.settle();
    assert_eq!(model.clusters_where(Intent::is_run), [home.as_str()]);
}

#[test]
fn a_split_gives_an_unreachable_clusters_share_to_the_others() {
    for count in [None, Some(3)] {
        let placement = json!({"count": count, "split": {"totalReplicas": 6}, "failover": {"after": "1m"}});
        let mut model = HubModel::running(&["a", "b", "c"], placement_with(placement));
        assert_eq!(disconnect_for(&mut model, "c", 60), ["a Run", "b Run"]);
        model.set_connection("c", Connected);
        assert_eq!((model.settle(), model.shares().as_str()), (vec!["c Remove".into()], "a=3 b=3"));
    }
}

#[test]
fn nothing_fails_over_while_most_are_unreachable_and_the_timer_restarts_afterwards() {
    let (mut model, home) = on_one_of(&["a", "b", "c"], json!({"after": "5m"}));
    let other = if home == "a" { "b" } else { "a" };
    model.set_connection(other, UNREACHABLE);
    assert_eq!((disconnect_for(&mut model, &home, 3600), model.placed_reason()), (vec![], "FailoverPaused"));
    model.set_connection(other, Connected);
    model.wait(299);
    assert_eq!(model.settle(), NOTHING);
    model.wait(1);
    assert_eq!(model.settle().len(), 1);
}

#[test]
fn an_unhealthy_app_on_a_connected_cluster_stays_there() {
    let (mut model, home) = on_one_of(&["a", "b"], json!({"after": "1m"}));
    model.never_ready.insert(cluster_name(&home));
    model.report(&cluster_name(&home));
    model.settle();
    model.wait(86_400);
    assert_eq!(model.settle(), NOTHING);
}

#[test]
fn a_copy_that_returns_is_not_removed_while_its_replacement_is_unreachable() {
    let (mut model, home) = on_one_of(&["a", "b"], json!({"after": "1m"}));
    disconnect_for(&mut model, &home, 60);
    let substitute = if home == "a" { "b" } else { "a" };
    model.set_connection(substitute, UNREACHABLE);
    model.set_connection(&home, Connected);
    assert_eq!(model.settle(), NOTHING);
    model.set_connection(substitute, Connected);
    assert_eq!(model.settle(), [format!("{home} Remove")]);
}

#[test]
fn a_flapping_cluster_stops_causing_writes() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    let wrote = (0..20).map(|toggle| {
        model.set_connection("b", if toggle % 2 == 0 { UNREACHABLE } else { Connected });
        model.wait(40);
        model.reconcile()
    });
    assert_eq!(wrote.filter(|&wrote| wrote).count(), 6);
    assert_eq!(model.rows(), ["b Unreachable Flapping", "a Ready"]);
}

#[test]
fn max_unreachable_lets_an_app_be_ready_without_some_clusters_but_never_without_all() {
    let mut model = HubModel::running(&["a", "b"], placement_with(json!({"maxUnreachable": "100%"})));
    for (cluster, reason) in [("a", "Ready"), ("b", "ClustersUnreachable")] {
        disconnect_for(&mut model, cluster, 1);
        assert_eq!(model.reason(), reason);
    }
}
