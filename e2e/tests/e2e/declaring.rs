//! A WebApp becomes children on its clusters, and every change follows.

use anyhow::{Result, ensure};
use flotilla_e2e::{wait, workspace};
use serde_json::{Value, json};

use crate::rig::{Fleet, assert_says, condition, items, member_path};

#[test]
fn the_examples_run_where_they_ask_to() -> Result<()> {
    let fleet = Fleet::start()?;
    let (fra, ams) =
        (fleet.join_cluster("fra-1", Fleet::shared("a"))?, fleet.join_cluster("ams-1", Fleet::shared("b"))?);
    fleet.kubectl(&["label", "fmc", "--all", "flotilla.dev/default=true"])?;
    fleet.kubectl(&["label", "fmc", "ams-1", "env=prod"])?;
    fleet.kubectl(&["apply", "-f", workspace().join("examples").to_str().unwrap()])?;
    fleet.kubectl(&["wait", "--for=condition=Ready", "wa", "--all", "--timeout=90s"])?;

    // Ready is trustworthy, so nothing below waits.
    let present = |app| {
        Ok::<_, anyhow::Error>([fra.list("deployments", app)?.len(), ams.list("deployments", app)?.len()])
    };
    assert_eq!([present("hello")?, present("shop")?, present("worker")?], [[1, 1], [0, 1], [1, 0]]);
    assert_eq!(fra.get("deployments/hello")?["status"]["availableReplicas"], 3);
    assert_eq!(
        fra.get("deployments/hello")?["spec"]["selector"],
        json!({"matchLabels": {"flotilla.dev/app": "hello"}})
    );
    assert_eq!(
        fra.get("services/hello")?["spec"]["ports"],
        json!([{"name": "http", "port": 8080, "protocol": "TCP", "targetPort": "http"}])
    );
    assert_eq!(fra.get("services/worker")?, Value::Null);
    assert_eq!(fra.container("worker")?["readinessProbe"], Value::Null);

    let (shop, config) = (ams.container("shop")?, &ams.list("configmaps", "shop")?[0]);
    assert_eq!(config["data"], json!({"CURRENCY": "EUR", "LOG_LEVEL": "info"}));
    assert_eq!(shop["envFrom"], json!([{"configMapRef": {"name": config["metadata"]["name"]}}]));
    assert_eq!(shop["env"][0]["valueFrom"]["fieldRef"]["fieldPath"], "metadata.name");
    assert_eq!(shop["readinessProbe"]["tcpSocket"]["port"], 8080);
    let namespace = ams.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?;
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "baseline");

    let words = |table: String| table.split_whitespace().collect::<Vec<_>>().join(" ");
    let columns = "NAME IMAGE CLUSTERS REPLICAS REVISION STATUS AGE hello nginxinc/nginx-unprivileged:1.27 2/2 6/6 1 Ready";
    assert_says(words(fleet.kubectl(&["get", "wa"])?), columns);
    assert_says(words(fleet.cli(&["status"])?), "shop registry.example.com/shop:1.8.2 1/1 2/2 1 Ready");
    assert_says(words(fleet.cli(&["status", "hello"])?), "ams-1 Ready 1 3/3 fra-1 Ready 1 3/3");
    assert_eq!(fleet.cli(&["status", "--problems"])?, "Every app is Ready.\n");
    wait::until("the Events", || {
        let described = words(fleet.kubectl(&["describe", "wa", "hello"])?);
        let told = ["Revision 1 with 3 replicas on ams-1, fra-1", "flotilla-hub Ready on 2 clusters"];
        ensure!(told.iter().all(|event| described.contains(event)), "{described}");
        Ok(())
    })?;

    fleet.wait_for_member_field("fra-1", "apps", json!(3))?;
    let version = fra.cluster.get("/version")?["gitVersion"].as_str().unwrap().to_owned();
    assert_says(
        words(fleet.kubectl(&["get", "fmc"])?),
        &format!("fra-1 True True Open 3 {version} {}", env!("CARGO_PKG_VERSION")),
    );
    let listed: Value =
        serde_json::from_str(&fleet.cli(&["cluster", "list", "-l", "env=prod", "-o", "json"])?)?;
    assert_eq!(
        json!([listed["stale"], items(&listed["clusters"]).len(), listed["clusters"][0]["name"]]),
        json!([false, 1, "ams-1"])
    );
    Ok(())
}

#[test]
fn edits_and_scaling_follow_and_old_config_outlasts_the_old_pods() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({"config": {"GREETING": "hi"}}))?;
    let watch = fleet.sandbox.spawn("watch", &mut fleet.command(&["status", "shop", "--watch"])?)?;
    watch.wait_for_log("1/1 ready")?;

    fleet.kubectl(&["scale", "wa/shop", "--replicas=4", "--timeout=60s"])?;
    let status = fleet.wait_for("shop", "Ready")?;
    assert_eq!(
        json!([status["revision"], status["readyReplicas"], status["replicasPerCluster"]]),
        json!([1, 4, 4])
    );
    watch.wait_for_log("4/4 ready")?;

    // The old pods stay ready, which must not make the new revision Ready.
    let text = "\"quotes\" $(x) ${y} <b> \u{1b}[2J 東京\n";
    fleet.edit("shop", json!({"image": "shop:never-ready", "config": {"GREETING": text}}))?;
    a.wait_for_image("shop", "shop:never-ready")?;
    fleet.wait_for_rows("shop", &["a Progressing RollingOut"])?;
    assert_says(
        fleet.kubectl(&["wait", "--for=condition=Ready", "wa/shop", "--timeout=1s"]).unwrap_err(),
        "timed out",
    );
    let status = fleet.wait_for("shop", "Progressing")?;
    assert_eq!(
        json!([status["revision"], status["stableRevision"], condition(&status, "Reconciling")["status"]]),
        json!([2, 1, "True"])
    );
    assert_eq!(a.list("configmaps", "shop")?.len(), 2);

    fleet.edit("shop", json!({"image": "shop:2", "ports": []}))?;
    let status = fleet.wait_for("shop", "Ready")?;
    assert_eq!(json!([status["stableRevision"], items(&status["conditions"]).len()]), json!([3, 1]));
    let data =
        || Ok(a.list("configmaps", "shop")?.iter().map(|config| config["data"].clone()).collect::<Value>());
    wait::until_equal("the old ConfigMap to go", json!([{"GREETING": text}]), data)?;
    wait::until_equal("the Service to go", Value::Null, || a.get("services/shop"))?;

    fleet.delete("shop")?;
    assert_eq!(a.list("deployments", "shop")?, [] as [Value; 0]);
    a.wait_until_gone("shop")?;
    wait::until_equal("the tombstone to go", 0, || fleet.tombstones())
}

#[test]
fn an_app_follows_labels_makes_before_it_breaks_and_survives_a_typo() -> Result<()> {
    let fleet = Fleet::start()?;
    let (a, mut b) = (fleet.join("a")?, fleet.join("b")?);
    let label = |name, env: Value| {
        fleet.cluster.patch(&member_path(name), &json!({"metadata": {"labels": {"env": env}}}))
    };
    let select = |env| json!({"placement": {"selector": {"matchLabels": {"env": env}}}});

    fleet.create("shop", select("prod"))?;
    let status = fleet.wait_for("shop", "NoClusters")?;
    assert_says(&condition(&status, "Stalled")["message"], "no joined cluster matches the selector env=prod");
    label("a", json!("prod"))?;
    fleet.wait_for_rows("shop", &["a Ready"])?;
    let on_a = a.uids("shop")?;

    fleet.edit("shop", select("prdo"))?;
    fleet.wait_for("shop", "NoClusters")?;
    fleet.wait_for_rows("shop", &["a Leaving AwaitingApproval"])?;
    fleet.edit("shop", select("prod"))?;
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(a.uids("shop")?, on_a);

    b.agent.stop()?;
    label("b", json!("prod"))?;
    label("a", Value::Null)?;
    fleet.wait_for_rows("shop", &["b Unreachable AgentUnreachable", "a Leaving AwaitingReplacement"])?;
    assert_eq!((a.uids("shop")?, a.deletions()?), (on_a, vec![]));

    b.agent.start()?;
    fleet.wait_for_rows("shop", &["b Ready"])?;
    a.wait_until_gone("shop")?;
    assert_eq!(
        fleet.app("shop")?["status"]["assignments"],
        json!([{"revision": 1, "replicas": 1, "clusters": ["b"]}])
    );
    Ok(())
}

#[test]
fn what_belongs_to_others_on_a_member_is_left_alone_and_named() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    a.cluster.create_namespace(&fleet.namespace)?;
    a.kubectl(&["create", "deployment", "shop", "--image=theirs:1"])?;

    fleet.create("shop", json!({}))?;
    fleet.wait_for_rows("shop", &["a Failed NamespaceNotAllowed"])?;
    assert_says(
        fleet.cli(&["status", "--problems"])?,
        &format!("kubectl label namespace {} flotilla.dev/allow=true", fleet.namespace),
    );
    a.kubectl(&["label", "namespace", &fleet.namespace, "flotilla.dev/allow=true"])?;
    fleet.wait_for_rows("shop", &["a Failed Conflict"])?;
    let status = fleet.wait_for("shop", "RolloutHalted")?;
    assert_says(&status["problems"][0]["message"], "Deployment shop exists and is not this app's");

    fleet.delete("shop")?;
    a.wait_until_gone("shop")?;
    let theirs = a.get("deployments/shop")?;
    assert_eq!(
        json!([theirs["metadata"]["generation"], theirs["metadata"]["labels"]]),
        json!([1, {"app": "shop"}])
    );
    Ok(())
}

#[test]
fn a_fleet_at_rest_writes_only_the_lease_even_through_restarts() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let mut a = fleet.join("a")?;
    fleet.create_ready("shop", json!({"config": {"A": "b"}, "env": [{"name": "EMPTY", "value": ""}]}))?;
    fleet.create_ready("bare", json!({}))?;
    fleet.wait_for_member_field("a", "apps", json!(2))?;
    fleet.let_renewals_pass(1)?;

    let hub_writes = |fleet: &Fleet| {
        let writes = fleet.cluster.audited_writes()?;
        let others = writes.iter().map(|entry| &entry["objectRef"]).filter(|own| own["resource"] != "leases");
        Ok::<_, anyhow::Error>(others.map(|own| json!([own["resource"], own["name"]])).collect::<Vec<_>>())
    };
    let mut before = (hub_writes(&fleet)?, a.writes()?);
    a.agent.restart()?;
    a.wait_for_stream(true)?;
    fleet.hub.restart()?;
    wait::until_equal("the agent to return", 1, || fleet.hub.metric("flotilla_hub_agents"))?;
    fleet.let_renewals_pass(4)?;

    // A new leader publishes its profile once, which changes nothing.
    before.0.push(json!(["configmaps", "flotilla-hub"]));
    assert_eq!((hub_writes(&fleet)?, a.writes()?), before);
    assert_eq!(fleet.hub.metric("flotilla_hub_instructions_total")?, 0);
    Ok(())
}
