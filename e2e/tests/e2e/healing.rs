//! The agent keeps children as they should be, with or without a hub.

use anyhow::{Result, ensure};
use flotilla_e2e::{relay::Wire, wait};
use serde_json::{Value, json};

use crate::rig::{Fleet, Member};

/// All that a hand edit below could change.
fn shape(member: &Member) -> Result<Value> {
    let (deployment, service) = (member.get("deployments/shop")?, member.get("services/shop")?);
    let configs: Value =
        member.list("configmaps", "shop")?.iter().map(|config| config["data"].clone()).collect();
    Ok(json!([
        deployment["spec"],
        deployment["metadata"]["labels"],
        service["spec"]["ports"],
        service["spec"]["selector"],
        service["metadata"]["labels"],
        configs,
    ]))
}

#[test]
fn deletions_and_hand_edits_are_undone_with_the_hub_down() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({"replicas": 2, "config": {"A": "b"}}))?;
    fleet.hub.stop()?;
    let (wanted, uid) = (shape(&a)?, a.get("deployments/shop")?["metadata"]["uid"].clone());
    let config =
        format!("configmap/{}", a.list("configmaps", "shop")?[0]["metadata"]["name"].as_str().unwrap());

    let undone = |edit: &[&str]| {
        a.kubectl(edit)?;
        wait::until_equal(&format!("{edit:?} to be undone"), wanted.clone(), || shape(&a))
    };
    undone(&["set", "image", "deployment/shop", "app=other:1"])?;
    undone(&["scale", "deployment/shop", "--replicas=0"])?;
    undone(&["set", "env", "deployment/shop", "DEBUG=1"])?;
    undone(&["label", "deployment/shop", "flotilla.dev/fleet-", "flotilla.dev/app-"])?;
    undone(&["label", "--overwrite", "service/shop", "flotilla.dev/app=other"])?;
    undone(&[
        "patch",
        "service/shop",
        "--type=json",
        "-p",
        r#"[{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]"#,
    ])?;
    undone(&["patch", &config, "-p", r#"{"data": {"A": "changed", "B": "added"}}"#])?;
    undone(&["patch", &config, "--field-manager=some-tool", "-p", r#"{"data": {"A": "changed"}}"#])?;
    for (child, ports) in [
        ("service/shop", "/spec/ports/0/port"),
        ("deployment/shop", "/spec/template/spec/containers/0/ports/0/containerPort"),
    ] {
        let renumber = json!([{"op": "replace", "path": ports, "value": 82}]).to_string();
        undone(&["patch", child, "--field-manager=some-tool", "--type=json", "-p", &renumber])?;
    }
    assert_eq!(a.get("deployments/shop")?["metadata"]["uid"], uid);
    for child in [&config, "service/shop", "deployment/shop"] {
        undone(&["delete", child])?;
    }
    undone(&["delete", "deployment/shop", "--cascade=foreground"])?;
    assert_eq!(a.deletions()?, [] as [&str; 0]);
    assert!(a.agent.metric("flotilla_agent_repairs_total")? >= 12);
    Ok(())
}

#[test]
fn a_rollout_restart_another_controllers_fields_and_a_users_own_service_stay() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    a.kubectl(&["expose", "deployment/shop", "--name=theirs"])?;
    a.kubectl(&["rollout", "restart", "deployment/shop"])?;
    a.kubectl(&["annotate", "deployment/shop", "--field-manager=some-controller", "theirs=kept"])?;
    a.kubectl(&["set", "image", "deployment/shop", "app=other:1"])?;
    a.wait_for_image("shop", "shop:1")?;

    let deployment = a.get("deployments/shop")?;
    assert_eq!(deployment["metadata"]["annotations"]["theirs"], "kept");
    assert!(
        deployment["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
            .is_string()
    );
    fleet.delete("shop")?;
    assert_eq!([a.get("services/shop")?.is_null(), a.get("services/theirs")?.is_null()], [true, false]);
    Ok(())
}

#[test]
fn an_agent_restarted_while_cut_off_puts_a_deployment_back_before_the_hub_is_back() -> Result<()> {
    let fleet = Fleet::start()?;
    let mut a = fleet.join("a")?;
    ["shop", "other"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    let other = a.uids("other")?;
    let is_back = |a: &Member| {
        wait::until("the Deployment to come back", || {
            ensure!(a.get("deployments/shop")?["status"]["availableReplicas"] == 1, "it has not");
            Ok(())
        })
    };

    a.relay.set(Wire::Cut);
    a.agent.kill();
    a.agent.env.clear();
    a.agent.start()?;
    a.cluster.delete(&a.path("deployments/shop"))?;
    is_back(&a)?;

    // And one that went while no agent was watching.
    a.agent.kill();
    a.cluster.delete(&a.path("deployments/shop"))?;
    a.agent.start()?;
    is_back(&a)?;
    assert_eq!(a.agent.metric("flotilla_agent_connected")?, 0);

    fleet.wait_for("shop", "ClustersUnreachable")?;
    a.relay.set(Wire::Open);
    fleet.wait_for("shop", "Ready")?;
    assert_eq!((a.uids("other")?, a.deletions()?), (other, vec![]));
    Ok(())
}
