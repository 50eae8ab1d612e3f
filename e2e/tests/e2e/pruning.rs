//! Unused ConfigMaps and Secret copies are pruned even while a rollout is in progress.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, spec, wait_until_true};

/// Makes a change on the hub, and waits until it has reached the member's Deployment.
fn change_and_wait(member: &TestMember, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let env_from = || member.container("shop").map(|mut container| container["envFrom"].take());
    let before = env_from()?;
    change()?;
    wait_until_true("the change to reach the Deployment", || Ok(env_from()? != before))
}

fn edit_config(fleet: &TestFleet, image: &str, number: usize) -> Result<()> {
    fleet.patch_app("shop", spec().image(image).config("EDIT", number.to_string()))
}

/// Returns the value under `key` in each of the app's ConfigMaps or Secrets, sorted.
fn stored_values(member: &TestMember, plural: &str, key: &str) -> Result<Vec<Value>> {
    let mut values: Vec<_> =
        member.list(plural, "shop")?.iter().map(|copy| copy["data"][key].clone()).collect();
    values.sort_by_key(Value::to_string);
    Ok(values)
}

#[test]
fn a_rollout_that_never_ends_keeps_only_the_copies_in_use_and_its_fix_fits_a_quota() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.start_member_accepting_secrets("a")?;
    fleet.create_deliverable_secret("api", "Opaque", &json!({"key": "0000"}))?;
    fleet.deploy("shop", spec().config("EDIT", "0").env_from_secret("api"))?;

    // Five stuck releases and their fix all fit in a quota of five ConfigMaps.
    a.kubectl(&["create", "quota", "few", "--hard=configmaps=5"])?;
    let wait_for_usage = |at_most: u32| {
        wait::until("the quota's usage", || {
            let used = a.get("resourcequotas/few")?["status"]["used"]["configmaps"].take();
            ensure!(
                used.as_str().and_then(|used| used.parse().ok()).is_some_and(|count: u32| count <= at_most),
                "{used}"
            );
            Ok(())
        })
    };
    for number in 1..=5 {
        wait_for_usage(4)?;
        change_and_wait(&a, || edit_config(&fleet, "shop:never-ready", number))?;
    }
    wait_for_usage(4)?;
    edit_config(&fleet, "shop:2", 6)?;
    fleet.wait_until_ready("shop")?;
    a.kubectl(&["delete", "quota", "few"])?;

    // Sixty more releases and Secret rotations follow, and none becomes ready.
    for number in 7..67 {
        change_and_wait(&a, || edit_config(&fleet, "shop:never-ready", number))?;
        // Any four digits are valid base64.
        let rotation = json!({"data": {"key": format!("{number:04}")}});
        change_and_wait(&a, || fleet.cluster.patch(&fleet.secret_path("api"), &rotation))?;
    }
    // Only the copies of the serving pods and of the newest pods remain.
    wait::until_equal("the ConfigMaps", ["6", "66"], || stored_values(&a, "configmaps", "EDIT"))?;
    wait::until_equal("the Secrets", ["0000", "0066"], || stored_values(&a, "secrets", "key"))?;

    let replica_set_list_count = || {
        let is_replica_set_list = |entry: &&Value| {
            let object = &entry["objectRef"];
            entry["verb"] == "list"
                && object["resource"] == "replicasets"
                && object["namespace"] == *fleet.namespace
        };
        anyhow::Ok(a.cluster.audited_requests()?.iter().filter(is_replica_set_list).count())
    };
    wait::until("the agent to stop reading ReplicaSets", || {
        let before = replica_set_list_count()?;
        fleet.wait_for_lease_renewals(2)?;
        ensure!(before > 0 && replica_set_list_count()? == before, "it still lists them");
        Ok(())
    })
}
