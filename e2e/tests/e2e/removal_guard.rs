//! Removals that wait for approval, and warnings about edits that are valid but probably mistakes.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, SpecBuilder, TestFleet, assert_contains, assert_contains_all, condition, items, spec,
    stage, wait_until_true, web_app,
};

/// Counts the clusters whose removal waits for approval.
fn held_removal_count(status: &Value) -> usize {
    let group = items(&status["leaving"]).iter().find(|group| group["waitingFor"] == "Approval");
    group.map_or(0, |group| items(&group["clusters"]).len())
}

/// Removes `env` from the cluster with this number, and waits for the hub to notice. Of the 50 clusters, those with a
/// lower number must have lost the label already.
fn remove_env_label(fleet: &TestFleet, number: usize) -> Result<()> {
    fleet.label_member(&format!("c{number:02}"), "env", Value::Null)?;
    fleet.wait_for_status("shop", "/summary/clusters", 49 - number)
}

#[test]
fn removals_from_a_mistyped_selector_or_gradual_unlabelling_wait_for_approval() -> Result<()> {
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let mut agents = fleet.join_simulated(50)?;
    fleet.deploy("shop", spec().on_clusters_labelled("env", "prod"))?;
    fleet.patch_app("shop", spec().on_clusters_labelled("env", "prdo"))?;
    assert_eq!(held_removal_count(&fleet.wait_for_reason("shop", "NoClusters")?), 50);
    fleet.roll_out("shop", spec().on_clusters_labelled("env", "prod"))?;
    assert_eq!(agents.change_count(), 50);

    // The count of recent removals survives a restart of the hub.
    (0..15).try_for_each(|number| remove_env_label(&fleet, number))?;
    fleet.hub.restart()?;
    agents.reconnect()?;
    (15..29).try_for_each(|number| remove_env_label(&fleet, number))?;
    let outdated_id = fleet.app_status("shop")?["awaiting"]["approveRemovals"].take();
    remove_env_label(&fleet, 29)?;
    let status = fleet.wait_for_reason("shop", "RemovalsHeld")?;
    assert_contains(&condition(&status, "Stalled")["message"], "c16, c17, c18 and 11 more");
    assert_eq!(held_removal_count(&status), 14);
    wait::until_equal("the first third to be removed", 34, || Ok(agents.indices_running("shop").len()))?;

    let error = fleet.cli(&["approve-removals", "shop", "--id", outdated_id.as_str().unwrap()]).unwrap_err();
    assert_contains(error, "now have the id");
    assert_contains(fleet.cli(&["approve-removals", "shop"])?, "from c16, c17");
    fleet.wait_until_ready("shop")?;
    assert_eq!(agents.indices_running("shop").len(), 20);

    // The approval's annotation is still there, but covers no further removal.
    remove_env_label(&fleet, 30)?;
    assert_eq!(held_removal_count(&fleet.wait_for_reason("shop", "RemovalsHeld")?), 1);
    assert_eq!(agents.indices_running("shop").len(), 20);
    Ok(())
}

/// Applies the app `shop` with kubectl, and returns the warnings that kubectl printed.
fn apply_shop(fleet: &TestFleet, shop: SpecBuilder, flags: &[&str]) -> Result<String> {
    let file = fleet.write_file("shop.json", web_app("shop", shop))?;
    let mut kubectl = fleet.cluster.kubectl_command()?;
    let output = kubectl.args(["apply", "-n", &fleet.namespace]).args(flags).args(["-f", &file]).output()?;
    let warnings = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{warnings}");
    Ok(warnings)
}

fn shop() -> SpecBuilder {
    spec().image("shop:1")
}

fn shop_in(environments: &[&str]) -> SpecBuilder {
    let expressions = json!([{"key": "env", "operator": "In", "values": environments}]);
    shop().set("placement.selector.matchExpressions", expressions)
}

#[test]
fn a_typo_removes_nothing_until_approved_and_suspicious_edits_get_warnings() -> Result<()> {
    let fleet = TestFleet::start_with_webhook()?;
    let agents = fleet.join_simulated(3)?;
    fleet.label_member("c00", "env", "staging")?;
    let everywhere = shop_in(&["staging", "prod"]);
    apply_shop(&fleet, everywhere.clone(), &[])?;
    fleet.wait_until_ready("shop")?;
    wait_until_true("the webhook to answer", || {
        Ok(apply_shop(&fleet, shop_in(&["none"]), &["--dry-run=server"])?.contains("Warning"))
    })?;

    let mistyped_weights = json!([
        {"selector": {"matchLabels": {"evn": "prod"}}, "weight": 1},
        {"clusters": ["c01", "c02"], "weight": 0},
    ]);
    for (mistyped, typo) in [
        (shop_in(&["staging", "prdo"]), "the label env=prdo"),
        (shop().on_clusters(&["c00", "c10", "c20"]), "the name c10"),
        (
            shop().on_all_clusters().split(3).set("placement.split.weights", mistyped_weights),
            "the label key evn",
        ),
    ] {
        let warnings = apply_shop(&fleet, mistyped, &[])?;
        let status = fleet.wait_for_reason("shop", "RemovalsHeld")?;
        assert_contains(&condition(&status, "Stalled")["message"], typo);
        assert_contains_all(warnings, &[typo, "takes the app off c01, c02"]);
        assert_eq!(agents.indices_running("shop"), [0, 1, 2]);
        assert_eq!(apply_shop(&fleet, everywhere.clone(), &[])?, "");
        fleet.wait_until_ready("shop")?;
    }

    // `plan`, the webhook and `explain` give the same warnings.
    let suspicious = everywhere
        .config("REGION", "$(cluster.lables.region)")
        .override_on("c10", spec().replicas(3))
        .set("rollout.deadline", "0s")
        .set("rollout.paused", true)
        .stage(stage("canary").clusters(&["c10"]));
    let file = fleet.write_file("suspicious.json", web_app("shop", suspicious.clone()))?;
    let plan_output = fleet.cli_output(&["plan", "-f", &file])?.text;
    let apply_warnings = apply_shop(&fleet, suspicious, &[])?;
    let expected = ["$(cluster.lables.region)", "spec.overrides[0]", "deadline is 0s", "the stage canary"];
    for output in [plan_output, apply_warnings, fleet.cli(&["explain", "shop"])?] {
        assert_contains_all(output, &expected);
    }

    // A narrower placement with no typo gets a warning, but needs no approval.
    assert_contains(apply_shop(&fleet, shop_in(&["staging"]), &[])?, "takes the app off c01, c02");
    fleet.wait_until_ready("shop")?;
    assert_eq!(agents.indices_running("shop"), [0]);

    apply_shop(&fleet, shop_in(&["prod"]), &[])?;
    fleet.wait_for_reason("shop", "RemovalsHeld")?;
    fleet.cli(&["approve-removals", "shop"])?;
    wait::until_equal("the move", [1, 2], || Ok(agents.indices_running("shop")))
}
