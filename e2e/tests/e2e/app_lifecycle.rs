//! A WebApp becomes children on its clusters, and every later change reaches them.

use anyhow::{Result, ensure};
use flotilla_e2e::{wait, workspace};
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains, condition, items, shared_cluster, spec};

/// Replaces each run of white space with one space, so that a table's column widths do not matter.
fn collapse_spaces(table: String) -> String {
    table.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_example_manifests_run_on_the_clusters_that_they_select() -> Result<()> {
    let fleet = TestFleet::start()?;
    let fra = fleet.join_cluster("fra-1", shared_cluster("a"))?;
    let ams = fleet.join_cluster("ams-1", shared_cluster("b"))?;
    fleet.kubectl(&["label", "fmc", "--all", "flotilla.dev/default=true"])?;
    fleet.kubectl(&["label", "fmc", "ams-1", "env=prod"])?;
    fleet.kubectl(&["apply", "-f", workspace().join("examples").to_str().unwrap()])?;
    fleet.kubectl(&["wait", "--for=condition=Ready", "wa", "--all", "--timeout=90s"])?;

    // Ready means that the children are in place, so these checks do not wait.
    let deployment_counts =
        |app| anyhow::Ok([fra.list("deployments", app)?.len(), ams.list("deployments", app)?.len()]);
    assert_eq!(deployment_counts("hello")?, [1, 1]);
    assert_eq!(deployment_counts("shop")?, [0, 1]);
    assert_eq!(deployment_counts("worker")?, [1, 0]);

    let hello = fra.get("deployments/hello")?;
    assert_eq!(hello["status"]["availableReplicas"], 3);
    assert_eq!(hello["spec"]["selector"], json!({"matchLabels": {"flotilla.dev/app": "hello"}}));
    assert_eq!(
        fra.get("services/hello")?["spec"]["ports"],
        json!([{"name": "http", "port": 8080, "protocol": "TCP", "targetPort": "http"}])
    );
    assert_eq!(fra.get("services/worker")?, Value::Null);
    assert_eq!(fra.container("worker")?["readinessProbe"], Value::Null);

    let container = ams.container("shop")?;
    let config_map = &ams.list("configmaps", "shop")?[0];
    assert_eq!(config_map["data"], json!({"CURRENCY": "EUR", "LOG_LEVEL": "info"}));
    assert_eq!(container["envFrom"], json!([{"configMapRef": {"name": config_map["metadata"]["name"]}}]));
    assert_eq!(container["env"][0]["valueFrom"]["fieldRef"]["fieldPath"], "metadata.name");
    assert_eq!(container["readinessProbe"]["tcpSocket"]["port"], 8080);
    let namespace = ams.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?;
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "baseline");

    // kubectl and flotilla show the apps.
    assert_contains(
        collapse_spaces(fleet.kubectl(&["get", "wa"])?),
        "NAME IMAGE CLUSTERS REPLICAS REVISION STATUS AGE forum nginxinc/nginx-unprivileged:1.27 2/2 2/2 1 Ready",
    );
    assert_contains(
        collapse_spaces(fleet.cli(&["status"])?),
        "shop registry.example.com/shop:1.8.2 1/1 2/2 1 Ready",
    );
    assert_contains(collapse_spaces(fleet.cli(&["status", "hello"])?), "ams-1 Ready 1 3/3 fra-1 Ready 1 3/3");
    assert_eq!(fleet.cli(&["status", "--problems"])?, "Every app is Ready.\n");
    wait::until("the Events", || {
        let description = collapse_spaces(fleet.kubectl(&["describe", "wa", "hello"])?);
        let events = ["Placed on ams-1, fra-1, with 3 replicas each", "flotilla-hub Ready on 2 clusters"];
        ensure!(events.iter().all(|event| description.contains(event)), "{description}");
        Ok(())
    })?;

    // They also show the clusters.
    fleet.wait_for_member_status("fra-1", "apps", 4)?;
    let kubernetes_version = fra.cluster.get("/version")?["gitVersion"].as_str().unwrap().to_owned();
    assert_contains(
        collapse_spaces(fleet.kubectl(&["get", "fmc"])?),
        &format!("fra-1 True True Open 4 {kubernetes_version} {}", env!("CARGO_PKG_VERSION")),
    );
    let list = fleet.cli_json(&["cluster", "list", "-l", "env=prod"])?;
    assert_eq!(list["stale"], false);
    assert_eq!(items(&list["clusters"]).len(), 1);
    assert_eq!(list["clusters"][0]["name"], "ams-1");
    Ok(())
}

#[test]
fn scaling_and_edits_reach_the_member_and_old_config_stays_while_old_pods_run() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec().config("GREETING", "hi"))?;
    let watch = fleet.sandbox.spawn("watch", &mut fleet.cli_command(&["status", "shop", "--watch"])?)?;
    watch.wait_for_log("1/1 ready")?;

    fleet.kubectl(&["scale", "wa/shop", "--replicas=4", "--timeout=60s"])?;
    let status = fleet.wait_until_ready("shop")?;
    assert_eq!(status["revision"], 1);
    assert_eq!(status["readyReplicas"], 4);
    assert_eq!(status["replicasPerCluster"], 4);
    watch.wait_for_log("4/4 ready")?;

    // The old pods stay ready, which must not make the new revision Ready.
    let special_characters = "\"quotes\" $(x) ${y} <b> \u{1b}[2J 東京\n";
    fleet.patch_app("shop", spec().image("shop:never-ready").config("GREETING", special_characters))?;
    a.wait_for_image("shop", "shop:never-ready")?;
    fleet.wait_for_cluster_states("shop", &["a Progressing RollingOut"])?;
    let error = fleet.kubectl(&["wait", "--for=condition=Ready", "wa/shop", "--timeout=1s"]).unwrap_err();
    assert_contains(error, "timed out");
    let status = fleet.wait_for_reason("shop", "Progressing")?;
    assert_eq!(status["revision"], 2);
    assert_eq!(status["stableRevision"], 1);
    assert_eq!(condition(&status, "Reconciling")["status"], "True");
    assert_eq!(a.list("configmaps", "shop")?.len(), 2);

    let status = fleet.roll_out("shop", spec().image("shop:2").set("ports", json!([])))?;
    assert_eq!(status["stableRevision"], 3);
    assert_eq!(items(&status["conditions"]).len(), 1);
    wait::until_equal("the old ConfigMap to be pruned", json!([{"GREETING": special_characters}]), || {
        let config_maps = a.list("configmaps", "shop")?;
        Ok(config_maps.iter().map(|config_map| config_map["data"].clone()).collect::<Value>())
    })?;
    wait::until_equal("the Service to be pruned", Value::Null, || a.get("services/shop"))?;

    fleet.delete_app("shop")?;
    assert_eq!(a.list("deployments", "shop")?, [] as [Value; 0]);
    a.wait_until_removed("shop")?;
    fleet.wait_for_no_tombstones()
}

#[test]
fn an_app_follows_cluster_labels_and_leaves_a_cluster_only_once_its_replacement_is_ready() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let mut b = fleet.join("b")?;

    fleet.create_app("shop", spec().on_clusters_labelled("env", "prod"))?;
    let status = fleet.wait_for_reason("shop", "NoClusters")?;
    assert_contains(
        &condition(&status, "Stalled")["message"],
        "no joined cluster matches the selector env=prod",
    );
    fleet.label_member("a", "env", "prod")?;
    fleet.wait_for_cluster_states("shop", &["a Ready"])?;
    let uids = a.uids("shop")?;

    // A typo in the selector removes nothing.
    fleet.patch_app("shop", spec().on_clusters_labelled("env", "prdo"))?;
    fleet.wait_for_reason("shop", "NoClusters")?;
    fleet.wait_for_cluster_states("shop", &["a Leaving AwaitingApproval"])?;
    fleet.roll_out("shop", spec().on_clusters_labelled("env", "prod"))?;
    assert_eq!(a.uids("shop")?, uids);

    b.agent.stop()?;
    fleet.label_member("b", "env", "prod")?;
    fleet.label_member("a", "env", Value::Null)?;
    fleet.wait_for_cluster_states(
        "shop",
        &["b Unreachable AgentUnreachable", "a Leaving AwaitingReplacement"],
    )?;
    assert_eq!(a.uids("shop")?, uids);
    a.assert_no_deletions()?;

    b.agent.start()?;
    fleet.wait_for_cluster_states("shop", &["b Ready"])?;
    a.wait_until_removed("shop")?;
    assert_eq!(
        fleet.app_status("shop")?["assignments"],
        json!([{"revision": 1, "replicas": 1, "clusters": ["b"]}])
    );
    Ok(())
}

#[test]
fn an_unmanaged_namespace_or_object_is_left_untouched_and_reported() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    a.cluster.create_namespace(&fleet.namespace)?;
    a.kubectl(&["create", "deployment", "shop", "--image=theirs:1"])?;

    fleet.create_app("shop", spec())?;
    fleet.wait_for_cluster_states("shop", &["a Failed NamespaceNotAllowed"])?;
    let fix = format!("kubectl label namespace {} flotilla.dev/allow=true", fleet.namespace);
    assert_contains(fleet.cli(&["status", "--problems"])?, &fix);
    a.kubectl(&["label", "namespace", &fleet.namespace, "flotilla.dev/allow=true"])?;
    fleet.wait_for_cluster_states("shop", &["a Failed Conflict"])?;
    let status = fleet.wait_for_reason("shop", "RolloutHalted")?;
    assert_contains(&status["problems"][0]["message"], "Deployment shop exists and is not this app's");

    fleet.delete_app("shop")?;
    a.wait_until_removed("shop")?;
    let unmanaged = a.get("deployments/shop")?;
    assert_eq!(unmanaged["metadata"]["generation"], 1);
    assert_eq!(unmanaged["metadata"]["labels"], json!({"app": "shop"}));
    Ok(())
}

#[test]
fn an_idle_fleet_writes_only_the_lease_even_across_restarts() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let mut a = fleet.join("a")?;
    fleet.deploy("shop", spec().config("A", "b").set("env", json!([{"name": "EMPTY", "value": ""}])))?;
    fleet.deploy("bare", spec())?;
    fleet.wait_for_member_status("a", "apps", 2)?;
    fleet.wait_for_lease_renewals(1)?;
    let mut expected_hub_writes = fleet.hub_writes()?;
    let expected_agent_writes = a.writes()?;

    a.agent.restart()?;
    a.wait_for_stream_open()?;
    fleet.hub.restart()?;
    fleet.wait_for_hub_metric("flotilla_hub_agents", 1)?;
    fleet.wait_for_lease_renewals(4)?;

    // A new leader publishes its profile once, which changes nothing.
    expected_hub_writes.push(json!(["configmaps", "flotilla-hub"]));
    assert_eq!(fleet.hub_writes()?, expected_hub_writes);
    assert_eq!(a.writes()?, expected_agent_writes);
    assert_eq!(fleet.hub.metric("flotilla_hub_instructions_total")?, 0);
    Ok(())
}
