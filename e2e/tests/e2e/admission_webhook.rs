//! The validating webhook, as the chart configures it and a real API server calls it.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains, spec, wait_until_true, web_app};

#[test]
fn the_webhook_rejects_a_spec_that_cannot_be_rendered_and_fails_open_without_a_hub() -> Result<()> {
    let mut fleet = TestFleet::start_with_webhook()?;
    let _a = fleet.join("a")?;
    // The label has the longest length, so that a spec under 512 KiB can render to over 768 KiB.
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

    // It refuses an invalid policy, and warns of growth past a quota, in which an app's own use counts once.
    let invalid = fleet.create_policy("limits", json!({"enforce": {"rollout": {"deadline": "0s"}}}));
    assert_contains(invalid.unwrap_err(), "spec.enforce.rollout.deadline is 0s");
    fleet.create_policy("limits", json!({"quota": {"replicas": 3}}))?;
    fleet.wait_for_policy_condition("limits", "Ready")?;
    fleet.create_app("cart", spec().replicas(1))?;
    fleet.create_app("till", spec().replicas(1))?;
    wait::until("a warning that counts the other app", || {
        let patch = ["patch", "wa/cart", "--type=merge", r#"-p={"spec":{"replicas":3}}"#];
        let warning =
            fleet.kubectl(&[&patch[..], &["--warnings-as-errors", "--dry-run=server"]].concat()).err();
        warning
            .filter(|warning| warning.to_string().contains("to 4, over the quota of 3"))
            .context("there is none")
    })?;
    fleet.kubectl(&["delete", "fleetpolicy/limits"])?;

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

#[test]
fn the_webhook_warns_exactly_when_kubectl_drops_a_null_from_a_patch() -> Result<()> {
    let fleet = TestFleet::start_with_webhook()?;
    fleet.invite("a")?;
    let manifest = |name: &str, image: &str, removal: Value| {
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name},
            "spec": {"podSelector": {}, "ingress": [{}]},
        });
        let patch = json!({"metadata": {"labels": {"image": image}}, "spec": {"strategy": removal}});
        let fields = spec().image(image).on_clusters(&["a"]).set("objects", json!([policy]));
        web_app(name, fields.set("patches", json!([{"kind": "Deployment", "patch": patch}])))
    };
    // The placement always earns a warning, so kubectl always fails and its error holds all the warnings.
    let apply = |flag, app: &Value| {
        let applied = fleet.kubectl_with(&["apply", "--warnings-as-errors", flag], app);
        applied.err().map(|error| error.to_string()).context("the webhook gave no warning")
    };
    wait::until("the webhook to be trusted", || {
        apply("--dry-run=server", &manifest("probe", "one", Value::Null))
    })?;

    let directive = json!({"$patch": "delete"});
    for (name, flag, removal) in [
        ("client", "--server-side=false", Value::Null),
        ("server", "--server-side", Value::Null),
        ("directive", "--server-side=false", directive),
    ] {
        // The first apply creates the app, and the second updates it.
        for image in ["one", "two"] {
            let written = manifest(name, image, removal.clone());
            let warnings = apply(flag, &written)?;
            let stored = fleet.app(name)?["spec"].take();
            assert_eq!(stored["objects"], written["spec"]["objects"], "{name} {image}");
            let is_dropped = stored["patches"] != written["spec"]["patches"];
            assert!(!is_dropped || name == "client", "{name} {image} is stored as {stored}");
            let warning = "dropped the null at spec.patches[0].patch.spec.strategy";
            assert_eq!(warnings.contains(warning), is_dropped, "{name} {image}: {warnings}");
        }
    }
    Ok(())
}

#[test]
fn the_webhook_refuses_a_kind_that_no_member_allows() -> Result<()> {
    let fleet = TestFleet::start_with_webhook()?;
    let _a = fleet.join("a")?;
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "shop"}});
    let app = web_app("shop", spec().image("shop").on_all_clusters().set("objects", json!([binding])));
    let rejection = wait::until("the webhook to know the member's kinds", || {
        fleet
            .cluster
            .create(&format!("{}?dryRun=All", fleet.apps_path()), &app)
            .err()
            .context("the app was admitted")
    })?;
    assert_contains(rejection, "add RoleBinding.rbac.authorization.k8s.io to allowKinds");
    Ok(())
}
