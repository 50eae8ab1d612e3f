//! Delivered Secrets: through a rollback, when they are withdrawn, and when they are new or too large.

use anyhow::{Context, Result};
use flotilla_e2e::{api_proxy::ApiProxy, kubelet::UNPULLABLE, wait};
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, assert_says, condition};

fn secret(name: &str, value: &str, is_labelled: bool) -> Value {
    let labels = is_labelled.then(|| json!({"flotilla.dev/deliver": "true"}));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": {"key": value}})
}

fn secrets_path(fleet: &Fleet) -> String {
    format!("/api/v1/namespaces/{}/secrets", fleet.namespace)
}

fn reading(secret: &str) -> Value {
    json!({"envFrom": [{"secretRef": {"name": secret}}]})
}

fn secret_in_use(member: &Member, app: &str) -> Result<String> {
    Ok(member.container(app)?["envFrom"][0]["secretRef"]["name"].as_str().context("it reads none")?.into())
}

fn join_with_secrets(fleet: &Fleet, name: &str) -> Result<Member> {
    let mut member = fleet.join(name)?;
    member.agent.enable(&member.cluster, "acceptSecrets", "--accept-secrets")?;
    member.agent.restart()?;
    Ok(member)
}

#[test]
fn a_secret_is_there_before_its_pods_and_after_a_rollback_and_status_says_when_it_is_not_delivered()
-> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    ["--lost-after", "--lease-duration"].into_iter().for_each(|flag| fleet.hub.set(flag, "60s"));
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    let proxy = ApiProxy::new(fleet.hub.kubeconfig.clone())?;
    fleet.hub.kubeconfig = proxy.kubeconfig.clone();
    fleet.hub.start()?;
    let (a, b) = (join_with_secrets(&fleet, "a")?, join_with_secrets(&fleet, "b")?);

    // The hub hears of the app before it hears of the Secret.
    proxy.delay_watch(Some("secrets"));
    fleet.cluster.create(&secrets_path(&fleet), &secret("old", "one", true))?;
    fleet.create("shop", reading("old"))?;
    fleet.create_ready("later", json!({}))?;
    proxy.delay_watch(None);
    fleet.wait_for("shop", "Ready")?;
    let copy = secret_in_use(&a, "shop")?;
    assert!(copy.starts_with("shop-old-"), "{copy}");
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 1);

    // The canary finishes the new revision, and the next stage fails it.
    let stages = json!([{"name": "canary", "clusters": ["a"]}, {"name": "main", "approval": true}]);
    let mut renamed = reading("new");
    renamed["rollout"] = json!({"stages": stages});
    renamed["overrides"] = json!([{"clusters": ["b"], "image": format!("{UNPULLABLE}/shop:2")}]);
    let untouched = b.uids("shop")?;
    fleet.cluster.create(&secrets_path(&fleet), &secret("new", "two", true))?;
    fleet.edit("shop", renamed)?;
    fleet.wait_for("shop", "AwaitingPromotion")?;
    fleet.cluster.delete(&format!("{}/old", secrets_path(&fleet)))?;
    fleet.cli(&["rollout", "promote", "shop"])?;
    fleet.wait_for_rows("shop", &["b Failed ImagePullBackOff", "a Ready"])?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    fleet.wait_for_rows("shop", &["a Ready", "b Ready"])?;
    for member in [&a, &b] {
        assert_eq!(secret_in_use(member, "shop")?, copy);
        assert_eq!(member.get(&format!("secrets/{copy}"))?["data"]["key"], "b25l");
    }
    wait::until_equal("b to be as it was", untouched, || b.uids("shop"))?;
    fleet.delete("shop")?;

    fleet.create_ready("cart", reading("new"))?;
    let running = a.uids("cart")?;
    let replaced = secret("new", "three", false).to_string();
    fleet.cluster.kubectl_with(&["-n", &fleet.namespace, "replace"], &replaced)?;
    let delivered = || Ok(condition(&fleet.app("cart")?["status"], "SecretsDelivered")["reason"].clone());
    wait::until_equal("the condition", "SecretWithdrawn", delivered)?;
    fleet.wait_for_warning("cart", "the Secret new is no longer delivered")?;
    assert_says(fleet.doctor()?.0, "the Secret new is no longer delivered");
    fleet.wait_for("cart", "Ready")?;
    assert_eq!(a.uids("cart")?, running);
    fleet.kubectl(&["label", "secret/new", "flotilla.dev/deliver=true"])?;
    wait::until_equal("the condition to go", Value::Null, delivered)?;

    fleet.cluster.create(&secrets_path(&fleet), &secret("large", &"x".repeat(700 * 1024), true))?;
    fleet.create("heavy", reading("large"))?;
    let message = fleet.wait_for("heavy", "RolloutHalted")?["clusters"][0]["message"].to_string();
    ["the Secret large", "768 KiB"].into_iter().for_each(|words| assert_says(&message, words));
    assert!(!message.contains("image"), "{message}");

    fleet.hub.args.retain(|flag| flag != "--deliver-secrets");
    fleet.hub.restart()?;
    let mut spec = reading("new");
    spec["image"] = json!("undelivered:never-ready");
    spec["placement"] = json!({"clusters": ["a"]});
    fleet.create("undelivered", spec)?;
    let waiting = json!({"reason": "CreateContainerConfigError", "message": "secret \"new\" not found"});
    let container = json!({"name": "app", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    wait::until("a pod", || {
        let pod = a.list("pods", "undelivered")?.pop().context("there is none")?;
        let path = a.path(&format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap()));
        a.cluster.patch(&path, &json!({"status": {"containerStatuses": [container]}}))
    })?;
    fleet.wait_for_warning("undelivered", "the hub does not deliver the Secret new")?;
    assert_says(fleet.doctor()?.0, "labelled for delivery, but the hub delivers no Secrets");
    Ok(())
}
