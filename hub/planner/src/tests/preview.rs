//! A preview gives the same answers as the hub's next reconcile.

use flotilla_crds::{Gate, condition::Reason};
use serde_json::json;

use super::{
    hub_model::{HubModel, cluster_name},
    rollout::{spec_with_tag, start_rollout},
    selection::{placement_with, set_member_spec},
};

#[test]
fn a_preview_drops_the_same_cluster_as_the_hub_does() {
    for unhealthy in ["a", "b", "c"] {
        let mut model = HubModel::running(&["a", "b", "c"], placement_with(json!({"count": 3})));
        model.never_ready.insert(cluster_name(unhealthy));
        model.report(&cluster_name(unhealthy));
        model.settle();
        model.apply(placement_with(json!({"count": 2})));
        assert!(!model.preview().clusters.contains_key(unhealthy));
        assert_eq!(model.settle(), [format!("{unhealthy} Remove")]);
    }
}

#[test]
fn a_preview_stops_at_the_same_gates_as_the_hub_does() {
    let canary = json!({"name": "canary", "clusters": ["a", "b"]});
    for (rollout, gate, waits) in [
        (json!({"stages": [canary]}), Gate::Clusters, vec![Reason::WindowClosed, Reason::AwaitingStage]),
        (json!({"maxConcurrent": 1}), Gate::Clusters, vec![Reason::WindowClosed, Reason::AwaitingTurn]),
        (json!({"paused": true}), Gate::Resume, vec![Reason::Paused; 3]),
        (
            json!({"stages": [{"name": "all", "approval": true}]}),
            Gate::Approval,
            vec![Reason::AwaitingStage; 3],
        ),
    ] {
        let mut model = start_rollout(&["a", "b", "c"], "2", &rollout);
        set_member_spec(&mut model, "b", json!({"updateWindows": [{"start": "22:00", "duration": "1h"}]}));
        let preview = model.preview();
        model.reconcile();
        assert_eq!(
            (preview.rollout.as_ref(), model.rollout().waiting_for),
            (Some(model.rollout()), Some(gate))
        );
        assert_eq!(preview.waits.values().map(|wait| wait.reason).collect::<Vec<_>>(), waits);
        for (cluster, wait) in preview.waits {
            assert_eq!(model.status().row(&cluster).unwrap().message, wait.message);
        }
    }
}

#[test]
fn a_preview_in_mid_rollout_shows_the_soak_that_is_running() {
    let mut model = start_rollout(
        &["a", "b"],
        "2",
        &json!({"stages": [{"name": "canary", "clusters": ["a"], "soak": "1h"}]}),
    );
    model.settle();
    model.wait(60);
    let rollout = model.preview().rollout.unwrap();
    assert_eq!((&rollout, rollout.waiting_for), (model.rollout(), Some(Gate::Soak)));
}

#[test]
fn a_preview_of_a_return_to_a_stable_revision_shows_no_approval_and_no_soak() {
    let gated = json!({"stages": [{"name": "all", "soak": "1h", "approval": true}]});
    let mut model = start_rollout(&["a"], "2", &json!({}));
    model.settle();
    for (tag, is_gated) in [("3", true), ("1", false)] {
        model.apply(spec_with_tag(tag, &gated));
        let stage = &model.preview().stages[0];
        assert_eq!((stage.needs_approval, stage.soak.is_some()), (is_gated, is_gated));
    }
}
