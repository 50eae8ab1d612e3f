//! The validating webhook, as the chart configures it and a real API server calls it.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::json;

use crate::harness::{TestFleet, assert_contains, spec, wait_until_true, web_app};

#[test]
fn the_webhook_rejects_a_spec_that_cannot_be_rendered_and_fails_open_without_a_hub() -> Result<()> {
    let mut fleet = TestFleet::start_with_webhook()?;
    let _a = fleet.join("a")?;
    fleet.label_member("a", "x", "x".repeat(63))?;
    let dry_run_path = format!("{}?dryRun=All", fleet.apps_path());

    let needs_missing_label = spec().image("shop").on_all_clusters().config("ZONE", "$(cluster.labels.zone)");
    let mut app = web_app("shop", needs_missing_label.clone());
    let rejection = wait::until("the webhook to be trusted", || {
        fleet.cluster.create(&dry_run_path, &app).err().context("the app was admitted")
    })?;
    assert_contains(rejection, "for a: the cluster has no label for $(cluster.labels.zone)");

    // A restored app already has the finalizer, and is admitted.
    app["metadata"]["finalizers"] = json!([flotilla_crds::FINALIZER]);
    fleet.cluster.create(&dry_run_path, &app)?;

    let autoscaling = json!({"enabled": true, "minReplicas": 3, "maxReplicas": 2});
    for (invalid, expected) in [
        (spec().file("/big", "x".repeat(600_000)), "the spec takes 586 KiB, over the limit of 512 KiB"),
        (spec().file("/big", "$(cluster.labels.x)".repeat(13_000)), "over the limit of 768 KiB"),
        (spec().set("overrides", vec![json!({"clusters": ["a"]}); 257]), "must have at most 256 items"),
        (spec().on_clusters(&vec!["a"; 5001]), "must have at most 5000 items"),
        (
            spec().set("podSpec.containers", json!([{"name": "app", "args": "one"}])),
            "spec.podSpec.containers[0].args",
        ),
        (spec().set("resources.limits.cpu", "lots"), "spec.resources.limits.cpu"),
        (spec().set("ingress", json!({})), "needs enabled: true or false"),
        (spec().set("autoscaling", autoscaling), "be at least minReplicas"),
        (spec().set("overrides", json!([{"image": "x"}])), "give exactly one of clusters and selector"),
    ] {
        assert_contains(fleet.create_app("shop", invalid).expect_err(expected), expected);
    }

    let unplaced = web_app("nowhere", spec().image("shop")).to_string();
    let created =
        fleet.cluster.kubectl_with(&["create", "--warnings-as-errors", "--dry-run=server"], &unplaced);
    assert_contains(created.unwrap_err(), "Warning: no joined cluster is labelled flotilla.dev/default=true");

    fleet.hub.stop()?;
    fleet.create_app("shop", needs_missing_label)?;
    fleet.hub.start()?;
    fleet.wait_for_cluster_states("shop", &["a Failed RenderFailed"])?;
    wait_until_true("the webhook to reject edits again", || {
        let path = format!("{}?dryRun=All", fleet.app_path("shop"));
        Ok(fleet.cluster.patch(&path, &json!({"spec": {"replicas": 2}})).is_err())
    })?;

    // It still admits a change to the metadata alone, and a deletion.
    fleet.kubectl(&["label", "wa/shop", "metadata=alone"])?;
    fleet.delete_app("shop")
}
