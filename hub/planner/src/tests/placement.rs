//! Which clusters an app runs on as its placement and its members change, and which revisions are stored.

use flotilla_proto::{Intent, label};
use serde_json::json;

use super::hub_model::{HubModel, NOTHING, UNREACHABLE, cluster_name, new_stamp, on};
use crate::{
    ConnectionState::{Connected, Reconnecting, Unreachable},
    JoinState, RequiredWrite, UnreachableCause,
};

#[test]
fn the_finalizer_and_the_revision_are_stored_before_the_decision() {
    let mut model = HubModel::new(&["a"]);
    model.apply(json!({}));
    let plan = model.plan();
    assert!(matches!(
        plan.required_writes[..],
        [
            RequiredWrite::AddFinalizer,
            RequiredWrite::SaveRevision { number: 1, .. },
            RequiredWrite::CommitDecision { .. }
        ]
    ));
    assert_eq!(
        plan.instructions.iter().map(|(_, sent)| Some(sent.stamp)).collect::<Vec<_>>(),
        [new_stamp(&plan)]
    );
}

#[test]
fn with_no_placement_an_app_goes_to_joined_clusters_with_the_default_label() {
    let mut model = HubModel::running(&["a", "b", "invited"], json!({"placement": null}));
    assert_eq!(model.reason(), "NoClusters");
    model.member("invited").join_state = JoinState::Invited;
    for cluster in ["a", "invited"] {
        model.member(cluster).labels.insert(label::DEFAULT.into(), "true".into());
    }
    assert_eq!(model.settle(), ["a Run"]);
    assert_eq!(model.reason(), "Ready");
}

#[test]
fn a_named_cluster_that_has_not_joined_keeps_the_app_from_being_ready() {
    let model = HubModel::running(&["a"], on(&["a", "typo"]));
    assert_eq!(model.reason(), "ClustersPending");
    assert_eq!(model.rows(), ["typo Pending UnknownCluster", "a Ready"]);
}

#[test]
fn adding_a_cluster_sends_nothing_to_the_others() {
    let mut model = HubModel::running(&["a", "b"], on(&["a"]));
    model.apply(on(&["a", "b"]));
    assert_eq!(model.settle(), ["b Run"]);
}

#[test]
fn a_restart_of_the_hub_writes_and_sends_nothing() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.restart_hub();
    assert!(!model.reconcile());
}

#[test]
fn a_placement_that_matches_nothing_freezes_the_copies_until_it_is_fixed() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.apply(json!({"image": "shop:2", "placement": {"selector": {"matchLabels": {"env": "prdo"}}}}));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.rows(), ["a Leaving AwaitingApproval", "b Leaving AwaitingApproval"]);
    model.apply(json!({}));
    assert_eq!(model.settle(), NOTHING);
    assert_eq!((model.reason(), model.status().revision), ("Ready", Some(1)));
}

#[test]
fn a_copy_goes_only_when_its_replacement_is_ready() {
    let mut model = HubModel::running(&["a", "b", "c"], on(&["c"]));
    model.never_ready = [cluster_name("a"), cluster_name("b")].into();
    model.apply(on(&["a"]));
    assert_eq!(model.settle(), ["a Run"]);

    // Of two leaving copies the one that served stays, even while its cluster is reconnecting.
    model.apply(on(&["b"]));
    model.set_connection("c", Reconnecting);
    assert_eq!(model.settle(), ["a Remove", "b Run"]);
    model.set_connection("c", Connected);

    model.never_ready.clear();
    model.report(&cluster_name("b"));
    assert_eq!(model.settle(), ["c Remove"]);
    assert_eq!(model.rows(), ["b Ready"]);
}

#[test]
fn a_mistyped_name_does_not_count_as_a_replacement() {
    let mut model = HubModel::running(&["a", "b"], on(&["a", "b"]));
    model.apply(on(&["a", "bb"]));
    assert_eq!(model.settle(), NOTHING);
}

#[test]
fn taking_an_app_off_a_dead_cluster_makes_it_ready_and_the_removal_waits() {
    let mut model = HubModel::running(&["a", "b"], json!({}));
    model.set_connection("b", UNREACHABLE);
    model.apply(on(&["a"]));
    model.settle();
    assert_eq!(
        (model.reason(), model.rows()),
        ("Ready", vec!["b Leaving AgentUnreachable".into(), "a Ready".into()])
    );
    model.set_connection("b", Connected);
    assert_eq!(model.settle(), ["b Remove"]);
    assert_eq!(model.status().leaving, []);
}

#[test]
fn a_removal_that_arrives_after_the_cluster_is_wanted_again_is_refused() {
    for new_leader in [false, true] {
        let mut model = HubModel::running(&["a", "b"], json!({}));
        model.apply(on(&["a"]));
        model.reconcile();
        let (cluster, late) = model.in_flight.pop().unwrap();
        if new_leader {
            model.restart_hub()
        } else {
            model.set_connection("b", Connected)
        }

        model.apply(json!({}));
        assert_eq!(model.settle(), ["a Restamp", "b Restamp"]);
        model.deliver(&cluster, &late);
        assert_eq!(model.clusters_where(Intent::is_run), ["a", "b"]);
    }
}

#[test]
fn a_member_that_is_missing_or_unreadable_loses_nothing() {
    let mut model = HubModel::running(&["a", "gone", "unreadable"], json!({}));
    model.fleet.remove("gone");
    model.member("unreadable").join_state = JoinState::Unreadable;
    assert_eq!(model.settle(), NOTHING);
    assert_eq!(model.status().assignments[0].clusters, [cluster_name("a"), cluster_name("unreadable")]);
}

#[test]
fn an_invalid_spec_stalls_and_leaves_the_children() {
    let escapes = "\u{1}".repeat(100_000);
    for (spec, cause) in [
        (json!({"replicas": "many"}), "cannot read spec.replicas"),
        (json!({"placement": {}}), "spec.placement needs exactly one"),
        (json!({"placement": {"selector": {}}}), "spec.placement needs exactly one"),
        (json!({"config": {"A": escapes}}), "over the limit of 512 KiB"),
    ] {
        let mut model = HubModel::running(&["a"], json!({}));
        model.apply(spec);
        assert_eq!(model.settle(), NOTHING);
        assert_eq!((model.reason(), model.rows()), ("InvalidSpec", vec!["a Ready".into()]));
        assert!(model.status().conditions[0].message.contains(cause), "{:?}", model.status().conditions);
    }
}

#[test]
fn ten_revisions_are_kept_besides_the_one_in_use() {
    let mut model = HubModel::running(&["a"], json!({}));
    for version in 2..=15 {
        model.apply(json!({"image": format!("shop:{version}"), "placement": {"clusters": ["typo"]}}));
        model.settle();
    }
    assert_eq!((model.revisions.len(), model.status().assignments[0].revision), (11, 1));

    model.revisions.clear();
    model.slots.clear();
    model.set_connection("a", Connected);
    assert_eq!(model.settle(), NOTHING, "a missing revision freezes its clusters");
    assert_eq!(model.status().revision, Some(15));
}

#[test]
fn spelling_out_a_default_or_scaling_makes_no_revision() {
    let mut model = HubModel::running(&["a"], json!({"env": [{"name": "A"}]}));
    let spelled_out = json!([{"name": "http", "containerPort": 8080, "protocol": "TCP"}]);
    model.apply(
        json!({"ports": spelled_out, "env": [{"name": "A", "value": ""}], "config": {}, "replicas": 1}),
    );
    assert_eq!(model.settle(), NOTHING);
    model.apply(json!({"env": [{"name": "A"}], "replicas": 5}));
    assert_eq!((model.settle(), model.revisions.len()), (vec!["a Run".into()], 1));
}

#[test]
fn a_cluster_that_is_not_approved_gains_no_app_and_loses_none() {
    let mut model = HubModel::running(&["a", "had", "new"], on(&["a", "had"]));
    ["had", "new"]
        .into_iter()
        .for_each(|cluster| model.set_connection(cluster, Unreachable(UnreachableCause::Approval)));
    model.apply(json!({}));
    model.settle();
    assert_eq!(model.rows(), ["had Unreachable NotApproved", "a Ready"]);

    ["had", "new"].into_iter().for_each(|cluster| model.set_connection(cluster, Connected));
    assert_eq!(model.settle(), ["new Run"]);
}

#[test]
fn an_agent_that_lacks_a_capability_keeps_its_old_revision_and_can_still_remove_it() {
    let mut model = HubModel::running(&["a", "old"], json!({"ports": []}));
    std::sync::Arc::make_mut(&mut model.member("old").capabilities).remove("v1/Service");
    model.apply(json!({}));
    assert_eq!(model.settle(), ["a Run"]);
    assert_eq!(model.rows(), ["old Pending AgentTooOld", "a Ready"]);
    model.delete();
    assert_eq!(model.settle(), ["a Remove", "old Remove"]);
}

#[test]
fn deleting_the_member_that_was_to_take_over_removes_nothing() {
    let mut model = HubModel::new(&["a", "b", "c", "d"]);
    let label = |model: &mut HubModel, clusters: &[&str]| {
        for (name, member) in &mut model.fleet {
            std::sync::Arc::make_mut(member).labels = clusters
                .contains(&name.as_str())
                .then(|| (label::DEFAULT.into(), "true".into()))
                .into_iter()
                .collect();
        }
    };
    label(&mut model, &["a", "c"]);
    model.apply(json!({"placement": null}));
    model.settle();
    model.never_ready.insert(cluster_name("b"));
    label(&mut model, &["b", "c"]);
    assert_eq!(model.settle(), ["b Run"]);

    model.fleet.remove("b");
    assert_eq!(model.settle(), NOTHING);
    label(&mut model, &["c", "d"]);
    assert_eq!(model.settle(), ["d Run", "a Remove"]);
}

#[test]
fn the_last_copy_that_serves_stays_until_a_target_does() {
    let mut model = HubModel::new(&["a", "b"]);
    model.never_ready.insert(cluster_name("b"));
    for spec in [json!({}), on(&["b"])] {
        model.apply(spec);
        model.settle();
    }
    assert_eq!(model.rows(), ["b Progressing ProbeFailing", "a Leaving AwaitingReplacement"]);
}

#[test]
fn a_partly_ready_copy_is_kept_rather_than_one_on_an_unreachable_cluster() {
    let mut model = HubModel::running(&["a", "b", "c"], on(&["a"]));
    model.never_ready = [cluster_name("b"), cluster_name("c")].into();
    model.set_connection("a", UNREACHABLE);
    model.apply(on(&["b"]));
    model.settle();
    model.copies.get_mut("b").unwrap().health_mut().ready_replicas = 1;
    model.apply(on(&["c"]));
    assert_eq!(model.settle(), ["c Run"]);
}
