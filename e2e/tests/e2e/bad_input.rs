//! Bad input is refused at once, in words that name the field or the fix.

use std::sync::Arc;

use anyhow::Result;
use flotilla_e2e::{
    cluster::Cluster,
    port::Port,
    programs::{self, Daemon},
    sandbox::{self, Sandbox},
    wait,
};
use serde_json::{Value, json};

use crate::rig::{Fleet, HUB_NAMESPACE, assert_one_line, assert_says, condition, member_path, web_app};

#[test]
fn the_crds_refuse_bad_fields_by_name_with_no_hub_running() -> Result<()> {
    let fleet = Fleet::unstarted()?;
    let port = |port: Value| json!({"ports": [port]});
    let selector = |selector: Value| json!({"placement": {"selector": selector}});
    for (spec, expected) in [
        (json!({"image": null}), "spec.image: Required value"),
        (json!({"image": ""}), "must be an image reference"),
        (json!({"image": "Shop:1"}), "spec.image: Invalid value"),
        (json!({"image": "shop:1 "}), "spec.image: Invalid value"),
        (json!({"image": "https://example.com/shop"}), "spec.image: Invalid value"),
        (json!({"replicas": -1}), "spec.replicas: Invalid value: -1"),
        (json!({"replicas": 3_000_000_000u64}), "spec.replicas"),
        (json!({"replicas": "3"}), "spec.replicas: Invalid value"),
        (port(json!({"containerPort": 0})), "spec.ports[0].containerPort: Invalid value: 0"),
        (port(json!({"containerPort": 65536})), "spec.ports[0].containerPort: Invalid value: 65536"),
        (port(json!({"containerPort": 80, "name": "8080"})), "spec.ports[0].name: Invalid value"),
        (port(json!({"containerPort": 80, "protocol": "HTTP"})), "spec.ports[0].protocol: Unsupported value"),
        (
            json!({"ports": [{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}]}),
            "spec.ports[1]: Duplicate value",
        ),
        (
            json!({"ports": [{"containerPort": 1, "name": "a"}, {"containerPort": 2, "name": "a"}]}),
            "a name of its own",
        ),
        (json!({"env": [{"name": "A"}, {"name": "A"}]}), "spec.env[1]: Duplicate value"),
        (
            json!({"env": [{"name": "A", "value": "b", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}]}),
            "not both",
        ),
        (json!({"config": {"a b": "c"}}), "spec.config: Invalid value"),
        (json!({"deletionPolicy": "Orphan"}), "spec.deletionPolicy: Unsupported value"),
        (json!({"placement": {}}), "give exactly one of all, clusters and selector"),
        (json!({"placement": {"all": true, "clusters": ["a"]}}), "spec.placement: Invalid value"),
        (json!({"placement": {"all": false}}), "spec.placement.all: Invalid value"),
        (json!({"placement": {"clusters": []}}), "spec.placement.clusters: Invalid value"),
        (json!({"placement": {"clusters": ["Fra 1"]}}), "spec.placement.clusters[0]: Invalid value"),
        (selector(json!({})), "needs matchLabels or matchExpressions"),
        (selector(json!({"matchLabels": {"a b": "c"}})), "keys must be label keys"),
        (
            selector(json!({"matchExpressions": [{"key": "env", "operator": "In"}]})),
            "In and NotIn need values",
        ),
    ] {
        assert_says(fleet.create("shop", spec.clone()).expect_err(&spec.to_string()), expected);
    }
    for name in ["1shop", "shop.v2", &"a".repeat(64)] {
        assert_says(
            fleet.create(name, json!({"image": "shop"})).unwrap_err(),
            "metadata.name must be at most 63",
        );
    }
    // An emptied placement must not fall back to the default label.
    let emptied = web_app("shop", json!({"image": "shop", "placement": {}})).to_string();
    assert_says(
        fleet.cluster.kubectl_with(&["apply", "--server-side"], &emptied).unwrap_err(),
        "spec.placement",
    );

    let digest = format!("localhost:5000/a/b_c__d--e.f:V1.2-rc@sha256:{}", "0".repeat(64));
    for (number, image) in
        ["nginx", "[::1]:5000/shop:1", "Registry.Example.com/shop", &digest].into_iter().enumerate()
    {
        fleet.create(&format!("good-{number}"), json!({"image": image, "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]}))?;
    }
    assert_eq!(fleet.app("good-0")?["status"]["observedGeneration"], -1);

    let member = |name| json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": name}});
    let register = |name| fleet.cluster.kubectl_with(&["apply"], &member(name).to_string());
    assert_says(register("fra.1").unwrap_err(), "metadata.name must be at most 63");
    register("fra-1")?;
    let set = |spec: Value| fleet.cluster.patch(&member_path("fra-1"), &json!({"spec": spec}));
    set(json!({"identity": {"key": "0".repeat(64), "clusterUid": "uid"}}))?;
    [json!({"identity": null}), Value::Null]
        .into_iter()
        .for_each(|spec| assert_says(set(spec).unwrap_err(), "cannot be removed"));
    Ok(())
}

#[test]
fn a_program_that_cannot_start_says_why_in_one_line() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let (cluster, listen) = (Cluster::start(&sandbox, "bare")?, Port::reserve()?);
    let mut daemons = [
        Daemon::hub(&sandbox, "hub", &cluster, &listen)?,
        Daemon::agent(&sandbox, "agent", &cluster, HUB_NAMESPACE)?,
    ];
    let cli = |args: &[&str]| {
        Ok::<_, anyhow::Error>(
            sandbox::run(programs::cli(&sandbox, &cluster)?.args(args)).unwrap_err().to_string(),
        )
    };

    for daemon in &mut daemons {
        assert_one_line(&daemon.fail_to_start()?, "kubectl create namespace flotilla-system");
    }
    cluster.create_namespace(HUB_NAMESPACE)?;
    assert_one_line(&daemons[0].fail_to_start()?, "flotilla crds | kubectl apply -f -");
    for args in
        [&["status"][..], &["cluster", "list"], &["cluster", "invite", "a"], &["cluster", "remove", "a"]]
    {
        assert_one_line(&cli(args)?, "flotilla crds | kubectl apply -f -");
    }

    programs::install_crds(&sandbox, &cluster)?;
    assert_one_line(&cli(&["cluster", "invite", "a"])?, "start flotilla-hub first");
    assert_one_line(&cli(&["cluster", "remove", "a"])?, "no cluster is named a");
    assert_one_line(&cli(&["status", "shop"])?, "no WebApp shop in the namespace default");
    assert_one_line(&cli(&["status", "--context=nowhere"])?, "cannot use the kubeconfig");
    assert_says(cli(&["cluster", "invite", "Fra 1"])?, "a cluster's name has at most 63");
    let taken = std::net::TcpListener::bind(listen.address())?;
    assert_one_line(&daemons[0].fail_to_start()?, &format!("cannot listen on {}", taken.local_addr()?));

    cluster.kill_api_server();
    assert_one_line(&cli(&["status"])?, "cannot reach the API server at https://127.0.0.1");
    for daemon in &mut daemons {
        assert_one_line(&daemon.fail_to_start()?, "cannot reach the API server at https://127.0.0.1");
        daemon.kubeconfig = json!("not a kubeconfig");
        assert_one_line(&daemon.fail_to_start()?, "cannot use KUBECONFIG");
    }
    Ok(())
}

#[test]
fn a_webapp_that_the_hub_cannot_read_is_reported_and_harms_nothing() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    ["spec", "status", "well"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    let running = || Ok::<_, anyhow::Error>([a.uids("spec")?, a.uids("status")?]);
    let before = running()?;

    // As a later release's CRD would allow, and a later release's hub would write.
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/replicas";
    let loosen = json!([{"op": "replace", "path": field, "value": {"x-kubernetes-int-or-string": true}}, {"op": "remove", "path": "/spec/versions/0/subresources/scale"}]);
    fleet.kubectl(&["patch", "crd", "webapps.flotilla.dev", "--type=json", "-p", &loosen.to_string()])?;
    wait::until("the looser schema", || fleet.edit("spec", json!({"replicas": "many", "image": "spec:2"})))?;
    fleet.cluster.patch(
        &format!("{}/status", fleet.app_path("status")),
        &json!({"status": {"decision": {"format": 2}}}),
    )?;

    assert_says(
        &condition(&fleet.wait_for("spec", "InvalidSpec")?, "Stalled")["message"],
        "cannot read spec.replicas",
    );
    let status = fleet.wait_for("status", "InvalidStatus")?;
    assert_says(&condition(&status, "Stalled")["message"], "format 2 needs a later release");
    assert_eq!(status["decision"]["format"], 2);

    fleet.hub.restart()?;
    fleet.edit("well", json!({"image": "well:2"}))?;
    fleet.wait_for("well", "Ready")?;
    assert_says(fleet.cli(&["status", "--problems"])?, "cannot read spec.replicas");
    fleet.delete("status")?;
    assert_eq!((running()?, a.deletions()?), (before, vec![]));

    fleet.edit("spec", json!({"replicas": 1}))?;
    a.wait_for_image("spec", "spec:2")
}
