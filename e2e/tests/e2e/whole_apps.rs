//! What the commands and the metrics show of an app with workers, cron jobs, objects, listed Secrets and patches.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    TestFleet, TestMember, assert_contains, assert_contains_all, deliverable_secret, items, web_app,
};

const SECRET_VALUE: &str = "open-sesame!";
const SECRET_IN_BASE64: &str = "b3Blbi1zZXNhbWUh";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn whole_app() -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut monitor = object("monitoring.coreos.com/v1", "ServiceMonitor", "shop", json!({"selector": {}}));
    monitor["metadata"]["annotations"] = json!({"flotilla.dev/optional": "true"});
    let without_probe = json!({"containers": [{"name": "server", "readinessProbe": null}]});
    let spec = json!({
        "image": "shop:1", "containerName": "server", "placement": {"all": true, "count": 2},
        "workers": [{"name": "queue", "replicas": 2}],
        "cronJobs": [{"name": "digest", "schedule": "0 6 * * *", "per": "Fleet"}],
        "objects": [
            object("v1", "PersistentVolumeClaim", "data", claim),
            object("networking.k8s.io/v1", "NetworkPolicy", "shop", json!({"podSelector": {}, "ingress": [{}]})),
            monitor,
        ],
        "secrets": ["auth"],
        "patches": [{"kind": "Deployment", "name": "shop", "patch": {"spec": {"template": {"spec": without_probe}}}}],
    });
    web_app("shop", spec)
}

/// Runs `flotilla`, and returns all that it printed, which must not hold the Secret's value.
fn run(fleet: &TestFleet, args: &[&str]) -> Result<String> {
    let text = fleet.cli_output(args)?.text;
    ensure!(!text.contains(SECRET_VALUE) && !text.contains(SECRET_IN_BASE64), "{args:?} printed:\n{text}");
    Ok(text)
}

fn plan(fleet: &TestFleet, app: &Value) -> Result<String> {
    run(fleet, &["plan", "-f", &fleet.write_file("shop.json", app)?])
}

#[test]
fn every_command_knows_the_parts_of_a_whole_app() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let members = [fleet.start_member_accepting_secrets("a")?, fleet.start_member_accepting_secrets("b")?];
    ["a", "b"].into_iter().try_for_each(|name| fleet.wait_until_connected(name).map(drop))?;
    fleet.kubectl_with(&["apply"], deliverable_secret("auth", SECRET_VALUE))?;

    let app = whole_app();
    let planned = plan(&fleet, &app)?;
    assert_contains_all(&planned, &["adds ", "CronJob shop-digest", "+ delivers the Secret auth"]);
    assert!(!planned.contains("readinessProbe"), "the plan lost the patch's null:\n{planned}");
    fleet.kubectl_with(&["apply", "--server-side"], &app)?;
    fleet.wait_until_ready("shop")?;
    fleet.wait_for_status("shop", "/cronJobs/0/state", "Scheduled")?;
    let runner = fleet.app_status("shop")?["cronJobs"][0]["cluster"].as_str().unwrap().to_owned();
    let other = if runner == "a" { "b" } else { "a" };
    assert_contains(planned, &format!("+ runs the cron job digest on {runner}"));
    assert_eq!(plan(&fleet, &app)?, "No changes.\n");

    check_views(&fleet, &runner, other)?;
    check_a_kind_that_is_not_allowed(&fleet)?;
    check_plan_and_undo(&fleet, &members[0])?;

    // The app has a claim, so only its cron job moves.
    assert_contains(run(&fleet, &["rebalance", "shop"])?, "set placement.moveWithoutData");
    let drained = run(&fleet, &["cluster", "drain", &runner, "--wait", "--timeout=90s"])?;
    assert_contains_all(drained, &["shop cannot move", "moveWithoutData"]);
    // The drain ends once the old runner has stopped the job, which is before the new one has confirmed it.
    fleet.wait_for_status("shop", "/cronJobs/0/state", "Scheduled")?;
    assert_contains(run(&fleet, &["status", "shop"])?, &format!("digest (0 6 * * *): on {other}\n"));
    Ok(())
}

fn check_views(fleet: &TestFleet, runner: &str, other: &str) -> Result<()> {
    let status = wait::until("both clusters to note the skipped object", || {
        let status = run(fleet, &["status", "shop"])?;
        ensure!(status.contains("Note:      a, b: "), "{status}");
        Ok(status)
    })?;
    let cron_job_line = format!("Cron job:  digest (0 6 * * *): on {runner}\n");
    let objects_line = "Objects:   NetworkPolicy/shop, PersistentVolumeClaim/data, ServiceMonitor/shop\n";
    let parts = [
        "Container: server\n",
        "Worker:    queue, 2 replicas",
        &cron_job_line,
        objects_line,
        "Secrets:   auth\n",
    ];
    assert_contains_all(status, &parts);
    assert_eq!(
        fleet.cli_json(&["status", "shop"])?["apps"][0]["cronJobs"][0]["runners"][0]["cluster"],
        runner
    );
    assert_contains(run(fleet, &["explain", "shop", "--cluster", runner])?, "it is chosen to run digest");
    fleet.wait_for_hub_metric("flotilla_hub_cron_jobs{state=\"scheduled\"}", 1)?;

    let render = |args: &[&str]| run(fleet, &[&["render", "shop", "--cluster"], args].concat());
    assert_contains_all(render(&[runner])?, &["kind: CronJob", "kind: Secret", "name: shop-queue"]);
    assert!(!render(&[other])?.contains("kind: CronJob"));
    let from_file = render(&[other, "-f", &fleet.write_file("shop.json", whole_app())?])?;
    assert!(from_file.contains("kind: CronJob") && !from_file.contains("readinessProbe"), "{from_file}");

    let kinds = fleet.cli_json(&["cluster", "list"])?["clusters"][0]["allowedKinds"].take();
    let is_allowed = |kind: &str| items(&kinds).contains(&json!(kind));
    assert!(
        is_allowed("Deployment.apps")
            && is_allowed("Secret")
            && !is_allowed("Role.rbac.authorization.k8s.io")
    );
    assert_contains(run(fleet, &["cluster", "list", "--show-kinds"])?, "StatefulSet.apps");

    let backup = flotilla_crds::Backup::parse(fleet.cli(&["backup", "-f", "-"])?.as_bytes()).unwrap();
    assert_eq!(backup.apps[0]["spec"]["patches"], whole_app()["spec"]["patches"]);
    assert_eq!(backup.secrets[0]["metadata"]["name"], "auth");
    Ok(())
}

fn check_a_kind_that_is_not_allowed(fleet: &TestFleet) -> Result<()> {
    let role =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "reader"}});
    let app =
        web_app("reader", json!({"image": "reader:1", "placement": {"clusters": ["a"]}, "objects": [role]}));
    let cause = ["Role.rbac.authorization.k8s.io", "allowKinds"];
    assert_contains_all(plan(fleet, &app)?, &cause);
    fleet.kubectl_with(&["apply"], &app)?;
    fleet.wait_for_cluster_states("reader", &["a Pending KindNotAllowed"])?;
    for command in [&["status", "reader"][..], &["explain", "reader"], &["doctor"]] {
        assert_contains_all(run(fleet, command)?, &cause);
    }
    fleet.wait_for_hub_metric("flotilla_hub_unsupported_copies", 1)?;
    fleet.delete_app("reader")
}

fn check_plan_and_undo(fleet: &TestFleet, member: &TestMember) -> Result<()> {
    let render = || run(fleet, &["render", "shop", "--cluster=a"]);
    let original_children = render()?;
    fleet.cli(&["hold", "shop", "--cluster=a", "--for=1h"])?;
    fleet.cli(&["hold", "shop", "--cluster=a", "--release"])?;
    assert_eq!(fleet.app("shop")?["spec"]["patches"], whole_app()["spec"]["patches"]);

    let mut app = whole_app();
    app["spec"]["workers"][0]["replicas"] = json!(1);
    assert_contains_all(plan(fleet, &app)?, &["(no pod restarts)", "-  replicas: 2", "+  replicas: 1"]);
    (app["spec"]["objects"], app["spec"]["patches"]) = (json!([]), json!([]));
    let effects = [
        "deletes NetworkPolicy shop, ServiceMonitor shop\n",
        "releases, and does not delete, PersistentVolumeClaim data\n",
        "restarts the pods of Deployment shop\n",
    ];
    assert_contains_all(plan(fleet, &app)?, &effects);
    fleet.kubectl_with(&["apply", "--server-side"], &app)?;
    fleet.wait_until_ready("shop")?;
    assert!(member.container("shop")?["readinessProbe"].is_object());
    assert_contains(run(fleet, &["rollout", "history", "shop"])?, "kind: PersistentVolumeClaim");

    fleet.cli(&["rollout", "undo", "shop"])?;
    assert_eq!(fleet.wait_until_ready("shop")?["revision"], 1);
    assert_eq!(fleet.app("shop")?["spec"]["objects"], whole_app()["spec"]["objects"]);
    assert_eq!((render()?, plan(fleet, &whole_app())?), (original_children, "No changes.\n".into()));
    assert_eq!(member.container("shop")?["readinessProbe"], Value::Null);
    Ok(())
}
