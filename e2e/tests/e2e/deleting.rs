//! A deletion is never lost, and nothing else is ever taken for one.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::{cluster::Cluster, programs, relay::Wire, wait};
use serde_json::{Value, json};

use crate::rig::{Fleet, assert_says};

#[test]
fn an_agent_that_was_down_catches_up_on_a_creation_an_edit_and_a_deletion() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    // So long that only the deletion's own limit can let it end.
    fleet.hub.set("--lost-after", "1h");
    fleet.hub.start()?;
    let mut a = fleet.join("a")?;
    ["edited", "deleted"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;

    a.agent.kill();
    fleet.create("created", json!({}))?;
    fleet.edit("edited", json!({"image": "edited:2"}))?;
    fleet.wait_for_rows("edited", &["a Pending AwaitingAgent"])?;
    wait::within(Duration::from_secs(10), "the deletion on the hub", || fleet.delete("deleted"))?;
    assert_eq!(fleet.tombstones()?, 1);
    fleet.hub.kill();
    fleet.hub.start()?;

    a.agent.start()?;
    ["created", "edited"].into_iter().try_for_each(|app| fleet.wait_for(app, "Ready").map(drop))?;
    assert_eq!(
        [&a.container("created")?["image"], &a.container("edited")?["image"]],
        ["created:1", "edited:2"]
    );
    a.wait_until_gone("deleted")?;
    assert!(a.deletions()?.iter().all(|deletion| deletion.contains("/deleted")));
    wait::until_equal("the tombstone to go", 0, || fleet.tombstones())
}

#[test]
fn a_cluster_that_was_away_ends_with_the_new_app_of_a_name_and_keeps_the_kept_one() -> Result<()> {
    let fleet = Fleet::start()?;
    let (here, away) = (fleet.join("a")?, fleet.join("b")?);
    fleet.create_ready("shop", json!({}))?;
    fleet.create_ready("kept", json!({"deletionPolicy": "Keep"}))?;
    let kept = [here.uids("kept")?, away.uids("kept")?];

    away.relay.set(Wire::Cut);
    fleet.wait_for_cluster("b", "AgentUnreachable")?;
    ["shop", "kept"].into_iter().try_for_each(|app| fleet.delete(app))?;
    fleet.create("shop", json!({"image": "shop:new"}))?;
    fleet.wait_for_rows("shop", &["b Unreachable AgentUnreachable", "a Ready"])?;

    away.relay.set(Wire::Open);
    fleet.wait_for("shop", "Ready")?;
    wait::until_equal("the tombstones to go", 0, || fleet.tombstones())?;
    for (member, kept) in [&here, &away].into_iter().zip(kept) {
        assert_eq!(member.container("shop")?["image"], "shop:new");
        assert_eq!(member.uids("kept")?, kept);
        assert_eq!(
            member.get("deployments/kept")?["metadata"]["labels"],
            json!({"app.kubernetes.io/name": "kept"})
        );
    }
    assert_eq!(away.deletions()?, [] as [&str; 0]);

    // Once the tombstone is gone, only the agent remembers the name.
    fleet.delete("shop")?;
    wait::until_equal("the tombstone to go", 0, || fleet.tombstones())?;
    fleet.create_ready("shop", json!({"image": "shop:third"}))
}

#[test]
fn deleting_the_crd_leaves_every_app_running_even_on_the_hubs_own_cluster() -> Result<()> {
    let mut fleet = Fleet::prepare(Cluster::start_member)?;
    fleet.cluster.kubectl(&["label", "namespace", &fleet.namespace, "flotilla.dev/allow=true"])?;
    fleet.hub.start()?;
    let members = [fleet.join("a")?, fleet.join_cluster("own", fleet.cluster.clone())?];
    ["shop", "cart"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    let running =
        || members.iter().map(|m| Ok([m.uids("shop")?, m.uids("cart")?])).collect::<Result<Vec<_>>>();
    let before = running()?;

    fleet.kubectl(&["delete", "crd", "webapps.flotilla.dev", "--timeout=90s"])?;
    assert_says(fleet.cli(&["status"]).unwrap_err(), "CRDs are not installed");
    programs::install_crds(&fleet.sandbox, &fleet.cluster)?;
    ["a", "own"].into_iter().try_for_each(|name| fleet.wait_for_orphans(name, &["cart", "shop"]))?;
    assert_eq!((running()?, fleet.tombstones()?), (before.clone(), 0));

    // Declared again, an app takes its copies back as they run.
    fleet.create_ready("shop", json!({}))?;
    fleet.wait_for_orphans("a", &["cart"])?;
    for crd in ["memberclusters.flotilla.dev", "webapps.flotilla.dev"] {
        fleet.kubectl(&["delete", "crd", crd, "--timeout=90s"])?;
    }
    members.iter().try_for_each(|member| member.wait_for_stream(false))?;
    assert_eq!((running()?, members[0].deletions()?), (before, vec![]));
    Ok(())
}

#[test]
fn a_removed_cluster_keeps_its_apps_and_can_be_invited_back() -> Result<()> {
    let fleet = Fleet::start()?;
    let (_a, mut b) = (fleet.join("a")?, fleet.join("b")?);
    ["shop", "cart"].into_iter().try_for_each(|app| fleet.create_ready(app, json!({})))?;
    let before = [b.uids("shop")?, b.uids("cart")?];

    assert_says(fleet.cli(&["cluster", "remove", "b"])?, "Any apps there keep running");
    fleet.wait_for_rows("shop", &["a Ready"])?;
    b.agent.process()?.wait_for_log("the cluster was removed or replaced")?;
    fleet.delete("cart")?;
    b.kubectl(&["scale", "deployment/cart", "--replicas=2"])?;
    wait::until_equal("the repair", 1, || Ok(b.get("deployments/cart")?["spec"]["replicas"].clone()))?;

    b.agent.env = vec![("FLOTILLA_TOKEN", fleet.invite("b")?)];
    b.agent.restart()?;
    fleet.wait_for_rows("shop", &["a Ready", "b Ready"])?;
    fleet.wait_for_orphans("b", &["cart"])?;
    assert_eq!((b.uids("shop")?, b.deletions()?), (before[0].clone(), vec![]));
    assert_says(fleet.cli(&["cluster", "orphans"])?, "/cart   Running");
    assert_ne!(b.get("deployments/cart")?, Value::Null);

    assert_says(fleet.cli(&["cluster", "orphans", "b", "--delete"])?, "/cart   Deleted");
    b.wait_until_gone("cart")?;
    assert_eq!(b.uids("shop")?, before[0]);
    Ok(())
}
