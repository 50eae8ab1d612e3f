//! The chart value `approvals.separate`, on the oldest Kubernetes version that the chart supports.

use anyhow::{Context, Result};
use flotilla_e2e::{chart::render, cluster::Cluster, sandbox::run, tools::Tool, wait};
use serde_json::json;

use crate::harness::{LONG_TIMEOUTS, TestFleet, assert_contains, spec, stage, web_app};

const NEEDS_APPROVE: &str = "you need the verb approve";

#[test]
fn an_author_cannot_approve_and_an_approver_cannot_edit() -> Result<()> {
    let mut fleet = TestFleet::unstarted_on_new_cluster(Cluster::start_oldest)?;
    let templates = ["--show-only=templates/approvals.yaml", "--show-only=templates/user-roles.yaml"];
    let args = [&templates[..], &["--set=approvals.separate=true", "--namespace", &fleet.namespace]].concat();
    let objects = render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &args)?;
    fleet.kubectl_with(&["create"], json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;
    for (role, users) in [
        ("flotilla-view", ["--user=author", "--user=both"]),
        ("flotilla-edit", ["--user=author", "--user=both"]),
        ("flotilla-approve", ["--user=approver", "--user=both"]),
    ] {
        fleet.kubectl(&[&["create", "rolebinding", role, "--clusterrole", role], &users[..]].concat())?;
    }
    fleet.set_hub_flags(LONG_TIMEOUTS);
    fleet.hub.start()?;
    let _agents = fleet.join_simulated(1)?;

    let mut app = web_app("shop", spec().image("shop:1").on_all_clusters());
    app["metadata"]["annotations"] = json!({"flotilla.dev/promote": "x"});
    let refusal = wait::until("the policy to take effect", || {
        let error = fleet.kubectl_with(&["create", "--as=author", "--dry-run=server"], &app).err();
        error
            .filter(|error| error.to_string().contains("flotilla-separate-approvals"))
            .context("it is not refused")
    })?;
    assert_contains(refusal, NEEDS_APPROVE);
    app["metadata"]["annotations"].take();
    fleet.kubectl_with(&["create", "--as=author"], &app)?;
    fleet.wait_until_ready("shop")?;

    let patch_as = |user: &str, patch: serde_json::Value| {
        fleet.kubectl(&["patch", "wa/shop", "--as", user, "--type=merge", "-p", &patch.to_string()])
    };
    let annotation = |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {format!("flotilla.dev/{key}"): value}}});
    patch_as(
        "author",
        json!({"spec": serde_json::Value::from(spec().image("shop:2").stage(stage("all").needs_approval()))}),
    )?;
    let status = fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    for key in ["promote", "promote-full", "skip", "unfreeze", "accept", "approve-removals"] {
        assert_contains(
            patch_as("author", annotation(key, status["awaiting"]["promote"].as_str())).unwrap_err(),
            NEEDS_APPROVE,
        );
    }
    let promote_as = |user: &str| {
        let kubeconfig = fleet.write_file(user, fleet.cluster.kubeconfig_as(user))?;
        run(fleet.cli_command(&["rollout", "promote", "shop"])?.env("KUBECONFIG", kubeconfig))
    };
    assert_contains(promote_as("author").unwrap_err(), "approve");
    for edit in [
        json!({"spec": {"image": "shop:3"}}),
        json!({"metadata": {"labels": {"a": "b"}}}),
        json!({"metadata": {"finalizers": null}}),
        annotation("abort", Some("x")),
    ] {
        assert_contains(patch_as("approver", edit).unwrap_err(), "needs the verb update");
    }
    assert_eq!(fleet.app_status("shop")?["awaiting"], status["awaiting"]);
    promote_as("approver")?;
    assert_eq!(fleet.wait_until_ready("shop")?["stableRevision"], 2);

    // An annotation that an approver left does not stand in the author's way, and the author cannot reuse it.
    patch_as("author", json!({"spec": {"replicas": 2}}))?;
    patch_as("both", json!({"spec": {"replicas": 3}}))?;
    assert_contains(patch_as("author", annotation("promote", Some("x"))).unwrap_err(), NEEDS_APPROVE);
    patch_as("author", annotation("promote", None))?;
    fleet.delete_app("shop")
}
