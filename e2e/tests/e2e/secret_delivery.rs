//! Delivering Secrets from the hub: rotation, rollback, withdrawal, size limits and redaction.

use anyhow::{Context, Result};
use flotilla_e2e::{kubelet::UNPULLABLE_REGISTRY, wait, workspace};
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, TestFleet, TestMember, assert_contains, assert_contains_all, deliverable_secret,
    route_through_api_proxy, spec, stage, wait_until_true,
};

#[test]
fn a_rotated_secret_restarts_the_pods_survives_its_source_and_never_leaks() -> Result<()> {
    // These are "change-me" and "hunter-22" in base64.
    let (first_key, second_key) = ("Y2hhbmdlLW1l", "aHVudGVyLTIy");
    let mut fleet = TestFleet::unstarted()?;
    fleet.enable_secret_delivery()?;
    fleet.hub.set_flag("--log-level", "debug");
    fleet.hub.start()?;
    let mut a = fleet.join("a")?;
    let example = workspace().join("examples/website.yaml");
    fleet.kubectl(&["apply", "--server-side", "-f", example.to_str().unwrap()])?;
    wait_until_true("the status to ask for acceptSecrets", || {
        Ok(fleet.cli(&["status", "website"])?.contains("set acceptSecrets"))
    })?;
    a.accept_secrets()?;
    a.agent.set_flag("--log-level", "debug");
    a.agent.restart()?;

    let copy_name = || {
        let reference = a.container("website")?["env"][0]["valueFrom"]["secretKeyRef"].clone();
        anyhow::Ok(reference["name"].as_str().context("the pods read no Secret")?.to_owned())
    };
    let delivered_key =
        || anyhow::Ok(a.get(&format!("secrets/{}", copy_name()?))?["data"]["api-key"].clone());
    let rotate_to = |key: &str| {
        fleet.cluster.patch(&fleet.secret_path("website"), &json!({"data": {"api-key": key}}))?;
        wait::until_equal("the delivered key", key, delivered_key)?;
        copy_name()
    };
    let first_copy = rotate_to(first_key)?;
    let second_copy = rotate_to(second_key)?;
    wait::until_equal("the first copy to be pruned", Value::Null, || {
        a.get(&format!("secrets/{first_copy}"))
    })?;
    assert_eq!(fleet.wait_until_ready("website")?["revision"], 1);
    a.kubectl(&["patch", "secret", &second_copy, "-p", r#"{"stringData": {"api-key": "tampered"}}"#])?;
    wait::until_equal("the repair", second_key, delivered_key)?;

    let uids = a.uids("website")?;
    fleet.cluster.delete(&fleet.secret_path("website"))?;
    fleet.hub.restart()?;
    fleet.roll_out("website", spec().unset("disruptionBudget"))?;
    assert_eq!(delivered_key()?, second_key);
    assert_eq!(copy_name()?, second_copy);
    assert_eq!(a.uids("website")?, uids);

    let rendered = fleet.cli(&["render", "website", "--cluster", "a"])?;
    assert_contains(&rendered, &second_copy);
    let all_output = [
        rendered,
        fleet.kubectl(&["get", "wa,controllerrevisions,events", "-o", "yaml"])?,
        a.kubectl(&["get", "events", "-o", "yaml"])?,
        fleet.hub.full_log(),
        a.agent.full_log(),
        fleet.hub.get_admin_page("/metrics")?,
    ]
    .concat();
    for value in ["change-me", first_key, "hunter-22", second_key] {
        assert!(!all_output.contains(value), "{value} has leaked");
    }
    Ok(())
}

/// Returns the name of the Secret that the app's pods read with `envFrom`.
fn secret_in_use(member: &TestMember, app: &str) -> Result<String> {
    let container = member.container(app)?;
    Ok(container["envFrom"][0]["secretRef"]["name"].as_str().context("the pods read no Secret")?.into())
}

fn create_secret(fleet: &TestFleet, name: &str, value: &str) -> Result<()> {
    fleet.cluster.create(&fleet.secrets_path(), &deliverable_secret(name, value)).map(drop)
}

#[test]
fn a_secret_arrives_before_its_pods_survives_a_rollback_and_is_reported_when_undeliverable() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    fleet.set_hub_flags(LONG_TIMEOUTS);
    fleet.enable_secret_delivery()?;
    let proxy = route_through_api_proxy(&mut fleet.hub)?;
    fleet.hub.start()?;
    let a = fleet.join_accepting_secrets("a")?;
    let b = fleet.join_accepting_secrets("b")?;

    // The hub sees the app before it sees the Secret.
    proxy.delay_watch(Some("secrets"));
    create_secret(&fleet, "old", "one")?;
    fleet.create_app("shop", spec().env_from_secret("old"))?;
    fleet.deploy("later", spec())?;
    proxy.delay_watch(None);
    fleet.wait_until_ready("shop")?;
    let copy_name = secret_in_use(&a, "shop")?;
    assert!(copy_name.starts_with("shop-old-"), "{copy_name}");
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 1);

    check_rollback_to_deleted_secret(&fleet, &a, &b, &copy_name)?;
    check_withdrawn_secret(&fleet, &a)?;
    check_oversized_secret(&fleet)?;
    check_delivery_turned_off(&mut fleet, &a)
}

/// Rolls back to a revision whose Secret has been deleted on the hub, after the canary has finished the new revision.
fn check_rollback_to_deleted_secret(
    fleet: &TestFleet,
    a: &TestMember,
    b: &TestMember,
    copy_name: &str,
) -> Result<()> {
    let fails_on_b = spec()
        .env_from_secret("new")
        .stage(stage("canary").clusters(&["a"]))
        .stage(stage("main").needs_approval())
        .override_on("b", spec().image(format!("{UNPULLABLE_REGISTRY}/shop:2")));
    let uids = b.uids("shop")?;
    create_secret(fleet, "new", "two")?;
    fleet.patch_app("shop", fails_on_b)?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    fleet.cluster.delete(&fleet.secret_path("old"))?;
    fleet.cli(&["rollout", "promote", "shop"])?;
    fleet.wait_for_cluster_states("shop", &["b Failed ImagePullBackOff", "a Ready"])?;

    fleet.cli(&["rollout", "abort", "shop"])?;
    fleet.wait_for_cluster_states("shop", &["a Ready", "b Ready"])?;
    for member in [a, b] {
        assert_eq!(secret_in_use(member, "shop")?, copy_name);
        // This is "one" in base64.
        assert_eq!(member.get(&format!("secrets/{copy_name}"))?["data"]["key"], "b25l");
    }
    wait::until_equal("b to have only its original objects", uids, || b.uids("shop"))?;
    fleet.delete_app("shop")
}

fn check_withdrawn_secret(fleet: &TestFleet, a: &TestMember) -> Result<()> {
    fleet.deploy("cart", spec().env_from_secret("new"))?;
    let uids = a.uids("cart")?;
    let mut unlabelled = deliverable_secret("new", "three");
    unlabelled["metadata"]["labels"] = Value::Null;
    fleet.kubectl_with(&["replace"], unlabelled)?;

    fleet.wait_for_condition("cart", "SecretsDelivered", "SecretWithdrawn")?;
    fleet.wait_for_warning("cart", "the Secret new is no longer delivered")?;
    assert_contains(fleet.doctor()?.text, "the Secret new is no longer delivered");
    fleet.wait_until_ready("cart")?;
    assert_eq!(a.uids("cart")?, uids);

    fleet.kubectl(&["label", "secret/new", "flotilla.dev/deliver=true"])?;
    fleet.wait_for_condition("cart", "SecretsDelivered", Value::Null)
}

fn check_oversized_secret(fleet: &TestFleet) -> Result<()> {
    create_secret(fleet, "large", &"x".repeat(700 * 1024))?;
    fleet.create_app("heavy", spec().env_from_secret("large"))?;
    let message = fleet.wait_for_reason("heavy", "RolloutHalted")?["clusters"][0]["message"].to_string();
    assert_contains_all(&message, &["the Secret large", "768 KiB"]);
    assert!(!message.contains("image"), "{message}");
    Ok(())
}

fn check_delivery_turned_off(fleet: &mut TestFleet, a: &TestMember) -> Result<()> {
    fleet.hub.args.retain(|flag| flag != "--deliver-secrets");
    fleet.hub.restart()?;
    let undelivered = spec().env_from_secret("new").image("undelivered:never-ready").on_clusters(&["a"]);
    fleet.create_app("undelivered", undelivered)?;

    // This is what a kubelet reports of a missing Secret.
    let waiting = json!({"reason": "CreateContainerConfigError", "message": "secret \"new\" not found"});
    let container = json!({
        "name": "app", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting},
    });
    wait::until("a pod", || {
        let pod = a.list("pods", "undelivered")?.pop().context("there is none")?;
        a.patch_pod_status(&pod, &json!({"containerStatuses": [container]}))
    })?;
    fleet.wait_for_warning("undelivered", "the hub does not deliver the Secret new")?;
    assert_contains(fleet.doctor()?.text, "labelled for delivery, but the hub delivers no Secrets");
    Ok(())
}
