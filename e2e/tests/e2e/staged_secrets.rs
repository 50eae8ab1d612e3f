//! With `stageSecrets`, a new value in a delivered Secret goes through the stages, and can be rolled back.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, TestFleet, TestMember, assert_contains, assert_contains_all, deliverable_secret, items,
    spec, stage,
};

/// Each value, and its base64.
const GOOD: [&str; 2] = ["change-me", "Y2hhbmdlLW1l"];
const BAD: [&str; 2] = ["hunter-22", "aHVudGVyLTIy"];
const BETTER: [&str; 2] = ["swordfish", "c3dvcmRmaXNo"];

/// Waits until the copy that the pods read, and the copy under a fixed name, both have this value.
fn wait_for_value(member: &TestMember, [_, base64]: [&str; 2]) -> Result<()> {
    wait::until_equal("the delivered values", json!([base64, base64]), || {
        let container = member.container("shop")?;
        let copy =
            container["envFrom"][0]["secretRef"]["name"].as_str().context("the pods read no Secret")?;
        let value = |name: &str| anyhow::Ok(member.get(&format!("secrets/{name}"))?["data"]["key"].take());
        Ok(json!([value(copy)?, value("db")?]))
    })
}

fn wait_for_kept(fleet: &TestFleet, expected: &[[&str; 2]]) -> Result<()> {
    let path =
        format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets?labelSelector=flotilla.dev/holds=kept-secret");
    let expected: Vec<_> = expected.iter().map(|[_, base64]| json!(base64)).collect();
    wait::until_equal("the kept values", expected, || {
        let list = fleet.cluster.get(&path)?;
        let mut values: Vec<_> =
            items(&list["items"]).iter().map(|kept| kept["data"]["key"].clone()).collect();
        values.sort_by_key(Value::to_string);
        Ok(values)
    })
}

fn rotate(fleet: &TestFleet, [value, _]: [&str; 2]) -> Result<()> {
    fleet.cluster.patch(&fleet.secret_path("db"), &json!({"stringData": {"key": value}}))
}

/// Makes the app's pods look as a kubelet would report them if they crashed again and again.
fn crash_pods(member: &TestMember) -> Result<()> {
    let container = json!({
        "name": "app", "image": "shop:1", "imageID": "", "ready": false, "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    });
    let status =
        json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]});
    let pod = wait::until("the old pods to go", || {
        let mut pods = member.list("pods", "shop")?;
        pods.pop().filter(|_| pods.is_empty()).context("there is not exactly one pod")
    })?;
    member.patch_pod_status(&pod, &status)
}

/// Lists the agent's writes of the app's children, leaving out those of its own record.
fn writes_of_children(member: &TestMember) -> Result<Vec<String>> {
    Ok(member.writes()?.into_iter().filter(|write| !write.contains("/flotilla-")).collect())
}

#[test]
fn a_bad_value_reaches_only_the_canary_and_is_rolled_back_across_a_restart_and_a_restore() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    fleet.set_hub_flags(&[("--lost-after", "60s")]);
    fleet.hub.set_flag("--log-level", "debug");
    fleet.enable_secret_delivery()?;
    fleet.hub.start()?;
    let (a, b) = (fleet.join_accepting_secrets("a")?, fleet.join_accepting_secrets("b")?);
    fleet.cluster.create(&fleet.secrets_path(), &deliverable_secret("db", GOOD[0]))?;
    fleet.deploy("shop", spec().env_from_secret("db").set("secrets", json!(["db"])))?;

    let uids = [a.uids("shop")?, b.uids("shop")?];
    let stages = spec().stage(stage("canary").clusters(&["a"])).stage(stage("main").needs_approval());
    assert_eq!(fleet.roll_out("shop", stages.set("rollout.stageSecrets", true))?["revision"], 1);
    assert_eq!([a.uids("shop")?, b.uids("shop")?], uids);
    let writes_on_b = writes_of_children(&b)?;

    rotate(&fleet, BAD)?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    wait_for_value(&a, BAD)?;
    wait_for_kept(&fleet, &[GOOD, BAD])?;
    assert_contains(fleet.cli(&["rollout", "undo", "shop"]).unwrap_err(), "undo does not bring back");

    // The canary's pods crash with the new value while the hub is down, so the next hub must find the old one.
    fleet.hub.kill();
    crash_pods(&a)?;
    fleet.patch_app("shop", spec().set("rollout.deadline", "4s"))?;
    fleet.hub.start()?;
    fleet.wait_for_reason("shop", "RolledBack")?;
    fleet.patch_app("shop", spec().unset("rollout.deadline"))?;
    wait_for_value(&a, GOOD)?;
    fleet.wait_for_cluster_states("shop", &["a Ready", "b Ready"])?;

    // A restore in the middle of a rollout, onto a hub that runs with keys of its own, can still be rolled back.
    rotate(&fleet, BETTER)?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    wait_for_kept(&fleet, &[GOOD, BETTER])?;
    let backup = fleet.file_path("fleet.backup")?;
    assert_contains(fleet.cli(&["backup", "-f", &backup])?, "kept values of staged Secrets: 2");
    let mut visible = fleet.kubectl(&["get", "events", "-o", "yaml"])? + &fleet.hub.full_log();
    fleet.lose_management_cluster("second")?;
    fleet.install_crds()?;
    fleet.reinstall_hub()?;
    fleet.enable_secret_delivery()?;
    fleet.hub.start()?;
    fleet.cli(&["restore", "-f", &backup])?;
    fleet.wait_for_cluster_states("shop", &["b Pending AwaitingStage", "a Ready"])?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    wait_for_value(&a, GOOD)?;
    assert_eq!(writes_of_children(&b)?, writes_on_b);

    fleet.cli(&["rollout", "retry", "shop"])?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    fleet.cli(&["rollout", "promote", "shop"])?;
    assert_eq!(fleet.wait_until_ready("shop")?["revision"], 3);
    wait_for_value(&b, BETTER)?;

    assert_eq!(items(&fleet.cli_json(&["rollout", "history", "shop"])?["revisions"]).len(), 3);
    let history = fleet.cli(&["rollout", "history", "shop", "--revision", "3"])?;
    assert_contains_all(&history, &["stagedSecrets:", "-  db: ", "+  db: "]);
    let app = fleet.app("shop")?;
    let manifest = json!({"apiVersion": app["apiVersion"], "kind": "WebApp", "metadata": {"name": "shop"}, "spec": app["spec"]});
    let plan = fleet.cli(&["plan", "-f", &fleet.write_file("shop.json", manifest)?])?;
    assert_contains(&plan, "No changes.");
    visible += &[
        history,
        plan,
        fleet.cli(&["explain", "shop"])?,
        fleet.kubectl(&["get", "wa,controllerrevisions,events", "-o", "yaml"])?,
        fleet.hub.full_log(),
        fleet.hub.get_admin_page("/metrics")?,
    ]
    .concat();
    for value in [GOOD, BAD, BETTER].concat() {
        assert!(!visible.contains(value), "{value} has leaked");
    }

    // An undo of the image keeps today's value.
    fleet.roll_out("shop", spec().image("shop:2").unset("rollout.stages"))?;
    let undone = fleet.cli_output(&["rollout", "undo", "shop", "--to", "1"])?.text;
    assert_contains(undone, "the spec of revision 1 with today's values");
    a.wait_for_image("shop", "shop:1")?;
    wait_for_value(&a, BETTER)?;

    fleet.delete_app("shop")?;
    wait_for_kept(&fleet, &[])
}
