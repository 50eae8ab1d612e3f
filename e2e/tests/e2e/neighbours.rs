//! The agent shares its cluster: with autoscalers, with admission policies, and with what was there before.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Fleet, assert_says, items};

#[test]
fn an_autoscaler_takes_the_count_over_with_no_dip_whether_ours_or_anothers() -> Result<()> {
    let fleet = Fleet::start()?;
    let mut a = fleet.join("a")?;
    for app in ["ours", "theirs"] {
        fleet.create_ready(app, json!({"replicas": 10}))?;
        if app == "ours" {
            fleet.edit(app, json!({"autoscaling": {"enabled": true, "maxReplicas": 20}}))?;
        } else {
            a.kubectl(&["autoscale", "deployment/theirs", "--name=other", "--max=20"])?;
        }
        let deployment = format!("deployments/{app}");
        wait::until("the hand-over", || {
            let fields = a.get(&deployment)?["metadata"]["managedFields"].take();
            ensure!(
                items(&fields).iter().all(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()),
                "the agent still owns the count"
            );
            Ok(())
        })?;
        fleet.wait_for(app, "Ready")?;
        assert_eq!(a.get(&deployment)?["spec"]["replicas"], 10);

        a.kubectl(&["scale", &deployment, "--replicas=15"])?;
        wait::until_equal("the hub to show it", "15/15", || {
            Ok(fleet.app(app)?["status"]["columns"]["replicas"].take())
        })?;
        assert!(!a.kubectl(&["get", "events"])?.contains(&format!("Scaled down replica set {app}")));
        fleet.edit(app, json!({"image": "next:2"}))?;
        a.agent.restart()?;
        fleet.wait_for(app, "Ready")?;
        assert_eq!(
            json!([a.get(&deployment)?["spec"]["replicas"], a.container(app)?["image"]]),
            json!([15, "next:2"])
        );
    }
    a.kubectl(&["scale", "deployment/ours", "--replicas=0"])?;
    wait::until_equal("the autoscaler's minimum", 1, || {
        Ok(a.get("deployments/ours")?["spec"]["replicas"].take())
    })?;
    Ok(())
}

#[test]
fn a_mutating_policy_causes_no_loop_and_a_hand_edit_is_undone_and_announced() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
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
    a.cluster.create(&format!("{root}/mutatingadmissionpolicies"), &json!({"metadata": {"name": name}, "spec": {"matchConstraints": constraints, "mutations": mutations, "reinvocationPolicy": "Never"}}))?;
    a.cluster.create(
        &format!("{root}/mutatingadmissionpolicybindings"),
        &json!({"metadata": {"name": name}, "spec": {"policyName": name}}),
    )?;
    fleet.create_ready("probe", json!({"replicas": 0}))?;
    wait::until("the policy", || {
        ensure!(
            a.kubectl(&["create", "deployment", "x", "--image=x", "--dry-run=server", "-o", "yaml"])?
                .contains("sidecar"),
            "not in force"
        );
        Ok(())
    })?;

    fleet.create_ready("shop", json!({}))?;
    let images = || {
        let containers = a.get("deployments/shop")?["spec"]["template"]["spec"]["containers"].take();
        Ok(items(&containers)
            .iter()
            .map(|c| (c["name"].as_str().unwrap().to_owned(), json!([c["image"], c["env"]])))
            .collect::<Value>())
    };
    let mutated = json!({"app": ["mirror/shop:1", null], "sidecar": ["sidecar:1", null]});
    assert_eq!(images()?, mutated);
    a.kubectl(&["set", "env", "deployment/shop", "-c", "app", "DEBUG=1"])?;
    wait::until_equal("the repair", mutated, images)?;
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
    fleet.wait_for("shop", "Ready")?;
    let writes = a.writes()?;
    fleet.let_renewals_pass(2)?;
    assert_eq!(a.writes()?, writes);
    Ok(())
}

#[test]
fn a_fight_slows_down_and_names_the_other_side() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    wait::until("the agent to back off", || {
        a.cluster.patch(
            &a.path("services/shop?fieldManager=rival"),
            &json!({"spec": {"selector": {"flotilla.dev/app": "rival"}}}),
        )?;
        let status = fleet.app("shop")?["status"].to_string();
        ensure!(status.contains("\"Fight\"") && status.contains("rival changed spec.selector"), "{status}");
        Ok(())
    })?;
    fleet.wait_for("shop", "Ready").map(drop)
}

#[test]
fn a_running_app_is_imported_left_alone_adopted_with_no_gap_and_kept() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    a.cluster.create(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": fleet.namespace, "labels": {"flotilla.dev/allow": "true"}}}),
    )?;
    a.kubectl(&["create", "deployment", "shop", "--image=web:1", "--port=80", "--replicas=2"])?;
    a.kubectl(&["expose", "deployment/shop", "--type=NodePort"])?;
    a.kubectl(&["rollout", "status", "deployment/shop"])?;
    let addresses = || {
        a.get("services/shop").map(|service| {
            json!([
                service["metadata"]["uid"],
                service["spec"]["clusterIP"],
                service["spec"]["ports"][0]["nodePort"]
            ])
        })
    };
    let (before, uid) = (addresses()?, a.get("deployments/shop")?["metadata"]["uid"].take());

    let imported: Value = serde_json::from_str(&fleet.cli(&[
        "import",
        "deployment/shop",
        "-o",
        "json",
        "--kubeconfig",
        a.cluster.kubeconfig.to_str().unwrap(),
    ])?)?;
    let mut spec = imported["items"][0]["spec"].clone();
    // Without these, only adoption itself can keep the pods selected and the port open.
    (spec["podLabels"], spec["service"]["ports"][0]["nodePort"], spec["image"]) =
        (Value::Null, Value::Null, json!("web:never-ready"));
    (spec["ports"][0]["name"], spec["service"]["ports"][0]["targetPort"]) = (json!("http"), json!("http"));
    spec["disruptionBudget"] = json!({"maxUnavailable": 1});
    fleet.create("shop", flotilla_crds::without_nulls(spec))?;
    fleet.wait_for_rows("shop", &["a Failed Conflict"])?;
    assert_eq!(
        (&a.container("shop")?["image"], a.kubectl(&["get", "pdb", "-o", "name"])?.as_str()),
        (&json!("web:1"), "")
    );

    fleet.edit("shop", json!({"adopt": true}))?;
    fleet.wait_for_rows("shop", &["a Progressing RollingOut"])?;
    let deployment = a.get("deployments/shop")?;
    assert_eq!(items(&deployment["spec"]["template"]["spec"]["containers"]).len(), 1);
    assert_eq!(
        json!([
            deployment["spec"]["template"]["metadata"]["labels"]["app"],
            deployment["status"]["availableReplicas"]
        ]),
        json!(["shop", 2])
    );
    let service = a.get("services/shop")?["spec"].take();
    assert_eq!(json!([service["selector"], service["ports"][0]["targetPort"]]), json!([{"app": "shop"}, 80]));

    fleet.edit("shop", json!({"image": "web:2"}))?;
    wait::until_equal("our selector", json!({"flotilla.dev/app": "shop"}), || {
        Ok(a.get("services/shop")?["spec"]["selector"].take())
    })?;
    fleet.edit("shop", json!({"deletionPolicy": "Keep"}))?;
    fleet.wait_for("shop", "Ready")?;
    let running = a.uids("shop")?;
    fleet.delete("shop")?;
    let deployment = a.get("deployments/shop")?;
    assert_eq!((addresses()?, &deployment["metadata"]["uid"], a.uids("shop")?), (before, &uid, running));
    assert_says(&deployment["spec"]["selector"], r#"{"matchLabels":{"app":"shop"}}"#);
    assert!(!deployment["metadata"]["labels"].to_string().contains("flotilla"));
    Ok(())
}
