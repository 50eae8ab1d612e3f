//! Rollouts advance stage by stage, and the `rollout` commands report and control them.

use anyhow::Result;
use flotilla_e2e::{kubelet::UNPULLABLE_REGISTRY, simulated_agents::SimulatedAgents, wait};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, spec, stage, web_app};

/// Returns one character for each cluster: the tag of the image that it runs, or `-` if it runs none.
fn tags(agents: &SimulatedAgents) -> String {
    let tag = |image: &str| image.trim_start_matches("shop:").to_owned();
    agents
        .iter()
        .map(|member| member.running_apps().get("shop").map_or("-".into(), |(image, _)| tag(image)))
        .collect()
}

#[test]
fn an_image_that_cannot_be_pulled_never_leaves_the_canary_and_stays_rolled_back() -> Result<()> {
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    let apply = |fleet: &TestFleet, image: &str| {
        let workload = spec().image(image).replicas(2).on_all_clusters();
        let mut app = web_app("shop", workload.stage(stage("canary").clusters(&["a"])));
        app["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/name": "apps"});
        fleet.kubectl_with(&["apply"], app)
    };
    apply(&fleet, "shop:1")?;
    fleet.cli(&["rollout", "status", "shop"])?;
    let uids = a.uids("shop")?;

    // While the canary's agent is paused, its last report says Ready. That must not pass the stage.
    a.agent.process()?.signal(Signal::STOP)?;
    let bad_image = format!("{UNPULLABLE_REGISTRY}/shop:2");
    apply(&fleet, &bad_image)?;
    fleet.wait_for_cluster_states("shop", &["b Pending AwaitingStage", "a Progressing Sending"])?;
    let timed_out = fleet.cli_output(&["rollout", "status", "shop", "--timeout=2s"])?;
    assert_eq!(timed_out.exit_code, 1);
    assert_contains(timed_out.text, "not done within 2s");
    a.agent.process()?.signal(Signal::CONT)?;
    let failed = fleet.cli_output(&["rollout", "status", "shop", "--image", &bad_image])?;
    assert_eq!(failed.exit_code, 1);
    assert_contains(failed.text, "rolled back to revision 1");
    wait::until_equal("the canary to be as it was", uids, || a.uids("shop"))?;

    // A restart of the hub, a repeated apply and scaling do not retry the failed release.
    fleet.hub.restart()?;
    apply(&fleet, &bad_image)?;
    fleet.kubectl(&["scale", "wa/shop", "--replicas=1"])?;
    assert_eq!(fleet.wait_for_reason("shop", "RolledBack")?["stableRevision"], 1);
    b.wait_for_field("deployments/shop", "/spec/replicas", 1)?;
    assert_eq!([&a.image("shop")?, &b.image("shop")?], ["shop:1"; 2]);
    assert_eq!(b.get("deployments/shop")?["metadata"]["generation"], 2, "it was only scaled");

    let history = fleet.cli(&["rollout", "history", "shop"])?;
    assert_contains_all(history, &["current, failed on a: ImagePullBackOff", "-image: shop:1"]);
    assert_contains(fleet.cli_output(&["rollout", "undo", "shop"])?.text, "Flux owns shop");
    fleet.cli(&["rollout", "status", "shop", "--image=shop:1"])?;

    let pods = b.uids("shop")?;
    fleet.cli(&["rollout", "restart", "shop"])?;
    assert_contains(fleet.cli(&["rollout", "status", "shop"])?, "Revision 3 of shop is rolled out");
    assert_ne!(b.uids("shop")?, pods);
    Ok(())
}

#[test]
fn unreachable_clusters_are_skipped_and_catch_up_unless_they_are_the_whole_stage() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut agents = fleet.join_simulated(20)?;
    let canary = stage("canary").clusters(&["c00", "c01"]);
    fleet.deploy("shop", spec().stage(canary).stage(stage("early").percent(25).max_concurrent(2)))?;

    [1, 7, 19].into_iter().for_each(|index| agents[index].disconnect());
    fleet.set_image("shop", "shop:2")?;
    let printed = fleet.cli(&["rollout", "status", "shop"])?;
    ["c01", "c07", "c19"]
        .into_iter()
        .for_each(|name| assert_contains(&printed, &format!("skipped {name}: AgentUnreachable")));
    assert_eq!(tags(&agents), "21222221222222222221");
    [1, 7, 19].into_iter().try_for_each(|index| agents[index].connect())?;
    fleet.wait_until_ready("shop")?;
    assert_eq!(tags(&agents), "2".repeat(20));

    // When every cluster of a stage is unreachable, the rollout waits.
    agents[..2].iter_mut().for_each(|member| member.disconnect());
    fleet.set_image("shop", "shop:3")?;
    fleet.wait_for_status("shop", "/rollout/waitingFor", "Reachability")?;
    assert_eq!(tags(&agents), "2".repeat(20));
    assert_contains(fleet.cli(&["explain", "shop"])?, "none of its clusters (c00, c01) can be reached");
    Ok(())
}

#[test]
fn a_rollout_completes_through_changes_of_the_fleet_a_new_edit_and_a_killed_leader() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let mut agents = fleet.join_simulated(4)?;

    let wait_for_tags = |agents: &SimulatedAgents, expected: &str| {
        wait::until_equal("the tags", expected, || Ok(tags(agents)))
    };
    fleet.label_member("c00", "tier", "canary")?;
    fleet.deploy("shop", spec())?;
    let release = spec()
        .image("shop:2")
        .stage(stage("canary").clusters_labelled("tier", "canary").soak("2s"))
        .stage(stage("main").needs_approval());
    let file = fleet.write_file("shop.json", web_app("shop", release.clone()))?;
    let planned = fleet.cli_output(&["plan", "-f", &file])?.text;
    assert_contains(
        planned,
        "stage 1, canary: c00, then a soak of 2s\n  stage 2, main: c01, c02, c03, after approval",
    );
    fleet.patch_app("shop", release)?;
    let superseded = fleet.wait_for_reason("shop", "AwaitingPromotion")?["awaiting"]["promote"].take();

    // Clusters join, change stage and leave during the rollout. The removed c02 keeps what it runs.
    agents.add(&fleet, 1)?;
    wait_for_tags(&agents, "21111")?;
    fleet.label_member("c01", "tier", "canary")?;
    fleet.cli(&["cluster", "remove", "c02"])?;
    wait_for_tags(&agents, "22111")?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    wait_for_tags(&agents, "11111")?;
    assert_contains(
        fleet.cli(&["rollout", "promote", "shop"]).unwrap_err(),
        "no stage that waits for approval",
    );
    fleet.cli(&["rollout", "retry", "shop"])?;
    wait_for_tags(&agents, "22111")?;

    // A new release supersedes the rollout, so an approval of the old one must not promote it.
    fleet.cli(&["rollout", "pause", "shop"])?;
    fleet.set_image("shop", "shop:3")?;
    fleet.wait_for_reason("shop", "Paused")?;
    fleet.cli(&["rollout", "resume", "shop"])?;
    fleet.hub.kill();
    fleet.kubectl(&[
        "annotate",
        "--overwrite",
        "wa/shop",
        &format!("flotilla.dev/promote={}", superseded.as_str().unwrap()),
    ])?;
    fleet.hub.start()?;
    [0, 1, 3, 4].into_iter().try_for_each(|index| agents[index].connect())?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    assert_eq!(tags(&agents), "33111");

    fleet.cli(&["rollout", "promote", "shop"])?;
    let done = fleet.cli_json(&["rollout", "status", "shop"])?;
    assert_eq!((tags(&agents).as_str(), &done["rollout"]["revision"]), ("33133", &json!(3)));
    Ok(())
}
