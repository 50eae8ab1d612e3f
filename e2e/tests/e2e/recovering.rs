//! Losing the hub's cluster, and coming back from a backup, from an export or from an etcd snapshot.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use anyhow::Result;
use flotilla_e2e::{cluster::Cluster, programs, relay::Wire, wait};
use serde_json::{Value, json};

use crate::rig::{Fleet, HUB_NAMESPACE, Member, assert_says, items, member_path};

/// The hub's cluster is gone for good, and an empty one takes its place behind the same address.
fn lose_the_hub(fleet: &mut Fleet, name: &str) -> Result<()> {
    fleet.hub.kill();
    fleet.cluster = Arc::new(Cluster::start(&fleet.sandbox, name)?);
    Ok(())
}

fn install_hub(fleet: &mut Fleet) -> Result<()> {
    fleet.hub = Fleet::replica(
        &fleet.sandbox,
        &format!("hub-on-{}", fleet.cluster.name),
        &fleet.cluster,
        &fleet.listen,
    )?;
    fleet.hub.start()
}

fn install_crds(fleet: &Fleet) -> Result<()> {
    fleet.cluster.create_namespace(HUB_NAMESPACE)?;
    programs::install_crds(&fleet.sandbox, &fleet.cluster)
}

fn running(members: &[&Member], apps: &[&str]) -> Result<Value> {
    Ok(json!(
        members
            .iter()
            .flat_map(|member| apps.iter().map(|app| member.uids(app)))
            .collect::<Result<Vec<_>>>()?
    ))
}

#[test]
fn a_backup_brings_a_fleet_back_with_its_deletions_and_its_rollback_before_or_after_the_hub_is_installed()
-> Result<()> {
    let mut fleet = Fleet::start()?;
    let (a, b, c) = (fleet.join("a")?, fleet.join("b")?, fleet.join("c")?);
    fleet.create_ready("picked", json!({"placement": {"clusters": ["a", "b"], "count": 1}}))?;
    fleet.create_ready("shop", json!({"placement": {"clusters": ["a", "b"]}}))?;
    fleet.create_ready("doomed", json!({}))?;
    let before = running(&[&a, &b], &["shop", "picked"])?;
    fleet.edit("shop", json!({"image": format!("{}/shop:2", flotilla_e2e::kubelet::UNPULLABLE)}))?;
    fleet.wait_for("shop", "RolledBack")?;
    wait::until_equal("the rollback", before.clone(), || running(&[&a, &b], &["shop", "picked"]))?;
    // Each restore needs a cluster of its own that has yet to hear of the deletion.
    [&b, &c].iter().for_each(|member| member.relay.set(Wire::Cut));
    fleet.delete("doomed")?;

    fleet.kubectl(&["label", "namespace", &fleet.namespace, "team=a"])?;
    fleet.kubectl(&["annotate", "crd", "--all", "meta.helm.sh/release-name=flotilla-hub"])?;
    let file = fleet.sandbox.path("fleet.backup");
    let (path, cut_off) = (file.to_str().unwrap(), fleet.sandbox.path("cut-off.backup"));
    assert_says(fleet.cli(&["backup", "-f", path])?, "holds the fleet's keys");
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    fs::write(&cut_off, &fs::read(&file)?[..2000])?;
    assert_says(fleet.cli(&["restore", "-f", path]).unwrap_err(), "has the fleet");

    for (name, hub_comes_first, away) in [("second", false, &b), ("third", true, &c)] {
        lose_the_hub(&mut fleet, name)?;
        if hub_comes_first {
            install_crds(&fleet)?;
            install_hub(&mut fleet)?;
        }
        assert_says(fleet.cli(&["restore", "-f", cut_off.to_str().unwrap()]).unwrap_err(), "it is cut off");
        assert_says(fleet.cli(&["restore", "-f", path, "--plan"])?, "clusters: a, b");
        assert_eq!(fleet.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?, Value::Null);
        fleet.cluster.create_namespace(&fleet.namespace)?;
        assert_says(fleet.cli(&["restore", "-f", path])?, "Restored the fleet");
        assert_eq!(
            fleet.cluster.get(&format!("/api/v1/namespaces/{}", fleet.namespace))?["metadata"]["labels"]["team"],
            "a"
        );
        if !hub_comes_first {
            // As Helm 4 upgrades them.
            let later = fleet.cli(&["crds"])?.replace("- wa\n", "- later\n");
            fleet.cluster.kubectl_with(&["apply", "--server-side", "--field-manager=helm"], &later)?;
            install_hub(&mut fleet)?;
        }
        assert_ne!(away.get("deployments/doomed")?, Value::Null);
        away.relay.set(Wire::Open);
        ["a", "b"].into_iter().try_for_each(|name| fleet.wait_for_cluster(name, "Connected").map(drop))?;
        fleet.wait_for("picked", "Ready")?;
        fleet.wait_for_rows("shop", &["a Ready", "b Ready"])?;
        assert_eq!(fleet.wait_for("shop", "RolledBack")?["stableRevision"], 1);
        away.wait_until_gone("doomed")?;
        assert_eq!(running(&[&a, &b], &["shop", "picked"])?, before);
    }

    fleet.edit("shop", json!({"image": "shop:3"}))?;
    fleet.wait_for("shop", "Ready")?;
    assert_says(fleet.cli(&["restore", "-f", path])?, "nothing to do");
    assert_eq!(fleet.wait_for("shop", "Ready")?["revision"], 3);
    Ok(())
}

#[test]
fn exported_objects_restart_no_pod_and_those_that_are_left_out_are_orphans() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    let staged = json!({"rollout": {"stages": [{"name": "canary", "clusters": ["a"], "soak": "1h"}]}});
    let apps = [
        ("picked", json!({"placement": {"all": true, "count": 1}})),
        ("split", json!({"placement": {"all": true, "split": {"totalReplicas": 3}}})),
        ("cart", json!({})),
        ("shop", json!({})),
    ];
    apps.iter().try_for_each(|(name, spec)| fleet.create_ready(name, spec.clone()))?;
    fleet.edit("cart", staged)?;
    let names = apps.map(|(name, _)| name);
    let before = running(&[&a, &b], &names)?;

    let export = |path: String| {
        let mut object = fleet.cluster.get(&path)?;
        let metadata = &object["metadata"];
        object["metadata"] = json!({"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]});
        object.as_object_mut().unwrap().remove("status");
        Ok::<_, anyhow::Error>(object)
    };
    let paths = [
        format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets/flotilla-hub"),
        member_path("a"),
        member_path("b"),
    ];
    let objects = paths
        .into_iter()
        .chain(names.map(|name| fleet.app_path(name)))
        .map(export)
        .collect::<Result<Vec<_>>>()?;

    for (name, applied, orphans) in [("second", 7, &[][..]), ("third", 5, &["cart", "shop"])] {
        lose_the_hub(&mut fleet, name)?;
        install_crds(&fleet)?;
        fleet.cluster.create_namespace(&fleet.namespace)?;
        fleet.cluster.kubectl_with(
            &["apply", "-f-"],
            &json!({"apiVersion": "v1", "kind": "List", "items": objects[..applied]}).to_string(),
        )?;
        install_hub(&mut fleet)?;
        fleet.wait_for_all("Ready")?;
        ["a", "b"].into_iter().try_for_each(|cluster| fleet.wait_for_orphans(cluster, orphans))?;
        assert_eq!(
            (running(&[&a, &b], &names)?, a.deletions()?, b.deletions()?),
            (before.clone(), vec![], vec![])
        );
    }
    fleet.edit("split", json!({"image": "split:2"}))?;
    [a, b].iter().try_for_each(|member| member.wait_for_image("split", "split:2"))
}

#[test]
fn yesterdays_snapshot_deletes_downgrades_and_brings_back_nothing_and_locks_nobody_out() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    ["shop", "doomed"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    fleet.create_ready("remote", json!({"placement": {"clusters": ["b"]}}))?;
    let snapshot = fleet.cluster.take_snapshot()?;

    for app in ["shop", "remote"] {
        wait::until("the API server", || fleet.edit(app, json!({"image": format!("{app}:2")})))?;
        fleet.wait_for(app, "Ready")?;
    }
    fleet.delete("doomed")?;
    fleet.create_ready("new", json!({}))?;
    let c = fleet.join("c")?;
    let (pin, outdated) = (fleet.profile()?.pin, fleet.sandbox.path("outdated.backup"));
    fleet.cli(&["backup", "-f", outdated.to_str().unwrap()])?;
    fleet.cli(&["ca", "rotate"])?;
    for member in [&a, &b, &c] {
        wait::until_equal("the new CA to be pinned", false, || {
            Ok(member.membership()?["pin"] == pin.to_string())
        })?;
    }
    let backup = fleet.sandbox.path("keys.backup");
    fleet.cli(&["backup", "-f", backup.to_str().unwrap()])?;
    fleet.wait_for_all("Ready")?;
    let apps = ["shop", "doomed", "remote", "new"];
    wait::until_equal("the deletion", 0, || Ok(a.uids("doomed")?.len() + b.uids("doomed")?.len()))?;
    let (today, writes) = (running(&[&a, &b, &c], &apps)?, [a.deletions()?, b.deletions()?]);

    fleet.hub.kill();
    b.relay.set(Wire::Cut);
    fleet.cluster.restore_snapshot(&snapshot)?;
    fleet.cli(&["restore", "-f", backup.to_str().unwrap(), "--keys-only"])?;
    assert_says(
        fleet.cli(&["restore", "-f", outdated.to_str().unwrap(), "--keys-only"]).unwrap_err(),
        "the CA here is newer",
    );
    fleet.hub.start()?;
    ["shop", "doomed"].into_iter().try_for_each(|app| fleet.wait_for(app, "HubBehindFleet").map(drop))?;
    // The restored hub counts past the stamp that the absent agent holds.
    for replicas in 2..=5 {
        fleet.edit("remote", json!({"replicas": replicas}))?;
        wait::until_equal("the decision", replicas, || {
            Ok(fleet.app("remote")?["status"]["assignments"][0]["replicas"].clone())
        })?;
    }
    b.relay.set(Wire::Open);
    fleet.wait_for("remote", "HubBehindFleet")?;
    fleet.wait_for_orphans("a", &["new"])?;

    let line = wait::until("the hub to name the cluster that it has lost", || {
        let events = fleet
            .cluster
            .get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/events?fieldSelector=reason=FormerMember"))?;
        let note =
            items(&events["items"]).first().and_then(|event| event["message"].as_str()?.split('`').nth(1));
        note.map(str::to_owned).ok_or_else(|| anyhow::anyhow!("it has not"))
    })?;
    fleet.cli(&line.split(' ').skip(1).collect::<Vec<_>>())?;
    fleet.wait_for_rows(
        "shop",
        &["a Failed HubBehindFleet", "b Failed HubBehindFleet", "c Failed HubBehindFleet"],
    )?;

    let planned = fleet.cli(&["accept", "--all", "--plan"])?;
    ["does not know with revision 1 (shop:1)", "bring back a copy that was removed"]
        .into_iter()
        .for_each(|words| assert_says(&planned, words));
    assert_eq!((running(&[&a, &b, &c], &apps)?, [a.deletions()?, b.deletions()?]), (today, writes));
    fleet.cli(&["accept", "--all"])?;
    fleet.wait_for_all("Ready")?;
    assert_eq!([&a.container("shop")?["image"], &b.container("doomed")?["image"]], ["shop:1", "doomed:1"]);
    Ok(())
}
