//! The recipes of `docs/guides/fitting-in.md`: ClusterProfiles, and joining clusters as Cluster API makes them.
//!
//! The other projects' CRDs are stand-ins that accept any field, and no controller of theirs runs.

use anyhow::{Context, Result};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use flotilla_e2e::{chart, cluster::Cluster, programs::Daemon, shell::Shell, wait};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::harness::{Guide, TestFleet, assert_contains, condition, install_any_field_crd, items, spec};

#[test]
fn each_member_has_a_cluster_profile_that_follows_it_and_another_managers_is_left_alone() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    let value = format!("--set=clusterProfiles.namespace={}", fleet.namespace);
    chart::grant_roles(&fleet.sandbox, &fleet.cluster, "flotilla-hub", DEFAULT_NAMESPACE, &[&value])?;
    fleet.hub.set_flag("--cluster-profile-namespace", &fleet.namespace);
    fleet.hub.start()?;
    // A missing CRD holds up no app.
    let mut a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    assert_contains(fleet.hub.full_log(), "whose CRD must be installed");
    install_any_field_crd(&fleet.cluster, "multicluster.x-k8s.io/v1alpha1", "ClusterProfile")?;

    let path = format!("/apis/multicluster.x-k8s.io/v1alpha1/namespaces/{}/clusterprofiles", fleet.namespace);
    let foreign = json!({
        "apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ClusterProfile", "metadata": {"name": "b"},
        "spec": {"clusterManager": {"name": "another"}},
    });
    let foreign = fleet.cluster.create(&path, &foreign)?;
    fleet.invite("b")?;
    let wait_for_profile = |labels: Value, health: &str| {
        let version = a.cluster.get("/version")?["gitVersion"].take();
        let spec = json!({"displayName": "a", "clusterManager": {"name": "flotilla"}});
        wait::until_equal("the profile", json!([labels, spec, version, health]), || {
            let profile = fleet.cluster.get(&format!("{path}/a"))?;
            let (status, labels) = (&profile["status"], &profile["metadata"]["labels"]);
            let health = condition(status, "ControlPlaneHealthy");
            Ok(json!([labels, profile["spec"], status["version"]["kubernetes"], health["status"]]))
        })
    };
    wait_for_profile(json!({"name": "a", "x-k8s.io/cluster-manager": "flotilla"}), "True")?;
    fleet.label_member("a", "name", Value::Null)?;
    fleet.label_member("a", "region", "eu")?;
    let labels = json!({"region": "eu", "x-k8s.io/cluster-manager": "flotilla"});
    wait_for_profile(labels.clone(), "True")?;
    fleet.cluster.delete(&format!("{path}/a"))?;
    wait_for_profile(labels.clone(), "True")?;
    let at_rest = fleet.cluster.get(&format!("{path}/a"))?;
    fleet.wait_for_lease_renewals(1)?;
    assert_eq!(fleet.cluster.get(&format!("{path}/a"))?, at_rest);
    a.cut_network();
    wait_for_profile(labels, "Unknown")?;

    a.agent.stop()?;
    for name in ["a", "b"] {
        fleet.cli(&["cluster", "remove", name])?;
    }
    wait::until_equal("the profiles", json!([foreign]), || Ok(fleet.cluster.get(&path)?["items"].take()))
}

#[test]
fn a_cluster_that_gets_the_resource_set_joins_under_its_own_name_with_its_declared_labels() -> Result<()> {
    let fleet = TestFleet::start()?;
    install_any_field_crd(&fleet.cluster, "addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet")?;
    let page = include_str!("../../../docs/guides/fitting-in.md");
    let recipe =
        page.split("\n## ").find(|section| section.starts_with("Joining clusters")).context("no recipe")?;
    let shell = Shell::new(&fleet.sandbox, &[&fleet.cluster])?;
    let recipe = recipe.replace("agent.yaml", &fleet.file_path("agent.yaml")?);
    Guide::new(&recipe, &shell).follow_to_end()?;
    fleet.create_app("shop", spec().set("placement.selector.matchLabels.region", "eu"))?;

    // As Cluster API does, create each object of each Secret that the set names.
    let workload = Cluster::start(&fleet.sandbox, "edge-1")?;
    let set = fleet
        .cluster
        .get("/apis/addons.cluster.x-k8s.io/v1beta2/namespaces/default/clusterresourcesets/flotilla-agent")?;
    for resource in items(&set["spec"]["resources"]) {
        let path = format!("/api/v1/namespaces/default/secrets/{}", resource["name"].as_str().unwrap());
        let secret: Secret = serde_json::from_value(fleet.cluster.get(&path)?)?;
        assert_eq!(secret.type_.as_deref(), Some("addons.cluster.x-k8s.io/resource-set"));
        for manifests in secret.data.unwrap().into_values() {
            workload.kubectl_with(&["create"], &String::from_utf8(manifests.0)?)?;
        }
    }

    // No pod runs here, so the agent is a process with its Deployment's arguments and token.
    let deployment = workload.get("/apis/apps/v1/namespaces/flotilla-system/deployments/flotilla-agent")?;
    let token: Secret = serde_json::from_value(
        workload.get("/api/v1/namespaces/flotilla-system/secrets/flotilla-agent-token")?,
    )?;
    let mut agent = Daemon::agent(&fleet.sandbox, "edge-agent", &workload, DEFAULT_NAMESPACE)?;
    agent.args =
        serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone())?;
    agent.unset_flag("--admin-listen");
    agent.set_flag("--token-file", fleet.sandbox.write("token", &token.data.unwrap()["token"].0)?.display());
    agent.launch()?.wait_for_log("no Node has the annotation")?;
    let annotations = json!({"cluster.x-k8s.io/cluster-name": "edge-1"});
    workload.create("/api/v1/nodes", &json!({"metadata": {"name": "node", "annotations": annotations}}))?;

    fleet.wait_until_connected("edge-1")?;
    fleet.wait_for_cluster_states("shop", &["edge-1 Progressing RollingOut"])
}
