//! The agent shares its objects with admission policies and other controllers.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, items, spec, wait_until_true};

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
