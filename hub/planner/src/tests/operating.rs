//! What an operator sees and does in an incident: running images, promotions, holds and a drain of all apps.

use flotilla_crds::{APPROVED_BY, Gate, Request, Scheduling};
use flotilla_proto::Intent;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    hub_model::{HubModel, UNREACHABLE, cluster_name, on},
    rollout::{spec_with_tag, start_rollout},
};

fn two_stages() -> Value {
    json!({"stages": [{"name": "canary", "clusters": ["a"], "soak": "10m"}, {"name": "main", "approval": true}]})
}

fn images(model: &HubModel) -> Vec<String> {
    let mut rows = model.status().all_rows();
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    rows.into_iter().map(|row| row.image.unwrap_or_default()).collect()
}

#[test]
fn a_pinned_image_is_shown_and_warned_of_and_an_unreachable_cluster_keeps_its_last() {
    let overrides = json!([{"name": "legacy", "clusters": ["b"], "image": "shop:0"}]);
    let mut model = HubModel::running(&["a", "b", "c"], json!({"overrides": overrides}));
    model.set_connection("c", UNREACHABLE);
    model.apply(json!({"image": "shop:2", "overrides": overrides}));
    let warning = "spec.image is now shop:2, which does not reach b, because the override legacy pins shop:0";
    assert!(model.review().unwrap()[0].starts_with(warning));
    model.events.clear();
    model.settle();
    assert_eq!(images(&model), ["shop:2", "shop:0", "shop:1"]);
    assert_eq!(model.events.iter().filter(|reason| *reason == "ImagePinned").count(), 1);

    // Renaming the override makes no revision, and another edit gives no warning.
    let renamed = json!([{"name": "old", "clusters": ["b"], "image": "shop:0"}]);
    model.apply(json!({"image": "shop:2", "overrides": renamed}));
    assert_eq!(model.preview().revision, 2);
    model.apply(json!({"image": "shop:2", "overrides": renamed, "args": ["-v"]}));
    assert_eq!(model.review().unwrap(), [] as [&str; 0]);
}

#[test]
fn after_a_rollback_the_column_has_the_image_that_runs_and_the_message_starts_with_the_cause() {
    let mut model = start_rollout(&["a", "b"], "bad", &two_stages());
    model.events.clear();
    model.settle_past_grace();
    assert_eq!(model.status().columns.as_ref().unwrap().image, "shop:1");
    let cause = "revision 2, at the stage canary, failed on a: ImagePullBackOff: no such image; rolled back to revision 1";
    assert!(model.message().starts_with(cause), "{}", model.message());
    assert!(!model.events.contains(&"Placed".into()), "{:?}", model.events);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn past_the_listed_rows_an_image_is_right_or_unknown_and_the_status_stays_small(kinds in 1..400usize, length in 1..700usize) {
        let names: Vec<_> = (0..400).map(|index| format!("c{index:03}")).collect();
        let mut model = HubModel::running(&names.iter().map(String::as_str).collect::<Vec<_>>(), json!({}));
        let truth: Vec<_> = (0..400).map(|index| format!("{:0length$}", index * index % kinds)).collect();
        for (copy, image) in model.copies.values_mut().zip(&truth) {
            copy.health_mut().image = Some(image.as_str().into());
        }
        model.reconcile();
        let shown = images(&model);
        prop_assert!(shown.iter().zip(&truth).all(|(shown, image)| shown == image || shown.is_empty()));
        prop_assert!(kinds * length > 50_000 || shown == truth);
        prop_assert!(json!(model.status().more_images).to_string().len() <= 96 * 1024);
    }
}

#[test]
fn a_promotion_is_recorded_with_its_user_and_one_in_full_skips_the_soak_and_still_rolls_back() {
    let mut model = start_rollout(&["a", "b", "c"], "2", &two_stages());
    model.settle();
    model.wait(600);
    model.settle();
    assert!(model.message().ends_with("`flotilla rollout promote shop -n team --revision 2`"));
    let approver = format!("{}/alice", model.status().awaiting.promote.as_ref().unwrap());
    model.grant(Request::Promote);
    model
        .app
        .as_mut()
        .unwrap()
        .metadata
        .annotations
        .get_or_insert_default()
        .insert(APPROVED_BY.into(), approver);
    model.settle();
    let passed: Vec<_> =
        model.rollout().completed_stages.iter().map(|stage| (&*stage.name, stage.ready)).collect();
    assert_eq!(passed, [("canary", 1), ("main", 2)]);

    for (tag, outcome) in [("3", "Ready"), ("bad", "RolledBack")] {
        model.apply(spec_with_tag(tag, &two_stages()));
        model.reconcile();
        let id = model.status().awaiting.promote_full.clone().unwrap();
        model.annotate(Request::PromoteFull, &format!("{id}/INC-12"));
        model.settle_past_grace();
        assert_eq!((model.tags().as_str(), model.reason()), ("3 3 3", outcome));
    }
    let promotions = &model.status().decision.as_ref().unwrap().releases.promotions;
    assert_eq!(
        Vec::from_iter(promotions[..2].iter().map(ToString::to_string)),
        ["alice promoted revision 2 to the stage main", "A user promoted revision 3 in full: INC-12"]
    );
    assert!(["Promoted", "PromotedInFull"].iter().all(|reason| model.events.contains(&reason.to_string())));
}

#[test]
fn a_held_canary_gives_its_place_to_another_cluster() {
    let mut model = HubModel::running(&["a", "b", "c"], json!({}));
    let mut spec = spec_with_tag("2", &json!({"stages": [two_stages()["stages"][0]]}));
    spec["holds"] = json!([{"cluster": "a", "until": "2027-01-06T12:00:00Z"}]);
    model.apply(spec.clone());
    model.settle();
    assert_eq!((model.tags().matches('2').count(), model.reason()), (1, "Soaking"));
    model.wait(600);
    model.settle();
    assert_eq!((model.tags().as_str(), model.rollout().waiting_for), ("1 2 2", Some(Gate::Hold)));
    spec["holds"].take();
    model.apply(spec);
    model.settle();
    assert_eq!((model.tags().as_str(), model.reason()), ("2 2 2", "Ready"));
}

#[test]
fn clusters_of_different_stages_share_no_problem() {
    let stages = json!([two_stages()["stages"][0], {"name": "second", "clusters": ["b"]}]);
    let mut model = start_rollout(&["a", "b", "c"], "2", &json!({"stages": stages}));
    model.settle();
    let groups: Vec<_> =
        model.status().problems.iter().map(|group| (group.clusters[0].as_str(), &*group.message)).collect();
    assert_eq!(
        groups,
        [
            ("c", "it is in the stage rest, which has not started"),
            ("b", "it is in the stage second, which has not started")
        ]
    );
}

#[test]
fn a_drain_of_all_apps_waits_for_a_ready_copy_elsewhere_and_uncordon_undoes_it() {
    for spec in [json!({}), on(&["a", "b"]), json!({"placement": {"all": true, "count": 2}})] {
        let mut model = HubModel::running(&["a", "b"], spec);
        model.never_ready.insert(cluster_name("b"));
        model.report(&cluster_name("b"));
        let member = &mut model.member("a").spec;
        (member.scheduling, member.drain_all_apps) = (Scheduling::Draining, true);
        model.settle();
        assert_eq!(
            (model.clusters_where(Intent::is_run), model.placed_reason()),
            (vec!["a", "b"], "CannotMove")
        );

        model.never_ready.clear();
        model.report(&cluster_name("b"));
        model.settle();
        assert_eq!((model.clusters_where(Intent::is_run), model.reason()), (vec!["b"], "Ready"));

        model.member("a").spec.scheduling = Scheduling::Open;
        model.settle();
        assert_eq!(model.clusters_where(Intent::is_run), ["a", "b"]);
    }
}
