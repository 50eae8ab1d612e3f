//! The fleet recovers from a lost management cluster with a backup, exported objects or an etcd snapshot.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use flotilla_e2e::{kubelet::UNPULLABLE_REGISTRY, wait};
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, HUB_SECRET_PATH, TestFleet, TestMember, assert_contains, assert_contains_all, member_path,
    spec, stage, web_app,
};

/// Returns the UIDs of these apps' children and pods on each member.
fn all_uids(members: &[&TestMember], apps: &[&str]) -> Result<Value> {
    let uids = members.iter().flat_map(|member| apps.iter().map(|app| member.uids(app)));
    Ok(json!(uids.collect::<Result<Vec<_>>>()?))
}

fn install_and_start_hub(fleet: &mut TestFleet) -> Result<()> {
    fleet.reinstall_hub()?;
    fleet.hub.start()
}

#[test]
fn a_backup_restores_pending_deletions_and_a_rollback_before_or_after_the_hub_is_installed() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, b, c) = (fleet.join("a")?, fleet.join("b")?, fleet.join("c")?);
    fleet.deploy("picked", spec().on_clusters(&["a", "b"]).count(1))?;
    // Without this policy, shop would have no clusters.
    let rules = json!({
        "defaults": {"placement": {"clusters": ["a", "b"]}},
        "notify": [{"secretName": "chat", "format": "Slack"}],
    });
    let policy = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "FleetPolicy", "metadata": {"name": "base"}, "spec": rules});
    fleet.kubectl_with(&["create"], policy)?;
    let secrets_path = format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets");
    fleet.cluster.create(&secrets_path, &json!({"metadata": {"name": "chat"}, "data": {"note": "aGk="}}))?;
    fleet.kubectl_with(&["create"], web_app("shop", spec().image("shop:1")))?;
    fleet.wait_until_ready("shop")?;
    fleet.deploy("deleted", spec())?;
    let before = all_uids(&[&a, &b], &["shop", "picked"])?;
    fleet.set_image("shop", &format!("{UNPULLABLE_REGISTRY}/shop:2"))?;
    fleet.wait_for_reason("shop", "RolledBack")?;
    wait::until_equal("the rollback", before.clone(), || all_uids(&[&a, &b], &["shop", "picked"]))?;
    // Each of the two restores below needs a cluster that has not yet received the deletion.
    b.cut_network();
    c.cut_network();
    fleet.delete_app("deleted")?;

    fleet.kubectl(&["label", "namespace", &fleet.namespace, "team=a"])?;
    fleet.kubectl(&["annotate", "crd", "--all", "meta.helm.sh/release-name=flotilla-hub"])?;
    let backup = fleet.file_path("fleet.backup")?;
    let truncated = fleet.file_path("truncated.backup")?;
    assert_contains(fleet.cli(&["backup", "-f", &backup])?, "holds the fleet's keys");
    assert_eq!(fs::metadata(&backup)?.permissions().mode() & 0o777, 0o600);
    fs::write(&truncated, &fs::read(&backup)?[..2000])?;
    assert_contains(fleet.cli(&["restore", "-f", &backup]).unwrap_err(), "has the fleet");

    for (name, is_hub_installed_first, disconnected) in [("second", false, &b), ("third", true, &c)] {
        fleet.lose_management_cluster(name)?;
        if is_hub_installed_first {
            fleet.install_crds()?;
            install_and_start_hub(&mut fleet)?;
        }
        assert_contains(fleet.cli(&["restore", "-f", &truncated]).unwrap_err(), "it is cut off");
        assert_contains(fleet.cli(&["restore", "-f", &backup, "--plan"])?, "clusters: a, b");
        assert_eq!(fleet.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?, Value::Null);
        fleet.cluster.create_namespace(&fleet.namespace)?;
        assert_contains(fleet.cli(&["restore", "-f", &backup])?, "Restored the fleet");
        assert_eq!(fleet.cluster.get(&format!("{secrets_path}/chat"))?["data"]["note"], "aGk=");
        assert_eq!(
            fleet.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?["metadata"]["labels"]["team"],
            "a"
        );
        if !is_hub_installed_first {
            // Helm 4 upgrades CRDs by server-side apply, which must not conflict with the restored fields.
            let later = fleet.cli(&["crds"])?.replace("- wa\n", "- later\n");
            fleet.cluster.kubectl_with(&["apply", "--server-side", "--field-manager=helm"], &later)?;
            install_and_start_hub(&mut fleet)?;
        }
        assert_ne!(disconnected.get("deployments/deleted")?, Value::Null);
        disconnected.restore_network();
        ["a", "b"].into_iter().try_for_each(|name| fleet.wait_until_connected(name).map(drop))?;
        fleet.wait_until_ready("picked")?;
        fleet.wait_for_cluster_states("shop", &["a Ready", "b Ready"])?;
        assert_eq!(fleet.wait_for_reason("shop", "RolledBack")?["stableRevision"], 1);
        disconnected.wait_until_removed("deleted")?;
        assert_eq!(all_uids(&[&a, &b], &["shop", "picked"])?, before);
    }

    // Restoring again does not undo a later release.
    fleet.roll_out("shop", spec().image("shop:3"))?;
    assert_contains(fleet.cli(&["restore", "-f", &backup])?, "nothing to do");
    assert_eq!(fleet.wait_until_ready("shop")?["revision"], 3);
    Ok(())
}

#[test]
fn exported_objects_restart_no_pod_and_those_that_are_left_out_are_orphans() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);

    fleet.deploy("picked", spec().on_all_clusters().count(1))?;
    fleet.deploy("split", spec().on_all_clusters().split(3))?;
    fleet.deploy_each(&["cart", "shop"])?;
    fleet.patch_app("cart", spec().stage(stage("canary").clusters(&["a"]).soak("1h")))?;
    let names = ["picked", "split", "cart", "shop"];
    let before = all_uids(&[&a, &b], &names)?;

    // An export holds what Git would: no status, UID or annotations.
    let export = |path: String| {
        let mut object = fleet.cluster.get(&path)?;
        let metadata = &object["metadata"];
        object["metadata"] = json!({"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]});
        object.as_object_mut().unwrap().remove("status");
        anyhow::Ok(object)
    };
    let paths = [HUB_SECRET_PATH.to_owned(), member_path("a"), member_path("b")];
    let objects = paths
        .into_iter()
        .chain(names.map(|name| fleet.app_path(name)))
        .map(export)
        .collect::<Result<Vec<_>>>()?;

    // The first new hub gets every object, and the second gets all but the last two apps.
    for (name, applied, orphans) in [("second", 7, &[][..]), ("third", 5, &["cart", "shop"])] {
        fleet.lose_management_cluster(name)?;
        fleet.install_crds()?;
        fleet.cluster.create_namespace(&fleet.namespace)?;
        fleet.cluster.kubectl_with(
            &["apply", "-f-"],
            &json!({"apiVersion": "v1", "kind": "List", "items": objects[..applied]}).to_string(),
        )?;
        install_and_start_hub(&mut fleet)?;
        fleet.wait_until_all_ready()?;
        ["a", "b"].into_iter().try_for_each(|cluster| fleet.wait_for_orphans(cluster, orphans))?;
        assert_eq!(all_uids(&[&a, &b], &names)?, before);
        a.assert_no_deletions()?;
        b.assert_no_deletions()?;
    }
    fleet.set_image("split", "split:2")?;
    [a, b].iter().try_for_each(|member| member.wait_for_image("split", "split:2"))
}

#[test]
fn an_old_etcd_snapshot_deletes_downgrades_and_recreates_nothing_and_locks_no_agent_out() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    fleet.deploy_each(&["shop", "deleted"])?;
    fleet.deploy("remote", spec().on_clusters(&["b"]))?;
    let snapshot = fleet.cluster.take_snapshot()?;

    // After the snapshot, apps are updated, deleted and created, a cluster joins, and the CA is rotated.
    for app in ["shop", "remote"] {
        wait::until("the API server", || fleet.set_image(app, &format!("{app}:2")))?;
        fleet.wait_until_ready(app)?;
    }
    fleet.delete_app("deleted")?;
    fleet.deploy("new", spec())?;
    let c = fleet.join("c")?;
    let pin = fleet.profile()?.pin;
    let outdated = fleet.file_path("outdated.backup")?;
    fleet.cli(&["backup", "-f", &outdated])?;
    fleet.cli(&["ca", "rotate"])?;
    for member in [&a, &b, &c] {
        wait::until_equal("the new CA to be pinned", false, || {
            Ok(member.membership()?["pin"] == pin.to_string())
        })?;
    }
    let backup = fleet.file_path("keys.backup")?;
    fleet.cli(&["backup", "-f", &backup])?;
    fleet.wait_until_all_ready()?;
    let apps = ["shop", "deleted", "remote", "new"];
    wait::until_equal("the deletion", 0, || Ok(a.uids("deleted")?.len() + b.uids("deleted")?.len()))?;
    let uids = all_uids(&[&a, &b, &c], &apps)?;
    let deletions = [a.deletions()?, b.deletions()?];

    fleet.hub.kill();
    b.cut_network();
    fleet.cluster.restore_snapshot(&snapshot)?;
    fleet.cli(&["restore", "-f", &backup, "--keys-only"])?;
    assert_contains(
        fleet.cli(&["restore", "-f", &outdated, "--keys-only"]).unwrap_err(),
        "the CA here is newer",
    );
    fleet.hub.start()?;
    ["shop", "deleted"]
        .into_iter()
        .try_for_each(|app| fleet.wait_for_reason(app, "HubBehindFleet").map(drop))?;
    // These edits raise the restored hub's stamp above the one that the disconnected agent holds.
    for replicas in 2..=5 {
        fleet.patch_app("remote", spec().replicas(replicas))?;
        fleet.wait_for_status("remote", "/assignments/0/replicas", replicas)?;
    }
    b.restore_network();
    fleet.wait_for_reason("remote", "HubBehindFleet")?;
    fleet.wait_for_orphans("a", &["new"])?;

    // The snapshot lacks c. An Event gives the command that readmits it.
    let message = wait::until("an Event about the former member", || {
        let events = fleet
            .cluster
            .get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/events?fieldSelector=reason=FormerMember"))?;
        events["items"][0]["message"].as_str().map(str::to_owned).context("there is none")
    })?;
    fleet.run_suggested_command(&message)?;
    fleet.wait_for_cluster_states(
        "shop",
        &["a Failed HubBehindFleet", "b Failed HubBehindFleet", "c Failed HubBehindFleet"],
    )?;

    // Nothing changes on the members until the user accepts the restored state.
    let planned = fleet.cli(&["accept", "--all", "--plan"])?;
    assert_contains_all(
        planned,
        &["does not know with revision 1 (shop:1)", "bring back a copy that was removed"],
    );
    assert_eq!(all_uids(&[&a, &b, &c], &apps)?, uids);
    assert_eq!([a.deletions()?, b.deletions()?], deletions);
    fleet.cli(&["accept", "--all"])?;
    fleet.wait_until_all_ready()?;
    assert_eq!([&a.image("shop")?, &b.image("deleted")?], ["shop:1", "deleted:1"]);
    Ok(())
}
