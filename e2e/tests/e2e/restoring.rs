//! A hub that has forgotten a decision does not undo it.

use anyhow::Result;
use serde_json::json;

use crate::rig::{Fleet, assert_says, condition};

#[test]
fn a_hub_that_is_behind_leaves_the_app_as_it_runs_until_the_user_accepts() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    let yesterday = fleet.app("shop")?;
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    fleet.wait_for("shop", "Ready")?;
    let running = a.uids("shop")?;

    fleet.hub.stop()?;
    fleet.edit("shop", yesterday["spec"].clone())?;
    fleet
        .cluster
        .patch(&format!("{}/status", fleet.app_path("shop")), &json!({"status": yesterday["status"]}))?;
    fleet.hub.start()?;
    let status = fleet.wait_for("shop", "HubBehindFleet")?;
    assert_eq!((a.uids("shop")?, &a.container("shop")?["image"]), (running, &json!("shop:2")));

    let accept = format!("flotilla.dev/accept={}", status["awaiting"]["accept"].as_str().unwrap());
    assert_says(&condition(&status, "Stalled")["message"], &accept);
    fleet.kubectl(&["annotate", "wa/shop", &accept])?;
    let after = fleet.wait_for("shop", "Ready")?;
    assert_eq!((&a.container("shop")?["image"], &after["handled"]), (&json!("shop:1"), &status["awaiting"]));
    Ok(())
}
