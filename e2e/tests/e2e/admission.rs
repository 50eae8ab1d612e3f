//! The webhook, as the chart configures it and a real API server calls it.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Fleet, assert_says, member_path, web_app};

#[test]
fn what_cannot_be_rendered_is_refused_by_name_and_nothing_is_when_no_hub_runs() -> Result<()> {
    let mut fleet = Fleet::with_webhook()?;
    let _a = fleet.join("a")?;
    fleet.cluster.patch(&member_path("a"), &json!({"metadata": {"labels": {"x": "x".repeat(63)}}}))?;

    let unlabelled =
        json!({"image": "shop", "placement": {"all": true}, "config": {"ZONE": "$(cluster.labels.zone)"}});
    let attempt = |spec: &Value| {
        fleet.cluster.create(&format!("{}?dryRun=All", fleet.apps_path()), &web_app("shop", spec.clone()))
    };
    let refusal = wait::until("the webhook to be trusted", || {
        attempt(&unlabelled).err().ok_or_else(|| anyhow::anyhow!("it was let through"))
    })?;
    assert_says(refusal, "for a: the cluster has no label for $(cluster.labels.zone)");
    let mut restored = web_app("shop", unlabelled.clone());
    restored["metadata"]["finalizers"] = json!([flotilla_crds::FINALIZER]);
    fleet.cluster.create(&format!("{}?dryRun=All", fleet.apps_path()), &restored)?;
    let many = |count, item: Value| vec![item; count];
    for (spec, expected) in [
        (
            json!({"files": {"/big": "x".repeat(600_000)}}),
            "the spec takes 586 KiB, over the limit of 512 KiB",
        ),
        (json!({"files": {"/big": "$(cluster.labels.x)".repeat(13_000)}}), "over the limit of 768 KiB"),
        (json!({"overrides": many(257, json!({"clusters": ["a"]}))}), "must have at most 256 items"),
        (json!({"placement": {"clusters": many(5001, json!("a"))}}), "must have at most 5000 items"),
        (
            json!({"podSpec": {"containers": [{"name": "app", "args": "one"}]}}),
            "spec.podSpec.containers[0].args",
        ),
        (json!({"resources": {"limits": {"cpu": "lots"}}}), "spec.resources.limits.cpu"),
        (json!({"ingress": {}}), "needs enabled: true or false"),
        (
            json!({"autoscaling": {"enabled": true, "minReplicas": 3, "maxReplicas": 2}}),
            "be at least minReplicas",
        ),
        (json!({"overrides": [{"image": "x"}]}), "give exactly one of clusters and selector"),
    ] {
        assert_says(fleet.create("shop", spec).expect_err(expected), expected);
    }
    let nowhere = web_app("nowhere", json!({"image": "shop"})).to_string();
    let warned =
        fleet.cluster.kubectl_with(&["create", "--warnings-as-errors", "--dry-run=server"], &nowhere);
    assert_says(warned.unwrap_err(), "Warning: no joined cluster is labelled flotilla.dev/default=true");

    fleet.hub.stop()?;
    fleet.create("shop", unlabelled)?;
    fleet.hub.start()?;
    fleet.wait_for_rows("shop", &["a Failed RenderFailed"])?;
    wait::until("the webhook to return", || {
        ensure!(
            fleet
                .cluster
                .patch(&format!("{}?dryRun=All", fleet.app_path("shop")), &json!({"spec": {"replicas": 2}}))
                .is_err(),
            "not yet"
        );
        Ok(())
    })?;
    fleet.kubectl(&["label", "wa/shop", "metadata=alone"])?;
    fleet.delete("shop")
}
