//! When a revision has failed: a good release gets through passing trouble, and a bad one does not.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, assert_says, condition, items};

/// The stand-in kubelet leaves the pods of this image alone, so the test says how they do.
const MANUAL: &str = "shop:never-ready";

fn manual_pods(member: &Member, app: &str) -> Result<Vec<Value>> {
    let is_manual = |pod: &Value| pod["spec"]["containers"][0]["image"] == MANUAL;
    Ok(member.list("pods", app)?.into_iter().filter(is_manual).collect())
}

fn pod_path(member: &Member, pod: &Value) -> String {
    member.path(&format!("pods/{}", pod["metadata"]["name"].as_str().unwrap()))
}

/// Gives every pod of the manual image this status, once there is one.
fn set_pods(member: &Member, app: &str, status: Value) -> Result<()> {
    wait::until("a new pod", || {
        let pods = manual_pods(member, app)?;
        pods.first().context("there is none")?;
        let patch = json!({"status": status});
        pods.iter().try_for_each(|pod| member.cluster.patch(&(pod_path(member, pod) + "/status"), &patch))
    })
}

fn container(state: Value, restarts: u32) -> Value {
    json!([{"name": "app", "image": MANUAL, "imageID": "", "ready": false, "restartCount": restarts, "state": state}])
}

fn running(is_ready: bool, restarts: u32) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now});
    json!({"phase": "Running", "conditions": [ready], "containerStatuses": container(json!({"running": {"startedAt": now}}), restarts)})
}

/// Starts the new pods as they come, until the app reads as given.
fn start_pods_until(fleet: &Fleet, member: &Member, app: &str, reason: &str) -> Result<()> {
    wait::until_equal(&format!("{app}'s reason"), reason, || {
        set_pods(member, app, running(true, 0))?;
        Ok(condition(&fleet.app(app)?["status"], "Ready")["reason"].clone())
    })
}

fn patch_as_controller(member: &Member, app: &str, spec: Value) -> Result<()> {
    let path = member.path(&format!("deployments/{app}?fieldManager=some-controller"));
    member.cluster.patch(&path, &json!({"spec": spec}))
}

fn wait_for_progress_reason(member: &Member, app: &str, reason: &str) -> Result<()> {
    wait::until_equal("the Deployment's condition", reason, || {
        Ok(condition(&member.get(&format!("deployments/{app}"))?["status"], "Progressing")["reason"].clone())
    })
}

#[test]
fn a_slow_start_a_stale_condition_a_pause_and_a_tight_quota_fail_no_good_release() -> Result<()> {
    let fleet = Fleet::patient()?;
    let a = fleet.join("a")?;

    // The Deployment's own deadline passes long before the rollout's.
    fleet.create_ready("slow", json!({"rollout": {"deadline": "30m"}}))?;
    patch_as_controller(&a, "slow", json!({"progressDeadlineSeconds": 1}))?;
    fleet.edit("slow", json!({"image": MANUAL}))?;
    fleet.wait_for_rows("slow", &["a Progressing ProgressDeadlineExceeded"])?;
    start_pods_until(&fleet, &a, "slow", "Ready")?;

    let mirror = json!([{"clusters": ["a"], "registry": "mirror.example.com"}]);
    let spec =
        json!({"image": "docker.io/nginx", "overrides": mirror, "deployment": {"minReadySeconds": 900}});
    fleet.create("steady", spec)?;
    a.wait_for_image("steady", "mirror.example.com/library/nginx")?;
    fleet.wait_for_rows("steady", &["a Progressing RollingOut"])?;

    // A finalizer keeps the old pod, and so the old condition, in place.
    let spec = json!({"deployment": {"strategy": {"type": "Recreate"}}, "rollout": {"onFailure": "Halt"}});
    fleet.create_ready("recreated", spec)?;
    patch_as_controller(&a, "recreated", json!({"progressDeadlineSeconds": 1}))?;
    fleet.edit("recreated", json!({"image": MANUAL}))?;
    wait_for_progress_reason(&a, "recreated", "ProgressDeadlineExceeded")?;
    let old_pod = pod_path(&a, &manual_pods(&a, "recreated")?[0]);
    a.cluster.patch(&old_pod, &json!({"metadata": {"finalizers": ["example.com/slow-to-stop"]}}))?;
    fleet.edit("recreated", json!({"image": "recreated:3"}))?;
    wait::until_equal("the fix to be under way", "0 of 1 replicas are updated", || {
        let status = fleet.app("recreated")?["status"].take();
        Ok(if status["revision"] == 3 { status["clusters"][0]["message"].clone() } else { Value::Null })
    })?;
    a.cluster.patch(&old_pod, &json!({"metadata": {"finalizers": null}}))?;
    assert_eq!(fleet.wait_for("recreated", "Ready")?["stableRevision"], 3);

    fleet.create_ready("paused", json!({}))?;
    patch_as_controller(&a, "paused", json!({"paused": true}))?;
    fleet.edit("paused", json!({"image": "paused:2"}))?;
    fleet.wait_for_rows("paused", &["a Progressing DeploymentPaused"])?;
    assert_says(fleet.cli(&["status", "paused"])?, "some-controller has paused");
    patch_as_controller(&a, "paused", json!({"paused": false}))?;
    fleet.wait_for("paused", "Ready")?;

    ["slow", "steady", "recreated", "paused"].into_iter().try_for_each(|app| {
        fleet.delete(app)?;
        a.wait_until_gone(app)
    })?;
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    fleet.create_ready("tight", json!({"replicas": 4, "deployment": {"strategy": strategy}}))?;
    a.kubectl(&["create", "quota", "pods", "--hard=pods=4"])?;
    wait::until_equal("the quota", "4", || {
        Ok(a.get("resourcequotas/pods")?["status"]["used"]["pods"].clone())
    })?;
    fleet.edit("tight", json!({"image": MANUAL}))?;
    wait::until_equal("a pod to be refused", "True", || {
        Ok(condition(&a.get("deployments/tight")?["status"], "ReplicaFailure")["status"].clone())
    })?;
    fleet.wait_for_rows("tight", &["a Progressing QuotaExceeded"])?;
    start_pods_until(&fleet, &a, "tight", "Ready")
}

#[test]
fn one_failed_pull_and_evictions_are_borne_but_pods_that_keep_restarting_are_not() -> Result<()> {
    let fleet = Fleet::patient()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    let rollout = json!({"deadline": "30m", "stages": [{"name": "all", "soak": "1h"}]});
    fleet.edit("shop", json!({"image": MANUAL, "rollout": rollout}))?;
    let failing = json!({"waiting": {"reason": "ErrImagePull", "message": "the registry timed out"}});
    set_pods(&a, "shop", json!({"containerStatuses": container(failing, 0)}))?;
    fleet.wait_for_rows("shop", &["a Failed ImagePullBackOff"])?;
    start_pods_until(&fleet, &a, "shop", "Soaking")?;

    for _ in 0..3 {
        a.cluster.delete(&pod_path(&a, &manual_pods(&a, "shop")?[0]))?;
        fleet.wait_for_rows("shop", &["a Progressing RollingOut"])?;
        start_pods_until(&fleet, &a, "shop", "Soaking")?;
    }

    for restarts in 1..=2 {
        set_pods(&a, "shop", running(false, restarts))?;
        fleet.wait_for_rows("shop", &["a Progressing ProbeFailing"])?;
        start_pods_until(&fleet, &a, "shop", "Soaking")?;
    }
    set_pods(&a, "shop", running(false, 3))?;
    assert_says(&fleet.wait_for("shop", "RolledBack")?["rollout"]["message"], "3 times");
    Ok(())
}

#[test]
fn a_refused_route_and_an_autoscaler_that_cannot_scale_are_named() -> Result<()> {
    let fleet = Fleet::patient()?;
    let b = fleet.join("b")?;
    b.install_route_crd()?;
    let route = |gateway: &str| json!({"enabled": true, "parentRefs": [{"name": gateway}]});
    let autoscaling = json!({"enabled": true, "maxReplicas": 3});
    fleet.create_ready("shop", json!({"httpRoute": route("edge"), "autoscaling": autoscaling}))?;

    let cannot_scale = json!({
        "type": "ScalingActive", "status": "False", "reason": "FailedGetResourceMetric",
        "message": "missing request for cpu in container metrics",
    });
    let path =
        format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers/shop/status", fleet.namespace);
    b.cluster.patch(&path, &json!({"status": {"desiredReplicas": 1, "conditions": [cannot_scale]}}))?;
    fleet.wait_for_rows("shop", &["b Ready CannotScale"])?;
    assert_says(&condition(&fleet.wait_for("shop", "Ready")?, "Ready")["message"], "missing request for cpu");

    let path = format!("/apis/gateway.networking.k8s.io/v1/namespaces/{}/httproutes/shop", fleet.namespace);
    let refuse = |gateway: &str| {
        let generation = wait::until("the route", || {
            let mut live = b.cluster.get(&path)?;
            anyhow::ensure!(items(&live["spec"]["parentRefs"])[0]["name"] == gateway, "it is the old one");
            Ok(live["metadata"]["generation"].take())
        })?;
        let refusal = json!({
            "type": "Accepted", "status": "False", "reason": "NotAllowedByListeners",
            "message": "no listener takes this namespace", "observedGeneration": generation,
        });
        let parents = json!([{"parentRef": {"name": gateway}, "conditions": [refusal]}]);
        b.cluster.patch(&format!("{path}/status"), &json!({"status": {"parents": parents}}))
    };
    fleet.edit("shop", json!({"httpRoute": route("private")}))?;
    refuse("private")?;
    fleet.wait_for_rows("shop", &["b Failed RouteRefused"])?;
    assert_says(&fleet.wait_for("shop", "RolledBack")?["rollout"]["message"], "NotAllowedByListeners");

    // A release that leaves the route alone is not to blame for it.
    refuse("edge")?;
    fleet.edit("shop", json!({"image": "shop:2", "httpRoute": route("edge")}))?;
    wait::until_equal("the release", 3, || Ok(fleet.app("shop")?["status"]["stableRevision"].take()))?;
    fleet.wait_for_rows("shop", &["b Failed RouteRefused"])
}
