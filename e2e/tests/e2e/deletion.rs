//! A deletion is never lost, and no other event is mistaken for one.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_e2e::{cluster::Cluster, programs, wait};
use serde_json::{Value, json};

use crate::harness::{LONG_TIMEOUTS, TestFleet, TestMember, assert_contains, spec};

#[test]
fn an_agent_that_was_down_catches_up_on_a_creation_an_edit_and_a_deletion() -> Result<()> {
    // With so long a timeout, only the finalizer's time limit can complete the deletion.
    let mut fleet = TestFleet::start_with(&[("--lost-after", "1h")])?;
    let mut a = fleet.join("a")?;
    fleet.deploy_each(&["edited", "deleted"])?;

    a.agent.kill();
    fleet.create_app("created", spec())?;
    fleet.set_image("edited", "edited:2")?;
    fleet.wait_for_cluster_states("edited", &["a Pending AwaitingAgent"])?;
    wait::within(Duration::from_secs(10), "the deletion on the hub", || fleet.delete_app("deleted"))?;
    assert_eq!(fleet.tombstone_count()?, 1);
    fleet.hub.kill();
    fleet.hub.start()?;

    a.agent.start()?;
    fleet.wait_until_ready("created")?;
    fleet.wait_until_ready("edited")?;
    assert_eq!(a.image("created")?, "created:1");
    assert_eq!(a.image("edited")?, "edited:2");
    a.wait_until_removed("deleted")?;
    assert!(a.deletions()?.iter().all(|deletion| deletion.contains("/deleted")));
    fleet.wait_for_no_tombstones()
}

#[test]
fn a_reconnected_cluster_runs_the_recreated_app_and_honours_the_keep_policy() -> Result<()> {
    let fleet = TestFleet::start()?;
    let connected = fleet.join("a")?;
    let disconnected = fleet.join("b")?;
    fleet.deploy("shop", spec())?;
    fleet.deploy("kept", spec().set("deletionPolicy", "Keep"))?;
    let kept_uids = [connected.uids("kept")?, disconnected.uids("kept")?];

    disconnected.cut_network();
    fleet.wait_for_member_reason("b", "AgentUnreachable")?;
    fleet.delete_app("shop")?;
    fleet.delete_app("kept")?;
    fleet.create_app("shop", spec().image("shop:new"))?;
    fleet.wait_for_cluster_states("shop", &["b Unreachable AgentUnreachable", "a Ready"])?;

    disconnected.restore_network();
    fleet.wait_until_ready("shop")?;
    fleet.wait_for_no_tombstones()?;
    for (member, uids) in [&connected, &disconnected].into_iter().zip(kept_uids) {
        assert_eq!(member.image("shop")?, "shop:new");
        assert_eq!(member.uids("kept")?, uids);
        let labels = member.get("deployments/kept")?["metadata"]["labels"].take();
        assert_eq!(labels, json!({"app.kubernetes.io/name": "kept"}));
    }
    disconnected.assert_no_deletions()?;

    // Once the tombstone is gone, only the agents remember the name. It can still be used again.
    fleet.delete_app("shop")?;
    fleet.wait_for_no_tombstones()?;
    fleet.deploy("shop", spec().image("shop:third"))
}

#[test]
fn deleting_the_crds_leaves_every_app_running_even_on_the_management_cluster() -> Result<()> {
    let mut fleet = TestFleet::unstarted_on_new_cluster(Cluster::start_member)?;
    fleet.cluster.kubectl(&["label", "namespace", &fleet.namespace, "flotilla.dev/allow=true"])?;
    fleet.hub.start()?;
    let a = fleet.join("a")?;
    let management = fleet.join_cluster("own", fleet.cluster.clone())?;
    fleet.deploy_each(&["shop", "cart"])?;
    let uids =
        || anyhow::Ok([a.uids("shop")?, a.uids("cart")?, management.uids("shop")?, management.uids("cart")?]);
    let original_uids = uids()?;

    fleet.kubectl(&["delete", "crd", "webapps.flotilla.dev", "--timeout=90s"])?;
    assert_contains(fleet.cli(&["status"]).unwrap_err(), "CRDs are not installed");
    programs::install_crds(&fleet.sandbox, &fleet.cluster)?;
    fleet.wait_for_orphans("a", &["cart", "shop"])?;
    fleet.wait_for_orphans("own", &["cart", "shop"])?;
    assert_eq!(uids()?, original_uids);
    assert_eq!(fleet.tombstone_count()?, 0);

    // An app that is created again takes over its running copies.
    fleet.deploy("shop", spec())?;
    fleet.wait_for_orphans("a", &["cart"])?;
    for crd in ["memberclusters.flotilla.dev", "webapps.flotilla.dev"] {
        fleet.kubectl(&["delete", "crd", crd, "--timeout=90s"])?;
    }
    a.wait_for_stream_closed()?;
    management.wait_for_stream_closed()?;
    assert_eq!(uids()?, original_uids);
    a.assert_no_deletions()
}

#[test]
fn a_removed_cluster_keeps_its_apps_and_can_be_invited_back() -> Result<()> {
    let fleet = TestFleet::start()?;
    let _a = fleet.join("a")?;
    let mut b = fleet.join("b")?;
    fleet.deploy_each(&["shop", "cart"])?;
    let shop_uids = b.uids("shop")?;

    assert_contains(fleet.cli(&["cluster", "remove", "b"])?, "These apps keep running there");
    fleet.wait_for_cluster_states("shop", &["a Ready"])?;
    b.wait_for_log("the cluster was removed or replaced")?;
    // The removed cluster misses this deletion, and its agent goes on repairing the app.
    fleet.delete_app("cart")?;
    b.kubectl(&["scale", "deployment/cart", "--replicas=2"])?;
    b.wait_for_field("deployments/cart", "/spec/replicas", 1)?;

    b.set_token(&fleet.invite("b")?);
    b.agent.restart()?;
    fleet.wait_for_cluster_states("shop", &["a Ready", "b Ready"])?;
    fleet.wait_for_orphans("b", &["cart"])?;
    assert_eq!(b.uids("shop")?, shop_uids);
    b.assert_no_deletions()?;
    assert_contains(fleet.cli(&["cluster", "orphans"])?, "/cart   Running");
    assert_ne!(b.get("deployments/cart")?, Value::Null);

    assert_contains(fleet.cli(&["cluster", "orphans", "b", "--delete"])?, "/cart   Deleted");
    b.wait_until_removed("cart")?;
    assert_eq!(b.uids("shop")?, shop_uids);
    Ok(())
}

/// Waits until the app's Deployment still exists but no longer has Flotilla's label.
fn wait_until_released(member: &TestMember, app: &str) -> Result<()> {
    wait::until_equal(&format!("{app} to be released"), Value::Null, || {
        let deployment = member.get(&format!("deployments/{app}"))?;
        ensure!(!deployment.is_null(), "it was deleted");
        Ok(deployment["metadata"]["labels"]["flotilla.dev/app"].clone())
    })
}

#[test]
fn deleting_with_cascade_orphan_leaves_every_copy_running() -> Result<()> {
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let a = fleet.join("a")?;
    fleet.deploy_each(&["seen", "missed"])?;
    let uids = [a.uids("seen")?, a.uids("missed")?];
    fleet.kubectl(&["delete", "webapp/seen", "--cascade=orphan", "--wait=false"])?;
    wait_until_released(&a, "seen")?;

    // While the hub is down, the test acts as the garbage collector: it orphans the revision and removes its finalizer.
    fleet.hub.stop()?;
    fleet.kubectl(&["delete", "webapp/missed", "--cascade=orphan", "--wait=false"])?;
    let revision = fleet.kubectl(&["get", "controllerrevisions", "-lflotilla.dev/app=missed", "-oname"])?;
    fleet.kubectl(&["patch", revision.trim(), "-p", r#"{"metadata": {"ownerReferences": null}}"#])?;
    let only_flotilla_finalizer = json!({"metadata": {"finalizers": [flotilla_crds::FINALIZER]}});
    fleet.cluster.patch(&fleet.app_path("missed"), &only_flotilla_finalizer)?;
    fleet.hub.start()?;
    wait_until_released(&a, "missed")?;
    assert_eq!([a.uids("seen")?, a.uids("missed")?], uids);
    Ok(())
}
