//! Puts apps into every state that an upgrade may find them in, and later drives each one to completion.

use anyhow::{Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::{Value, json};

use super::fleet::{API, VersionedFleet, app_path, qualified_name};
use crate::{
    cluster::Cluster,
    json::{items, text},
    kubelet::UNPULLABLE_REGISTRY,
    wait,
};

/// The namespace of the apps that are being removed from a cluster. Their children may be deleted during an upgrade.
pub const LEAVING_NAMESPACE: &str = "leaving";
/// The member whose agent is stopped once the apps are in their states.
pub const ABSENT_MEMBER: &str = "iad-1";

const STUCK_SERVICE: &str = "/api/v1/namespaces/leaving/services/stuck";
const HELD_DEPLOYMENT: &str = "/apis/apps/v1/namespaces/team/deployments/held";

/// Applies `apps.yaml`, and leaves its apps running, mid-rollout, rolled back, held and half deleted.
pub fn start(fleet: &mut VersionedFleet) -> Result<()> {
    fleet.member("fra-1")?.cluster.kubectl(&["create", "deployment", "adopted", "--image=adopted:0"])?;
    let hub = &fleet.hub.cluster;
    ["team", LEAVING_NAMESPACE].into_iter().try_for_each(|name| hub.create_namespace(name))?;
    hub.kubectl_with(&["apply"], include_str!("apps.yaml"))?;
    fleet.apps()?.iter().try_for_each(|app| fleet.wait_for(&qualified_name(app), "Ready"))?;

    hub.delete("/api/v1/namespaces/team/secrets/vanishing")?;
    set_member_policy(hub)?;
    start_rollouts(fleet)?;
    start_holds(fleet)?;
    start_removals(fleet)?;
    fleet.settle()
}

/// Sets every field of a MemberCluster, to values that block nothing.
fn set_member_policy(hub: &Cluster) -> Result<()> {
    let selector = json!({
        "matchLabels": {"kubernetes.io/metadata.name": "team"},
        "matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["b"]}],
    });
    let days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
    let spec = json!({
        "namespaces": {"names": ["default", "leaving", "probe"], "selector": selector},
        "taints": [{"key": "example.com/costly", "value": "true", "effect": "PreferNoSchedule"}],
        "updateWindows": [{"days": days, "start": "00:00", "duration": "48h", "timeZone": "Asia/Shanghai"}],
        "scheduling": "Open",
    });
    hub.patch(&format!("{API}/memberclusters/sha-1"), &json!({"spec": spec}))
}

fn start_rollouts(fleet: &mut VersionedFleet) -> Result<()> {
    let china = json!({
        "matchLabels": {"env": "prod"},
        "matchExpressions": [{"key": "region", "operator": "In", "values": ["cn"]}],
    });
    let canary = json!({"name": "canary", "clusters": ["fra-1"], "maxConcurrent": 1});
    let approved = json!({"stages": [canary, {"name": "china", "selector": china, "approval": true}]});
    let soaked = json!({"stages": [{"name": "half", "percent": 50, "soak": "1h"}]});
    let slow = json!({"stages": [canary], "maxConcurrent": "50%", "maxFailures": 0, "deadline": "1h"});
    let broken = format!("{UNPULLABLE_REGISTRY}/broken:2");
    let changes = [
        ("team/promoting", json!({"config": {"VERSION": "2"}, "rollout": approved}), "AwaitingPromotion"),
        ("team/soaking", json!({"image": "soaking:2", "rollout": soaked}), "Soaking"),
        ("team/paused", json!({"image": "paused:2", "rollout": {"paused": true}}), "Paused"),
        ("team/rolled-back", json!({"image": broken}), "RolledBack"),
        ("team/halted", json!({"image": broken}), "RolloutHalted"),
    ];
    fleet.edit("team/updating", json!({"image": "updating:never-ready", "rollout": slow}))?;
    changes.iter().try_for_each(|(app, spec, _)| fleet.edit(app, spec.clone()))?;
    changes.iter().try_for_each(|(app, _, reason)| fleet.wait_for(app, reason))?;
    fleet.wait_for_rows("team/rolled-back", &["fra-1 Ready 1", "sha-1 Ready 1"])?;
    fleet.wait_for_rows("team/halted", &["fra-1 Failed 2", "sha-1 Failed 2"])?;
    wait_for_pod_images(
        &fleet.member("fra-1")?.cluster,
        "team/updating",
        &["updating:1", "updating:never-ready"],
    )
}

/// Starts a hold that delays a new image and the repair of a manual edit, and mistypes a selector so that
/// removals wait for approval.
fn start_holds(fleet: &mut VersionedFleet) -> Result<()> {
    fleet.flotilla("hold held -n team --cluster sha-1 --for 24h --reason debugging")?;
    fleet.wait_for_rows("team/held", &["fra-1 Ready 1", "sha-1 Held 1"])?;
    fleet.settle()?;
    let member = &fleet.member("sha-1")?.cluster;
    member.kubectl(&["scale", "deployment", "held", "-n", "team", "--replicas=2"])?;
    wait_for_pod_images(member, "team/held", &["held:1", "held:1"])?;
    fleet.edit("team/held", json!({"image": "held:2"}))?;
    wait_for_pod_images(&fleet.member("fra-1")?.cluster, "team/held", &["held:2"])?;

    fleet.edit("team/mistyped", json!({"placement": {"selector": {"matchLabels": {"env": "prdo"}}}}))?;
    fleet.wait_for("team/mistyped", "NoClusters")
}

/// Starts a deletion that waits for a child's finalizer, and two deletions and a failover that wait for a
/// stopped agent.
fn start_removals(fleet: &mut VersionedFleet) -> Result<()> {
    let finalizer = json!({"metadata": {"finalizers": ["example.com/cleanup"]}});
    fleet.member("fra-1")?.cluster.patch(STUCK_SERVICE, &finalizer)?;
    fleet.edit("leaving/failed-over", json!({"placement": {"clusters": ["iad-1", "fra-1"]}}))?;
    fleet.wait_for("leaving/failed-over", "Ready")?;
    fleet.member(ABSENT_MEMBER)?.stop()?;
    fleet.hub.cluster.kubectl(&["delete", "webapps", "-n", LEAVING_NAMESPACE, "deleted", "kept", "stuck"])?;
    fleet.wait_for_member(ABSENT_MEMBER, "AgentUnreachable")?;
    wait_for_pod_images(&fleet.member("fra-1")?.cluster, "leaving/failed-over", &["failed-over:1"])?;
    wait::until_equal("the failover", json!("Removal"), || {
        Ok(fleet.hub.cluster.get(&app_path("leaving/failed-over"))?["status"]["leaving"][0]["waitingFor"]
            .clone())
    })
}

/// Deletes one more WebApp. If no hub is running, its finalizer keeps it in the API server.
pub fn delete_one_more(fleet: &VersionedFleet) -> Result<()> {
    fleet.hub.cluster.delete(&app_path("leaving/finalizing"))
}

/// Drives each app to completion from where [`start`] left it. Every agent must be running.
pub fn finish(fleet: &mut VersionedFleet) -> Result<()> {
    let held = fleet.member("sha-1")?.cluster.get(HELD_DEPLOYMENT)?;
    ensure!(held["spec"]["replicas"] == 2, "a hand edit was undone during a hold");

    fleet.flotilla("rollout promote promoting -n team")?;
    fleet.edit(
        "team/soaking",
        json!({"rollout": {"stages": [{"name": "half", "percent": 50, "soak": "1s"}]}}),
    )?;
    fleet.flotilla("rollout resume paused -n team")?;
    fleet.flotilla("hold held -n team --cluster sha-1 --release")?;
    fleet.flotilla("rollout abort updating -n team")?;
    fleet.flotilla("rollout undo rolled-back -n team")?;
    fleet.edit("team/halted", json!({"image": "halted:3"}))?;
    fleet.flotilla("approve-removals mistyped -n team")?;
    fleet.member("fra-1")?.cluster.patch(STUCK_SERVICE, &json!({"metadata": {"finalizers": null}}))?;

    for (app, revision, reason) in [
        ("team/promoting", 2, "Ready"),
        ("team/soaking", 2, "Ready"),
        ("team/paused", 2, "Ready"),
        ("team/held", 2, "Ready"),
        ("team/updating", 1, "RolledBack"),
        ("team/rolled-back", 1, "Ready"),
        ("team/halted", 3, "Ready"),
        ("team/full", 1, "Ready"),
        ("team/split", 1, "Ready"),
    ] {
        fleet.wait_for(app, reason)?;
        fleet
            .wait_for_rows(app, &[&format!("fra-1 Ready {revision}"), &format!("sha-1 Ready {revision}")])?;
    }
    ["team/picked", "default/adopted"].into_iter().try_for_each(|app| fleet.wait_for(app, "Ready"))?;
    fleet.wait_for_rows("leaving/failed-over", &["fra-1 Ready 1"])?;
    fleet.wait_for_rows("team/mistyped", &[])?;
    wait_for_pod_images(&fleet.member("sha-1")?.cluster, "team/held", &["held:2"])?;

    let tombstones = format!(
        "/api/v1/namespaces/{DEFAULT_NAMESPACE}/configmaps?labelSelector=flotilla.dev/holds=tombstone"
    );
    wait::until_equal("the tombstones to go", 0, || {
        Ok(items(&fleet.hub.cluster.get(&tombstones)?["items"]).len())
    })?;
    for member in &fleet.members {
        for app in ["leaving/deleted", "leaving/stuck", "leaving/finalizing", "team/mistyped"] {
            wait_for_pod_images(&member.cluster, app, &[])?;
        }
        wait_for_pod_images(&member.cluster, "leaving/kept", &["kept:1"])?;
    }
    wait_for_pod_images(&fleet.member(ABSENT_MEMBER)?.cluster, "leaving/failed-over", &[])
}

/// Returns the image of the first container in each of an app's pods, sorted.
pub fn pod_images(cluster: &Cluster, app: &str) -> Result<Vec<String>> {
    let path =
        format!("/api/v1/namespaces/{}", app.replace('/', "/pods?labelSelector=app.kubernetes.io/name="));
    let image = |pod: &Value| text(&pod["spec"]["containers"][0]["image"]).to_owned();
    let mut images: Vec<_> = items(&cluster.get(&path)?["items"]).iter().map(image).collect();
    images.sort();
    Ok(images)
}

pub fn wait_for_pod_images(cluster: &Cluster, app: &str, images: &[&str]) -> Result<()> {
    wait::until_equal(&format!("the pods of {app} on {}", cluster.name), images, || pod_images(cluster, app))
}
