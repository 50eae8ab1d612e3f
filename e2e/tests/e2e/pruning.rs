//! Old ConfigMap and Secret copies go while a rollout is still under way.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::{
    rig::{Fleet, Member},
    secret_copies::{delivering_fleet, offer, source_path},
};

/// Makes a change on the hub, and waits until it has reached the member's Deployment.
fn ship(member: &Member, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let sources = || member.container("shop").map(|mut container| container["envFrom"].take());
    let before = sources()?;
    change()?;
    wait::until("the change to reach the Deployment", || {
        ensure!(sources()? != before, "it has not");
        Ok(())
    })
}

fn edit_config(fleet: &Fleet, image: &str, number: usize) -> Result<()> {
    fleet.edit("shop", json!({"image": image, "config": {"EDIT": number.to_string()}}))
}

fn values(member: &Member, plural: &str, key: &str) -> Result<Vec<Value>> {
    let mut values: Vec<_> =
        member.list(plural, "shop")?.iter().map(|copy| copy["data"][key].clone()).collect();
    values.sort_by_key(Value::to_string);
    Ok(values)
}

#[test]
fn a_rollout_that_never_ends_keeps_only_the_copies_in_use_and_its_fix_fits_a_quota() -> Result<()> {
    let (fleet, a) = delivering_fleet()?;
    offer(&fleet, "api", "Opaque", json!({"key": "0000"}))?;
    let spec = json!({"config": {"EDIT": "0"}, "envFrom": [{"secretRef": {"name": "api"}}]});
    fleet.create_ready("shop", spec)?;
    a.kubectl(&["create", "quota", "few", "--hard=configmaps=5"])?;
    let wait_for_usage = |at_most: u32| {
        wait::until("the quota's usage", || {
            let used = a.get("resourcequotas/few")?["status"]["used"]["configmaps"].take();
            ensure!(
                used.as_str().and_then(|used| used.parse().ok()).is_some_and(|n: u32| n <= at_most),
                "{used}"
            );
            Ok(())
        })
    };
    for number in 1..=5 {
        wait_for_usage(4)?;
        ship(&a, || edit_config(&fleet, "shop:never-ready", number))?;
    }
    wait_for_usage(4)?;
    edit_config(&fleet, "shop:2", 6)?;
    fleet.wait_for("shop", "Ready")?;
    a.kubectl(&["delete", "quota", "few"])?;

    for number in 7..67 {
        ship(&a, || edit_config(&fleet, "shop:never-ready", number))?;
        // Any four digits are valid base64.
        let rotation = json!({"data": {"key": format!("{number:04}")}});
        ship(&a, || fleet.cluster.patch(&source_path(&fleet, "api"), &rotation))?;
    }
    // The pods that still serve keep theirs.
    wait::until_equal("the ConfigMaps", ["6", "66"], || values(&a, "configmaps", "EDIT"))?;
    wait::until_equal("the Secrets", ["0000", "0066"], || values(&a, "secrets", "key"))?;

    let looks = || {
        let is_look = |entry: &&Value| {
            let object = &entry["objectRef"];
            entry["verb"] == "list"
                && object["resource"] == "replicasets"
                && object["namespace"] == *fleet.namespace
        };
        Ok::<_, anyhow::Error>(a.cluster.audited_requests()?.iter().filter(is_look).count())
    };
    wait::until("the agent to stop reading ReplicaSets", || {
        let before = looks()?;
        fleet.let_renewals_pass(2)?;
        ensure!(before > 0 && looks()? == before, "it goes on");
        Ok(())
    })
}
