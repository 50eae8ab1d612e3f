//! What the hub stores for an app, when the garbage collector, a user or a policy gets in its way.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, assert_says};

#[test]
fn an_app_starts_over_its_former_revisions_and_a_commit_that_keeps_failing_is_announced() -> Result<()> {
    // This hub's cluster has no garbage collector, so a deleted app's revisions stay.
    let fleet = Fleet::patient()?;
    let crowd = Crowd::join(&fleet, 2)?;
    let spec = json!({"args": ["sh", "-c", "a && b > c"]});
    fleet.create_ready("shop", spec.clone())?;
    fleet.delete("shop")?;
    fleet.create_ready("shop", spec)?;

    let stages = json!([{"name": "canary", "clusters": ["c00"], "soak": "1h"}]);
    fleet.edit("shop", json!({"image": "shop:2", "rollout": {"stages": stages}}))?;
    fleet.wait_for("shop", "Soaking")?;
    fleet.kubectl(&["delete", "controllerrevisions", "--all"])?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    let halted = fleet.wait_for("shop", "RolloutHalted")?;
    assert_says(&halted["rollout"]["message"], "apply the spec of revision 1 again");
    fleet.edit("shop", json!({"image": "shop:1"}))?;
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(crowd.0[0].running()["shop"].0, "shop:1");

    fleet.kubectl(&["create", "quota", "none", "--hard=count/controllerrevisions.apps=0"])?;
    let full = json!({"count/controllerrevisions.apps": "0"});
    let quota = format!("/api/v1/namespaces/{}/resourcequotas/none", fleet.namespace);
    fleet.cluster.patch(&format!("{quota}/status"), &json!({"status": {"hard": full, "used": full}}))?;
    fleet.create("cart", json!({}))?;
    fleet.wait_for_warning("cart", "exceeded quota")?;
    let (found, passed) = fleet.doctor()?;
    assert!(!passed && found.contains("/cart") && found.contains("exceeded quota"), "{found}");
    fleet.cluster.delete(&quota)?;
    fleet.wait_for("cart", "Ready")?;
    wait::until_equal("doctor to pass", true, || Ok(fleet.doctor()?.1))
}

#[test]
fn deleting_with_cascade_orphan_leaves_every_copy_running() -> Result<()> {
    let mut fleet = Fleet::patient()?;
    let a = fleet.join("a")?;
    ["seen", "missed"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    let before = [a.uids("seen")?, a.uids("missed")?];
    let wait_for_release = |app: &str| {
        wait::until_equal("the release", Value::Null, || {
            let deployment = a.get(&format!("deployments/{app}"))?;
            anyhow::ensure!(!deployment.is_null(), "it was deleted");
            Ok(deployment["metadata"]["labels"]["flotilla.dev/app"].clone())
        })
    };
    fleet.kubectl(&["delete", "webapp/seen", "--cascade=orphan", "--wait=false"])?;
    wait_for_release("seen")?;

    // While the hub is down, the garbage collector frees the revisions and takes its finalizer off.
    fleet.hub.stop()?;
    fleet.kubectl(&["delete", "webapp/missed", "--cascade=orphan", "--wait=false"])?;
    let revision = fleet.kubectl(&["get", "controllerrevisions", "-lflotilla.dev/app=missed", "-oname"])?;
    fleet.kubectl(&["patch", revision.trim(), "-p", r#"{"metadata": {"ownerReferences": null}}"#])?;
    let finalizers = json!({"metadata": {"finalizers": [flotilla_crds::FINALIZER]}});
    fleet.cluster.patch(&fleet.app_path("missed"), &finalizers)?;
    fleet.hub.start()?;
    wait_for_release("missed")?;
    assert_eq!([a.uids("seen")?, a.uids("missed")?], before);
    Ok(())
}
