//! A good release survives temporary trouble, and a bad one is marked as failed.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, TestFleet, TestMember, assert_contains, condition, items, name_of, spec, stage,
};

/// The fake kubelet ignores the pods of this image, so that a test can set their status.
const MANUAL_IMAGE: &str = "shop:never-ready";

fn manual_pods(member: &TestMember, app: &str) -> Result<Vec<Value>> {
    let is_manual = |pod: &Value| pod["spec"]["containers"][0]["image"] == MANUAL_IMAGE;
    Ok(member.list("pods", app)?.into_iter().filter(is_manual).collect())
}

fn pod_path(member: &TestMember, pod: &Value) -> String {
    member.path(&format!("pods/{}", name_of(pod)))
}

/// Gives every pod of the manual image this status, once there is one.
fn set_pod_statuses(member: &TestMember, app: &str, status: Value) -> Result<()> {
    wait::until("a new pod", || {
        let pods = manual_pods(member, app)?;
        pods.first().context("there is none")?;
        pods.iter().try_for_each(|pod| member.patch_pod_status(pod, &status))
    })
}

fn container_statuses(state: Value, restarts: u32) -> Value {
    json!([{"name": "app", "image": MANUAL_IMAGE, "imageID": "", "ready": false, "restartCount": restarts, "state": state}])
}

fn running_status(is_ready: bool, restarts: u32) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now});
    json!({"phase": "Running", "conditions": [ready], "containerStatuses": container_statuses(json!({"running": {"startedAt": now}}), restarts)})
}

/// Marks each new pod as ready, until the app's Ready condition has this reason.
fn start_pods_until(fleet: &TestFleet, member: &TestMember, app: &str, reason: &str) -> Result<()> {
    wait::until_equal(&format!("{app}'s reason"), reason, || {
        set_pod_statuses(member, app, running_status(true, 0))?;
        Ok(condition(&fleet.app(app)?["status"], "Ready")["reason"].clone())
    })
}

fn patch_as_controller(member: &TestMember, app: &str, spec: Value) -> Result<()> {
    let path = member.path(&format!("deployments/{app}?fieldManager=some-controller"));
    member.cluster.patch(&path, &json!({"spec": spec}))
}

fn wait_for_progress_reason(member: &TestMember, app: &str, reason: &str) -> Result<()> {
    wait::until_equal("the Deployment's condition", reason, || {
        Ok(condition(&member.get(&format!("deployments/{app}"))?["status"], "Progressing")["reason"].clone())
    })
}

#[test]
fn a_slow_start_a_stale_condition_a_pause_and_a_tight_quota_fail_no_good_release() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let a = fleet.join("a")?;

    // The Deployment's own deadline passes long before the rollout's.
    fleet.deploy("slow", spec().set("rollout.deadline", "30m"))?;
    patch_as_controller(&a, "slow", json!({"progressDeadlineSeconds": 1}))?;
    fleet.set_image("slow", MANUAL_IMAGE)?;
    fleet.wait_for_cluster_states("slow", &["a Progressing ProgressDeadlineExceeded"])?;
    start_pods_until(&fleet, &a, "slow", "Ready")?;

    // A long `minReadySeconds` keeps the rollout in progress, and does not fail it.
    let mirrored =
        spec().image("docker.io/nginx").override_on("a", spec().set("registry", "mirror.example.com"));
    fleet.create_app("steady", mirrored.set("deployment.minReadySeconds", 900))?;
    a.wait_for_image("steady", "mirror.example.com/library/nginx")?;
    fleet.wait_for_cluster_states("steady", &["a Progressing RollingOut"])?;

    // A fix is not failed by the previous release's condition, which a finalizer on the old pod keeps in place.
    fleet.deploy(
        "recreated",
        spec().set("deployment.strategy.type", "Recreate").set("rollout.onFailure", "Halt"),
    )?;
    patch_as_controller(&a, "recreated", json!({"progressDeadlineSeconds": 1}))?;
    fleet.set_image("recreated", MANUAL_IMAGE)?;
    wait_for_progress_reason(&a, "recreated", "ProgressDeadlineExceeded")?;
    let old_pod = pod_path(&a, &manual_pods(&a, "recreated")?[0]);
    a.cluster.patch(&old_pod, &json!({"metadata": {"finalizers": ["example.com/slow-to-stop"]}}))?;
    fleet.set_image("recreated", "recreated:3")?;
    wait::until_equal("the fix to be under way", "0 of 1 replicas are updated", || {
        let status = fleet.app("recreated")?["status"].take();
        Ok(if status["revision"] == 3 { status["clusters"][0]["message"].clone() } else { Value::Null })
    })?;
    a.cluster.patch(&old_pod, &json!({"metadata": {"finalizers": null}}))?;
    assert_eq!(fleet.wait_until_ready("recreated")?["stableRevision"], 3);

    // Another controller pauses the Deployment for a while.
    fleet.deploy("paused", spec())?;
    patch_as_controller(&a, "paused", json!({"paused": true}))?;
    fleet.set_image("paused", "paused:2")?;
    fleet.wait_for_cluster_states("paused", &["a Progressing DeploymentPaused"])?;
    assert_contains(fleet.cli(&["status", "paused"])?, "some-controller has paused");
    patch_as_controller(&a, "paused", json!({"paused": false}))?;
    fleet.wait_until_ready("paused")?;

    // The quota leaves no room for surge pods. It counts every pod, so the other apps go first.
    ["slow", "steady", "recreated", "paused"].into_iter().try_for_each(|app| {
        fleet.delete_app(app)?;
        a.wait_until_removed(app)
    })?;
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    fleet.deploy("tight", spec().replicas(4).set("deployment.strategy", strategy))?;
    a.kubectl(&["create", "quota", "pods", "--hard=pods=4"])?;
    a.wait_for_field("resourcequotas/pods", "/status/used/pods", "4")?;
    fleet.set_image("tight", MANUAL_IMAGE)?;
    wait::until_equal("a pod to be refused", "True", || {
        Ok(condition(&a.get("deployments/tight")?["status"], "ReplicaFailure")["status"].clone())
    })?;
    fleet.wait_for_cluster_states("tight", &["a Progressing QuotaExceeded"])?;
    start_pods_until(&fleet, &a, "tight", "Ready")
}

#[test]
fn one_failed_pull_and_evictions_are_tolerated_but_repeated_restarts_fail_a_release() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    fleet.patch_app(
        "shop",
        spec().image(MANUAL_IMAGE).set("rollout.deadline", "30m").stage(stage("all").soak("1h")),
    )?;
    let failing = json!({"waiting": {"reason": "ErrImagePull", "message": "the registry timed out"}});
    set_pod_statuses(&a, "shop", json!({"containerStatuses": container_statuses(failing, 0)}))?;
    fleet.wait_for_cluster_states("shop", &["a Failed ImagePullBackOff"])?;
    start_pods_until(&fleet, &a, "shop", "Soaking")?;

    // Evictions do not fail the release.
    for _ in 0..3 {
        a.cluster.delete(&pod_path(&a, &manual_pods(&a, "shop")?[0]))?;
        fleet.wait_for_cluster_states("shop", &["a Progressing RollingOut"])?;
        start_pods_until(&fleet, &a, "shop", "Soaking")?;
    }

    // Two restarts are tolerated, and the third fails the release.
    for restarts in 1..=2 {
        set_pod_statuses(&a, "shop", running_status(false, restarts))?;
        fleet.wait_for_cluster_states("shop", &["a Progressing ProbeFailing"])?;
        start_pods_until(&fleet, &a, "shop", "Soaking")?;
    }
    set_pod_statuses(&a, "shop", running_status(false, 3))?;
    assert_contains(&fleet.wait_for_reason("shop", "RolledBack")?["rollout"]["message"], "3 times");
    Ok(())
}

#[test]
fn a_rejected_route_and_an_autoscaler_that_cannot_scale_are_reported() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let b = fleet.join("b")?;
    b.install_gateway_api_crd("HTTPRoute")?;
    let route = |gateway: &str| json!({"enabled": true, "parentRefs": [{"name": gateway}]});
    let autoscaling = json!({"enabled": true, "maxReplicas": 3});
    fleet.deploy("shop", spec().set("httpRoute", route("edge")).set("autoscaling", autoscaling))?;

    let cannot_scale = json!({
        "type": "ScalingActive", "status": "False", "reason": "FailedGetResourceMetric",
        "message": "missing request for cpu in container metrics",
    });
    let path =
        format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/shop/status", fleet.namespace);
    b.cluster.patch(&path, &json!({"status": {"desiredReplicas": 1, "conditions": [cannot_scale]}}))?;
    fleet.wait_for_cluster_states("shop", &["b Ready CannotScale"])?;
    assert_contains(
        &condition(&fleet.wait_until_ready("shop")?, "Ready")["message"],
        "missing request for cpu",
    );

    let path = b.http_route_path("shop");
    let reject_route = |gateway: &str| {
        let generation = wait::until("the route", || {
            let mut live = b.cluster.get(&path)?;
            anyhow::ensure!(items(&live["spec"]["parentRefs"])[0]["name"] == gateway, "it is the old one");
            Ok(live["metadata"]["generation"].take())
        })?;
        let rejection = json!({
            "type": "Accepted", "status": "False", "reason": "NotAllowedByListeners",
            "message": "no listener takes this namespace", "observedGeneration": generation,
        });
        let parents = json!([{"parentRef": {"name": gateway}, "conditions": [rejection]}]);
        b.cluster.patch(&format!("{path}/status"), &json!({"status": {"parents": parents}}))
    };
    fleet.patch_app("shop", spec().set("httpRoute", route("private")))?;
    reject_route("private")?;
    fleet.wait_for_cluster_states("shop", &["b Failed RouteRefused"])?;
    assert_contains(
        &fleet.wait_for_reason("shop", "RolledBack")?["rollout"]["message"],
        "NotAllowedByListeners",
    );

    // A rejected route does not fail a release that did not change the route.
    reject_route("edge")?;
    fleet.patch_app("shop", spec().image("shop:2").set("httpRoute", route("edge")))?;
    fleet.wait_for_status("shop", "/stableRevision", 3)?;
    fleet.wait_for_cluster_states("shop", &["b Failed RouteRefused"])
}
