//! Edits that are valid but probably not meant: what they leave running, and what the user is told.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, assert_says, condition, member_path, web_app};

/// Applies a spec with kubectl, and gives the warnings that it printed.
fn apply(fleet: &Fleet, spec: &Value, flags: &[&str]) -> Result<String> {
    let file = fleet.sandbox.write("shop.json", web_app("shop", spec.clone()).to_string())?;
    let mut kubectl = fleet.cluster.kubectl_command()?;
    let output = kubectl.args(["apply", "-n", &fleet.namespace]).args(flags).arg("-f").arg(file).output()?;
    let warnings = String::from_utf8(output.stderr)?;
    anyhow::ensure!(output.status.success(), "{warnings}");
    Ok(warnings)
}

fn placed(placement: Value) -> Value {
    json!({"image": "shop:1", "placement": placement})
}

fn in_environments(values: &[&str]) -> Value {
    placed(json!({"selector": {"matchExpressions": [{"key": "env", "operator": "In", "values": values}]}}))
}

#[test]
fn a_typo_removes_nothing_until_it_is_approved_and_every_doubtful_edit_is_warned_of() -> Result<()> {
    let fleet = Fleet::with_webhook()?;
    let crowd = Crowd::join(&fleet, 3)?;
    fleet.cluster.patch(&member_path("c00"), &json!({"metadata": {"labels": {"env": "staging"}}}))?;
    let everywhere = in_environments(&["staging", "prod"]);
    apply(&fleet, &everywhere, &[])?;
    fleet.wait_for("shop", "Ready")?;
    wait::until("the webhook", || {
        let warnings = apply(&fleet, &in_environments(&["none"]), &["--dry-run=server"])?;
        warnings.contains("Warning").then_some(()).context("it has not answered")
    })?;

    let weights = json!([{"selector": {"matchLabels": {"evn": "prod"}}, "weight": 1}, {"clusters": ["c01", "c02"], "weight": 0}]);
    for (spec, typo) in [
        (in_environments(&["staging", "prdo"]), "the label env=prdo"),
        (placed(json!({"clusters": ["c00", "c10", "c20"]})), "the name c10"),
        (
            placed(json!({"all": true, "split": {"totalReplicas": 3, "weights": weights}})),
            "the label key evn",
        ),
    ] {
        let warnings = apply(&fleet, &spec, &[])?;
        let status = fleet.wait_for("shop", "RemovalsHeld")?;
        assert_says(&condition(&status, "Stalled")["message"], typo);
        [typo, "takes the app off c01, c02"].into_iter().for_each(|words| assert_says(&warnings, words));
        assert_eq!(crowd.holders("shop"), [0, 1, 2]);
        assert_eq!(apply(&fleet, &everywhere, &[])?, "");
        fleet.wait_for("shop", "Ready")?;
    }

    let mut doubtful = everywhere.clone();
    doubtful["config"] = json!({"REGION": "$(cluster.lables.region)"});
    doubtful["overrides"] = json!([{"clusters": ["c10"], "replicas": 3}]);
    doubtful["rollout"] =
        json!({"deadline": "0s", "paused": true, "stages": [{"name": "canary", "clusters": ["c10"]}]});
    let file = fleet.sandbox.write("doubtful.json", web_app("shop", doubtful.clone()).to_string())?;
    let planned = fleet.cli_outcome(&["plan", "-f", file.to_str().unwrap()])?.0;
    let applied = apply(&fleet, &doubtful, &[])?;
    for printed in [planned, applied, fleet.cli(&["explain", "shop"])?] {
        for words in ["$(cluster.lables.region)", "spec.overrides[0]", "deadline is 0s", "the stage canary"] {
            assert_says(&printed, words);
        }
    }

    assert_says(apply(&fleet, &in_environments(&["staging"]), &[])?, "takes the app off c01, c02");
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(crowd.holders("shop"), [0]);

    apply(&fleet, &in_environments(&["prod"]), &[])?;
    fleet.wait_for("shop", "RemovalsHeld")?;
    fleet.cli(&["approve-removals", "shop"])?;
    wait::until_equal("the move", vec![1, 2], || Ok(crowd.holders("shop")))
}
