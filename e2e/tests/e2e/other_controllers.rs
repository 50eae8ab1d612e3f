//! The agent shares its objects with autoscalers, admission policies and other controllers.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, items, spec, wait_until_true};

#[test]
fn any_autoscaler_takes_over_the_replica_count_without_a_scale_down() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut a = fleet.join("a")?;
    // One app gets its autoscaler from its spec, and the other from a user of the member.
    for app in ["ours", "theirs"] {
        fleet.deploy(app, spec().replicas(10))?;
        if app == "ours" {
            fleet
                .patch_app(app, spec().set("autoscaling.enabled", true).set("autoscaling.maxReplicas", 20))?;
        } else {
            a.kubectl(&["autoscale", "deployment/theirs", "--name=other", "--max=20"])?;
        }
        let deployment = format!("deployments/{app}");
        wait::until("the agent to give up spec.replicas", || {
            let fields = a.get(&deployment)?["metadata"]["managedFields"].take();
            ensure!(
                items(&fields).iter().all(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()),
                "the agent still owns the count"
            );
            Ok(())
        })?;
        fleet.wait_until_ready(app)?;
        assert_eq!(a.get(&deployment)?["spec"]["replicas"], 10);

        // The autoscaler's count survives a release and a restart of the agent.
        a.kubectl(&["scale", &deployment, "--replicas=15"])?;
        fleet.wait_for_status(app, "/columns/replicas", "15/15")?;
        assert!(!a.kubectl(&["get", "events"])?.contains(&format!("Scaled down replica set {app}")));
        fleet.set_image(app, "next:2")?;
        a.agent.restart()?;
        fleet.wait_until_ready(app)?;
        assert_eq!(json!([a.get(&deployment)?["spec"]["replicas"], a.image(app)?]), json!([15, "next:2"]));
    }

    // An autoscaler ignores a Deployment with no replicas, so the agent restores the minimum.
    a.kubectl(&["scale", "deployment/ours", "--replicas=0"])?;
    a.wait_for_field("deployments/ours", "/spec/replicas", 1)
}

/// Installs a policy that adds a sidecar to each Deployment in the test's namespace, and prefixes the app's image.
fn install_mutating_policy(fleet: &TestFleet, member: &TestMember) -> Result<()> {
    let (root, name) = ("/apis/admissionregistration.k8s.io/v1beta1", &fleet.namespace);
    let containers = r#"[Object.spec.template.spec.containers{name: "sidecar", image: "sidecar:1"}] + object.spec.template.spec.containers
        .filter(c, c.name == "app" && !c.image.startsWith("mirror/")).map(c, Object.spec.template.spec.containers{name: c.name, image: "mirror/" + c.image})"#;
    let expression = format!(
        "Object{{spec: Object.spec{{template: Object.spec.template{{spec: Object.spec.template.spec{{containers: {containers}}}}}}}}}"
    );
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "resourceRules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE", "UPDATE"]}],
    });
    let mutations =
        json!([{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}]);
    let policy =
        json!({"matchConstraints": constraints, "mutations": mutations, "reinvocationPolicy": "Never"});
    member.cluster.create(
        &format!("{root}/mutatingadmissionpolicies"),
        &json!({"metadata": {"name": name}, "spec": policy}),
    )?;
    member.cluster.create(
        &format!("{root}/mutatingadmissionpolicybindings"),
        &json!({"metadata": {"name": name}, "spec": {"policyName": name}}),
    )?;
    Ok(())
}

#[test]
fn a_mutating_policy_causes_no_write_loop_and_a_manual_edit_is_reverted_with_an_event() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    install_mutating_policy(&fleet, &a)?;
    // This app makes the agent create the namespace, which the dry run needs.
    fleet.deploy("probe", spec().replicas(0))?;
    let dry_run = ["create", "deployment", "x", "--image=x", "--dry-run=server", "-o", "yaml"];
    wait_until_true("the policy to take effect", || Ok(a.kubectl(&dry_run)?.contains("sidecar")))?;

    fleet.deploy("shop", spec())?;
    let images_and_env = || {
        let containers = a.get("deployments/shop")?["spec"]["template"]["spec"]["containers"].take();
        Ok(items(&containers)
            .iter()
            .map(|container| {
                (
                    container["name"].as_str().unwrap().to_owned(),
                    json!([container["image"], container["env"]]),
                )
            })
            .collect::<Value>())
    };
    let mutated = json!({"app": ["mirror/shop:1", null], "sidecar": ["sidecar:1", null]});
    assert_eq!(images_and_env()?, mutated);
    a.kubectl(&["set", "env", "deployment/shop", "-c", "app", "DEBUG=1"])?;
    wait::until_equal("the repair", mutated, images_and_env)?;
    wait::until("the Event", || {
        let events = a.kubectl(&["get", "events", "--field-selector=reason=Repaired"])?;
        ensure!(
            events.contains(
                "because kubectl-set changed spec.template.spec.containers[name:app].env[name:DEBUG]"
            ),
            "{events}"
        );
        Ok(())
    })?;
    fleet.wait_until_ready("shop")?;
    let writes = a.writes()?;
    fleet.wait_for_lease_renewals(2)?;
    assert_eq!(a.writes()?, writes);
    Ok(())
}

#[test]
fn the_agent_backs_off_from_a_competing_controller_and_names_it() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    wait::until("the agent to back off", || {
        a.cluster.patch(
            &a.path("services/shop?fieldManager=rival"),
            &json!({"spec": {"selector": {"flotilla.dev/app": "rival"}}}),
        )?;
        let status = fleet.app("shop")?["status"].to_string();
        ensure!(status.contains("\"Fight\"") && status.contains("rival changed spec.selector"), "{status}");
        Ok(())
    })?;
    fleet.wait_until_ready("shop").map(drop)
}
