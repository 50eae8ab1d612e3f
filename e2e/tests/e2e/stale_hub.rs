//! A hub that has lost a decision, or has lost the Lease, does not undo that decision.

use anyhow::Result;
use flotilla_proto::{Action, AppId, Instruction, Stamp};
use serde_json::json;

use crate::harness::{FakeHub, TestFleet, assert_contains, condition, spec};

#[test]
fn a_hub_that_is_behind_leaves_the_app_as_it_runs_until_the_user_accepts() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    let earlier = fleet.app("shop")?;
    fleet.roll_out("shop", spec().image("shop:2"))?;
    let uids = a.uids("shop")?;

    // The WebApp goes back to its earlier spec and status, as it would in a restore.
    fleet.hub.stop()?;
    fleet.patch_app("shop", earlier["spec"].clone())?;
    fleet
        .cluster
        .patch(&format!("{}/status", fleet.app_path("shop")), &json!({"status": earlier["status"]}))?;
    fleet.hub.start()?;
    let status = fleet.wait_for_reason("shop", "HubBehindFleet")?;
    assert_eq!((a.uids("shop")?, &a.image("shop")?), (uids, &json!("shop:2")));

    let accept = format!("flotilla.dev/accept={}", status["awaiting"]["accept"].as_str().unwrap());
    assert_contains(&condition(&status, "Stalled")["message"], "flotilla accept --plan shop");
    fleet.kubectl(&["annotate", "wa/shop", &accept])?;
    let after = fleet.wait_until_ready("shop")?;
    assert_eq!((&a.image("shop")?, &after["handled"]), (&json!("shop:1"), &status["awaiting"]));
    Ok(())
}

#[test]
fn a_late_removal_from_a_deposed_leader_leaves_a_copy_that_was_moved_back() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (_a, b) = (fleet.join("a")?, fleet.join("b")?);
    fleet.deploy("shop", spec())?;
    let decision = |fleet: &TestFleet| -> Result<flotilla_crds::Decision> {
        Ok(serde_json::from_value(fleet.app_status("shop")?["decision"].take())?)
    };
    let (first, uids) = (decision(&fleet)?, b.uids("shop")?);

    b.cut_network();
    fleet.patch_app("shop", spec().unset("placement.all").on_clusters(&["a"]))?;
    fleet.wait_for_cluster_states("shop", &["b Leaving AgentUnreachable", "a Ready"])?;
    let removal = |replaces: Stamp, stamp| Instruction {
        app: AppId::new(&fleet.namespace, "shop"),
        stamp,
        replaces: Some(replaces),
        born: first.born,
        action: Action::Remove,
        held_until: None,
        tasks: None,
    };
    let late_removal = removal(first.stamp, decision(&fleet)?.stamp);

    fleet.hub.restart()?;
    fleet.patch_app("shop", spec().on_clusters(&["a", "b"]))?;
    b.restore_network();
    fleet.wait_until_ready("shop")?;
    let current_stamp = decision(&fleet)?.stamp;

    // The deposed leader now sends the removal that the agent missed while it was disconnected.
    let deposed = FakeHub::start(&fleet)?;
    b.relay.redirect(deposed.address);
    deposed.send(late_removal.clone())?;
    b.wait_for_log("dropped an instruction")?;
    assert_eq!(b.uids("shop")?, uids);
    b.assert_no_deletions()?;

    // The same instruction with the current stamp does remove the app, so the stamp was what protected it.
    deposed.send(Instruction { replaces: Some(current_stamp), ..late_removal })?;
    b.wait_until_removed("shop")
}
