//! Bad input is rejected at once, with a message that names the field or the fix.

use std::{net::TcpListener, sync::Arc};

use anyhow::Result;
use flotilla_e2e::{
    cluster::Cluster,
    port::ReservedPort,
    programs::{self, Daemon},
    sandbox::{self, Sandbox},
    wait,
};
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, SpecBuilder, TestFleet, assert_contains, assert_one_line, condition, spec, web_app,
};

#[test]
fn crd_validation_rejects_bad_fields_by_name_without_a_hub() -> Result<()> {
    let fleet = TestFleet::unstarted()?;
    check_invalid_web_apps(&fleet);
    check_whole_app_rules(&fleet)?;
    check_gate_rules(&fleet)?;
    check_capacity_rules(&fleet);
    check_valid_web_apps(&fleet)?;
    check_member_cluster_rules(&fleet)
}

fn check_invalid_web_apps(fleet: &TestFleet) {
    let ports = |ports: Value| spec().set("ports", ports);
    let port = |port: Value| ports(json!([port]));
    let env = |env: Value| spec().set("env", env);
    let selector = |selector: Value| spec().set("placement.selector", selector);
    for (invalid, expected) in [
        (spec().unset("image"), "spec.image: Required value"),
        (spec().image(""), "must be an image reference"),
        (spec().image("Shop:1"), "spec.image: Invalid value"),
        (spec().image("shop:1 "), "spec.image: Invalid value"),
        (spec().image("https://example.com/shop"), "spec.image: Invalid value"),
        (spec().set("replicas", -1), "spec.replicas: Invalid value: -1"),
        (spec().replicas(3_000_000_000), "spec.replicas"),
        (spec().set("replicas", "3"), "spec.replicas: Invalid value"),
        (port(json!({"containerPort": 0})), "spec.ports[0].containerPort: Invalid value: 0"),
        (port(json!({"containerPort": 65536})), "spec.ports[0].containerPort: Invalid value: 65536"),
        (port(json!({"containerPort": 80, "name": "8080"})), "spec.ports[0].name: Invalid value"),
        (port(json!({"containerPort": 80, "protocol": "HTTP"})), "spec.ports[0].protocol: Unsupported value"),
        (
            ports(json!([{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}])),
            "spec.ports[1]: Duplicate value",
        ),
        (
            ports(json!([{"containerPort": 1, "name": "a"}, {"containerPort": 2, "name": "a"}])),
            "a name of its own",
        ),
        (env(json!([{"name": "A"}, {"name": "A"}])), "spec.env[1]: Duplicate value"),
        (
            env(json!([{"name": "A", "value": "b", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}])),
            "not both",
        ),
        (spec().config("a b", "c"), "spec.config: Invalid value"),
        (spec().set("deletionPolicy", "Orphan"), "spec.deletionPolicy: Unsupported value"),
        (spec().set("placement", json!({})), "give exactly one of all, clusters and selector"),
        (spec().on_all_clusters().on_clusters(&["a"]), "spec.placement: Invalid value"),
        (spec().set("placement.all", false), "spec.placement.all: Invalid value"),
        (spec().on_clusters(&[]), "spec.placement.clusters: Invalid value"),
        (spec().on_clusters(&["Fra 1"]), "spec.placement.clusters[0]: Invalid value"),
        (selector(json!({})), "needs matchLabels or matchExpressions"),
        (spec().on_clusters_labelled("a b", "c"), "keys must be label keys"),
        (
            selector(json!({"matchExpressions": [{"key": "env", "operator": "In"}]})),
            "In and NotIn need values",
        ),
    ] {
        let invalid = Value::from(invalid);
        assert_contains(fleet.create_app("shop", invalid.clone()).expect_err(&invalid.to_string()), expected);
    }
    for name in ["1shop", "shop.v2", &"a".repeat(64)] {
        let error = fleet.create_app(name, spec().image("shop")).unwrap_err();
        assert_contains(error, "metadata.name must be at most 63");
    }

    // An empty placement must not fall back to the default label.
    let empty_placement = web_app("shop", spec().image("shop").set("placement", json!({}))).to_string();
    let error = fleet.cluster.kubectl_with(&["apply", "--server-side"], &empty_placement).unwrap_err();
    assert_contains(error, "spec.placement");
}

fn check_whole_app_rules(fleet: &TestFleet) -> Result<()> {
    let one = |field: &str, entry: Value| spec().set(field, json!([entry]));
    let nightly = |fields: Value| {
        let mut job = json!({"name": "digest", "schedule": "0 6 * * *", "per": "Fleet"});
        job.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
        one("cronJobs", flotilla_crds::without_nulls(job))
    };
    for (invalid, expected) in [
        (spec().set("containerName", "Web"), "spec.containerName: Invalid value"),
        (spec().set("deployment.progressDeadlineSeconds", 0), "spec.deployment.progressDeadlineSeconds"),
        (spec().on_all_clusters().set("placement.moveWithoutData", "yes"), "spec.placement.moveWithoutData"),
        (one("workers", json!({"replicas": 1})), "spec.workers[0].name: Required value"),
        (one("workers", json!({"name": "a.b"})), "spec.workers[0].name: Invalid value"),
        (one("workers", json!({"name": "a", "fullName": "A"})), "spec.workers[0].fullName: Invalid value"),
        (one("workers", json!({"name": "a", "replicas": -1})), "spec.workers[0].replicas: Invalid value: -1"),
        (one("workers", json!({"name": "a", "image": "a b"})), "spec.workers[0].image: Invalid value"),
        (spec().set("workers", json!([{"name": "a"}, {"name": "a"}])), "spec.workers[1]: Duplicate value"),
        (nightly(json!({"schedule": null})), "each cron job needs a schedule"),
        (nightly(json!({"per": null})), "each cron job must say where it runs"),
        (nightly(json!({"per": "Region"})), "spec.cronJobs[0].per: Unsupported value"),
        (nightly(json!({"perLabel": "region"})), "give only one of per and perLabel"),
        (nightly(json!({"per": null, "perLabel": "a b"})), "spec.cronJobs[0].perLabel: Invalid value"),
        (nightly(json!({"concurrencyPolicy": "Never"})), "spec.cronJobs[0].concurrencyPolicy: Invalid value"),
        (nightly(json!({"backoffLimit": -1})), "spec.cronJobs[0].backoffLimit: Invalid value: -1"),
        (one("objects", json!("ConfigMap")), "spec.objects[0]: Invalid value"),
        (one("secrets", json!("a/b")), "spec.secrets[0]: Invalid value"),
        (spec().set("secrets", json!(["a", "a"])), "spec.secrets[1]: Duplicate value"),
        (one("patches", json!({"patch": {}})), "spec.patches[0].kind: Required value"),
        (one("patches", json!({"kind": "Service"})), "spec.patches[0].patch: Required value"),
        (one("patches", json!({"kind": "Service", "patch": []})), "spec.patches[0].patch: Invalid value"),
    ] {
        let invalid = Value::from(invalid);
        assert_contains(fleet.create_app("shop", invalid.clone()).expect_err(&invalid.to_string()), expected);
    }

    let entry = |field: &str, name: String| match field {
        "workers" => json!({"name": name}),
        "cronJobs" => json!({"name": name, "schedule": "@daily", "per": "Cluster"}),
        "objects" => json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}),
        "patches" => json!({"kind": "ConfigMap", "name": name, "patch": {"immutable": true}}),
        _ => json!(name),
    };
    let mut at_limits = spec();
    for (field, limit) in
        [("workers", 16), ("cronJobs", 16), ("objects", 100), ("patches", 64), ("secrets", 64)]
    {
        let entries = |count| (0..count).map(|number| entry(field, format!("n{number}"))).collect::<Value>();
        let too_many = spec().set(field, entries(limit + 1));
        let expected = format!("{field}: Too many: {}: must have at most {limit} items", limit + 1);
        assert_contains(fleet.create_app("shop", too_many.clone()).unwrap_err(), &expected);
        if field != "secrets" {
            assert_contains(
                fleet.create_app("shop", spec().override_on("a", too_many)).unwrap_err(),
                &expected,
            );
        }
        at_limits = at_limits.set(field, entries(limit));
    }
    fleet.create_app("at-limits", at_limits)
}

fn check_capacity_rules(fleet: &TestFleet) {
    let split = || spec().on_all_clusters().split(4);
    let by_demand = json!({"enabled": true, "maxReplicas": 9, "share": "Demand"});
    let weights = json!([{"clusters": ["a"], "weight": 2}]);
    for (invalid, expected) in [
        (
            spec().on_all_clusters().set("placement.prefer", json!([{"clusters": ["a"]}])),
            "prefer needs count or split",
        ),
        (split().set("placement.prefer", json!([{}])), "give exactly one of clusters and selector"),
        (
            split().set("placement.split.weighBy", "AllocatableCPU").set("placement.split.weights", weights),
            "give either weights or weighBy",
        ),
        (split().set("placement.split.weighBy", "Nodes"), "spec.placement.split.weighBy: Unsupported value"),
        (spec().set("autoscaling", by_demand), "autoscaling.share: Demand needs placement.split"),
        (split().set("autoscaling.share", "Equal"), "spec.autoscaling.share: Unsupported value"),
        (
            split().override_on("a", spec().set("autoscaling.share", "Fixed")),
            "an override cannot set autoscaling.share",
        ),
    ] {
        let invalid = Value::from(invalid);
        assert_contains(fleet.create_app("shop", invalid.clone()).expect_err(&invalid.to_string()), expected);
    }
}

fn check_gate_rules(fleet: &TestFleet) -> Result<()> {
    let hook = |hook: Value| spec().set("hooks.before", json!([hook]));
    let check = |settings: Value| spec().check("errors", "up", settings);
    let hooks = |prefix: &str, count| {
        (0..count).map(|number| json!({"name": format!("{prefix}{number}")})).collect::<Value>()
    };
    let with_hooks = |before, after| {
        spec().set("hooks", json!({"before": hooks("b", before), "after": hooks("a", after)}))
    };
    let with_checks = |base: SpecBuilder, count| {
        (0..count).fold(base, |spec, number| {
            spec.check(&format!("n{number}"), &"q".repeat(2048), json!({"min": 1}))
        })
    };
    for (invalid, expected) in [
        (hook(json!({"command": ["migrate"]})), "spec.hooks.before[0].name: Required value"),
        (hook(json!({"name": "db:migrate"})), "spec.hooks.before[0].name: Invalid value"),
        (hook(json!({"name": "a", "per": "Region"})), "spec.hooks.before[0].per: Unsupported value"),
        (
            hook(json!({"name": "a", "per": "Fleet", "perLabel": "region"})),
            "give only one of per and perLabel",
        ),
        (hook(json!({"name": "a", "timeout": "soon"})), "spec.hooks.before[0].timeout: Invalid value"),
        (hook(json!({"name": "a", "retries": -1})), "spec.hooks.before[0].retries: Invalid value: -1"),
        (hook(json!({"name": "a", "retries": 101})), "spec.hooks.before[0].retries: Invalid value: 101"),
        (with_hooks(9, 8), "an app may have at most 16 hooks"),
        (check(json!({})), "a check needs a bound: max, min or maxRise"),
        (check(json!({"max": "1%"})), "spec.rollout.checks[0].max: Invalid value"),
        (check(json!({"maxRise": "20"})), "spec.rollout.checks[0].maxRise: Invalid value"),
        (check(json!({"maxRise": "-5%"})), "spec.rollout.checks[0].maxRise: Invalid value"),
        (
            check(json!({"max": 1, "failureLimit": 16})),
            "spec.rollout.checks[0].failureLimit: Invalid value: 16",
        ),
        (check(json!({"max": 1, "onNoData": "Skip"})), "spec.rollout.checks[0].onNoData: Unsupported value"),
        (
            check(json!({"max": 1})).check("errors", "up", json!({"min": 1})),
            "spec.rollout.checks[1]: Duplicate value",
        ),
        (spec().check("errors", "", json!({"max": 1})), "spec.rollout.checks[0].query: Invalid value"),
        (
            spec().check("errors", &"q".repeat(2049), json!({"max": 1})),
            "spec.rollout.checks[0].query: Too long",
        ),
        (with_checks(spec(), 17), "checks: Too many: 17: must have at most 16 items"),
    ] {
        let invalid = Value::from(invalid);
        assert_contains(fleet.create_app("shop", invalid.clone()).expect_err(&invalid.to_string()), expected);
    }

    // Only an agent's flags can name a Prometheus.
    let with_url = web_app("shop", check(json!({"max": 1, "url": "http://prometheus"})).image("shop"));
    assert_contains(
        fleet.kubectl_with(&["apply"], with_url).unwrap_err(),
        "unknown field \"spec.rollout.checks[0].url\"",
    );
    fleet.create_app("gates-at-limits", with_checks(with_hooks(8, 8), 16))
}

fn check_valid_web_apps(fleet: &TestFleet) -> Result<()> {
    let with_digest = format!("localhost:5000/a/b_c__d--e.f:V1.2-rc@sha256:{}", "0".repeat(64));
    let images = ["nginx", "[::1]:5000/shop:1", "Registry.Example.com/shop", &with_digest];
    for (number, image) in images.into_iter().enumerate() {
        let ports = json!([{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]);
        fleet.create_app(&format!("good-{number}"), spec().image(image).set("ports", ports))?;
    }
    assert_eq!(fleet.app_status("good-0")?["observedGeneration"], -1);
    Ok(())
}

fn check_member_cluster_rules(fleet: &TestFleet) -> Result<()> {
    let apply_member = |name: &str| {
        let member = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": name}});
        fleet.cluster.kubectl_with(&["apply"], &member.to_string())
    };
    assert_contains(apply_member("fra.1").unwrap_err(), "metadata.name must be at most 63");
    apply_member("fra-1")?;
    fleet.patch_member("fra-1", json!({"identity": {"key": "0".repeat(64), "clusterUid": "uid"}}))?;
    for removes_identity in [json!({"identity": null}), Value::Null] {
        assert_contains(fleet.patch_member("fra-1", removes_identity).unwrap_err(), "cannot be removed");
    }
    Ok(())
}

#[test]
fn a_program_that_cannot_start_says_why_in_one_line() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let cluster = Cluster::start(&sandbox, "bare")?;
    let hub_port = ReservedPort::reserve()?;
    let mut hub = Daemon::hub(&sandbox, "hub", &cluster, &hub_port)?;
    let mut agent = Daemon::agent(&sandbox, "agent", &cluster, HUB_NAMESPACE)?;
    let cli_error = |args: &[&str]| {
        anyhow::Ok(sandbox::run(programs::cli(&sandbox, &cluster)?.args(args)).unwrap_err().to_string())
    };

    for daemon in [&mut hub, &mut agent] {
        assert_one_line(&daemon.fail_to_start()?, "kubectl create namespace flotilla-system");
    }
    cluster.create_namespace(HUB_NAMESPACE)?;
    assert_one_line(&hub.fail_to_start()?, "flotilla crds | kubectl apply -f -");
    for args in
        [&["status"][..], &["cluster", "list"], &["cluster", "invite", "a"], &["cluster", "remove", "a"]]
    {
        assert_one_line(&cli_error(args)?, "flotilla crds | kubectl apply -f -");
    }

    programs::install_crds(&sandbox, &cluster)?;
    assert_one_line(&cli_error(&["cluster", "invite", "a"])?, "start flotilla-hub first");
    assert_one_line(&cli_error(&["cluster", "remove", "a"])?, "no cluster is named a");
    assert_one_line(&cli_error(&["status", "shop"])?, "no WebApp shop in the namespace default");
    assert_one_line(&cli_error(&["status", "--context=nowhere"])?, "cannot use the kubeconfig");
    assert_contains(cli_error(&["cluster", "invite", "Fra 1"])?, "a cluster's name has at most 63");
    let other_listener = TcpListener::bind(hub_port.address())?;
    assert_one_line(&hub.fail_to_start()?, &format!("cannot listen on {}", other_listener.local_addr()?));

    cluster.kill_api_server();
    assert_one_line(&cli_error(&["status"])?, "cannot reach the API server at https://127.0.0.1");
    for daemon in [&mut hub, &mut agent] {
        assert_one_line(&daemon.fail_to_start()?, "cannot reach the API server at https://127.0.0.1");
        daemon.kubeconfig = json!("not a kubeconfig");
        assert_one_line(&daemon.fail_to_start()?, "cannot use KUBECONFIG");
    }
    Ok(())
}

#[test]
fn a_webapp_that_the_hub_cannot_parse_is_reported_and_its_children_are_untouched() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    // The first two apps are named for the part that becomes unreadable.
    fleet.deploy_each(&["spec", "status", "well"])?;
    let uids = || anyhow::Ok([a.uids("spec")?, a.uids("status")?]);
    let original_uids = uids()?;

    // A later release's CRD could allow this spec, and a later release's hub could write this status.
    let replicas_schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/replicas";
    let loosen_schema = json!([
        {"op": "replace", "path": replicas_schema, "value": {"x-kubernetes-int-or-string": true}},
        {"op": "remove", "path": "/spec/versions/0/subresources/scale"},
    ]);
    fleet.kubectl(&[
        "patch",
        "crd",
        "webapps.flotilla.dev",
        "--type=json",
        "-p",
        &loosen_schema.to_string(),
    ])?;
    wait::until("the looser schema to apply", || {
        fleet.patch_app("spec", spec().set("replicas", "many").image("spec:2"))
    })?;
    let status_path = format!("{}/status", fleet.app_path("status"));
    fleet.cluster.patch(&status_path, &json!({"status": {"decision": {"format": 2}}}))?;

    let status = fleet.wait_for_reason("spec", "InvalidSpec")?;
    assert_contains(&condition(&status, "Stalled")["message"], "cannot read spec.replicas");
    let status = fleet.wait_for_reason("status", "InvalidStatus")?;
    assert_contains(&condition(&status, "Stalled")["message"], "format 2 needs a later release");
    assert_eq!(status["decision"]["format"], 2);

    fleet.hub.restart()?;
    fleet.roll_out("well", spec().image("well:2"))?;
    assert_contains(fleet.cli(&["status", "--problems"])?, "cannot read spec.replicas");
    fleet.delete_app("status")?;
    assert_eq!(uids()?, original_uids);
    a.assert_no_deletions()?;

    fleet.patch_app("spec", spec().replicas(1))?;
    a.wait_for_image("spec", "spec:2")
}
