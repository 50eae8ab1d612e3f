//! The agent reverts drift in an app's children, with or without a hub.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, name_of, spec};

/// Returns every field that the manual edits below could change.
fn editable_fields(member: &TestMember) -> Result<Value> {
    let deployment = member.get("deployments/shop")?;
    let service = member.get("services/shop")?;
    let config_data: Value =
        member.list("configmaps", "shop")?.iter().map(|config_map| config_map["data"].clone()).collect();
    Ok(json!([
        deployment["spec"],
        deployment["metadata"]["labels"],
        service["spec"]["ports"],
        service["spec"]["selector"],
        service["metadata"]["labels"],
        config_data,
    ]))
}

#[test]
fn manual_edits_and_deletions_are_reverted_while_the_hub_is_down() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec().replicas(2).config("A", "b"))?;
    fleet.hub.stop()?;
    let desired = editable_fields(&a)?;
    let deployment_uid = a.get("deployments/shop")?["metadata"]["uid"].take();
    let config_map = format!("configmap/{}", name_of(&a.list("configmaps", "shop")?[0]));

    let expect_reverted = |kubectl_args: &[&str]| {
        a.kubectl(kubectl_args)?;
        wait::until_equal(&format!("{kubectl_args:?} to be reverted"), desired.clone(), || {
            editable_fields(&a)
        })
    };
    let set_port =
        |path: &str, port: u16| json!([{"op": "replace", "path": path, "value": port}]).to_string();
    expect_reverted(&["set", "image", "deployment/shop", "app=other:1"])?;
    expect_reverted(&["scale", "deployment/shop", "--replicas=0"])?;
    expect_reverted(&["set", "env", "deployment/shop", "DEBUG=1"])?;
    expect_reverted(&["label", "deployment/shop", "flotilla.dev/fleet-", "flotilla.dev/app-"])?;
    expect_reverted(&["label", "--overwrite", "service/shop", "flotilla.dev/app=other"])?;
    expect_reverted(&["patch", "service/shop", "--type=json", "-p", &set_port("/spec/ports/0/port", 81)])?;
    expect_reverted(&["patch", &config_map, "-p", r#"{"data": {"A": "changed", "B": "added"}}"#])?;
    let other_manager = "--field-manager=some-tool";
    expect_reverted(&["patch", &config_map, other_manager, "-p", r#"{"data": {"A": "changed"}}"#])?;
    for (child, path) in [
        ("service/shop", "/spec/ports/0/port"),
        ("deployment/shop", "/spec/template/spec/containers/0/ports/0/containerPort"),
    ] {
        expect_reverted(&["patch", child, other_manager, "--type=json", "-p", &set_port(path, 82)])?;
    }
    assert_eq!(a.get("deployments/shop")?["metadata"]["uid"], deployment_uid);

    for child in [&config_map, "service/shop", "deployment/shop"] {
        expect_reverted(&["delete", child])?;
    }
    expect_reverted(&["delete", "deployment/shop", "--cascade=foreground"])?;
    a.assert_no_deletions()?;
    assert!(a.agent.metric("flotilla_agent_repairs_total")? >= 12);
    Ok(())
}

#[test]
fn a_rollout_restart_another_controllers_fields_and_a_users_service_are_kept() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    a.kubectl(&["expose", "deployment/shop", "--name=theirs"])?;
    a.kubectl(&["rollout", "restart", "deployment/shop"])?;
    a.kubectl(&["annotate", "deployment/shop", "--field-manager=some-controller", "theirs=kept"])?;
    // This edit makes the agent repair the Deployment.
    a.kubectl(&["set", "image", "deployment/shop", "app=other:1"])?;
    a.wait_for_image("shop", "shop:1")?;

    let deployment = a.get("deployments/shop")?;
    assert_eq!(deployment["metadata"]["annotations"]["theirs"], "kept");
    let pod_annotations = &deployment["spec"]["template"]["metadata"]["annotations"];
    assert!(pod_annotations["kubectl.kubernetes.io/restartedAt"].is_string());

    fleet.delete_app("shop")?;
    assert_eq!(a.get("services/shop")?, Value::Null);
    assert_ne!(a.get("services/theirs")?, Value::Null);
    Ok(())
}

#[test]
fn an_agent_that_restarts_without_a_hub_recreates_a_deleted_deployment() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut a = fleet.join("a")?;
    fleet.deploy_each(&["shop", "other"])?;
    let other_uids = a.uids("other")?;

    // The agent restarts with no connection and no join token.
    a.cut_network();
    a.agent.kill();
    a.agent.env.clear();
    a.agent.start()?;
    a.delete("deployments/shop")?;
    a.wait_for_field("deployments/shop", "/status/availableReplicas", 1)?;

    // It also notices a deletion that happened while it was down.
    a.agent.kill();
    a.delete("deployments/shop")?;
    a.agent.start()?;
    a.wait_for_field("deployments/shop", "/status/availableReplicas", 1)?;
    assert_eq!(a.agent.metric("flotilla_agent_connected")?, 0);

    fleet.wait_for_reason("shop", "ClustersUnreachable")?;
    a.restore_network();
    fleet.wait_until_ready("shop")?;
    assert_eq!(a.uids("other")?, other_uids);
    a.assert_no_deletions()
}
