//! The upgrade tests. Each takes the released version and the checkout's.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    apps::{self, ABSENT_MEMBER},
    baseline::Baseline,
    fleet::{API, VersionedFleet, app_path, qualified_name},
    version::Version,
};
use crate::{
    json::{items, text},
    wait,
};

type UpgradeScenario = fn(&Version, &Version) -> Result<()>;

pub const ALL: [(&str, UpgradeScenario); 4] = [
    ("in_place", a_released_fleet_is_upgraded_in_place),
    ("new_agents", new_agents_work_with_the_released_hub),
    ("new_hub", the_released_agents_and_cli_work_with_the_new_hub),
    ("backup", a_released_backup_restores_onto_the_new_hub),
];

fn a_released_fleet_is_upgraded_in_place(released: &Version, current: &Version) -> Result<()> {
    VersionedFleet::install(released, released, released)?.test(|fleet| {
        let examples = apply_examples(fleet, &released.source)?;
        apps::start(fleet)?;
        let baseline = Baseline::take(fleet)?;

        fleet.hub.upgrade_chart(current, &[])?;
        baseline.check(fleet, "the upgrade of the CRDs under the released hub")?;
        fleet.hub.stop()?;
        apps::delete_one_more(fleet)?;
        fleet.hub.start()?;
        fleet.cli = current.clone();
        baseline.check(fleet, "the upgrade of the hub")?;
        for name in ["fra-1", "sha-1", ABSENT_MEMBER] {
            fleet.member(name)?.upgrade(current, &[])?;
            baseline.check(fleet, &format!("the upgrade of the agent on {name}"))?;
        }
        examples.iter().try_for_each(|app| fleet.wait_for(app, "Ready"))?;

        examples.iter().try_for_each(|app| change_image(fleet, app))?;
        apps::finish(fleet)?;
        apply_examples(fleet, &current.source)?;
        fleet.flotilla("doctor").map(drop)
    })
}

fn new_agents_work_with_the_released_hub(released: &Version, current: &Version) -> Result<()> {
    VersionedFleet::install(released, current, released)?.test(|fleet| use_released_features(fleet, released))
}

fn the_released_agents_and_cli_work_with_the_new_hub(released: &Version, current: &Version) -> Result<()> {
    VersionedFleet::install(current, released, released)?.test(|fleet| {
        use_released_features(fleet, released)?;
        an_agent_that_lacks_a_capability_is_named(fleet, released, current)
    })
}

fn a_released_backup_restores_onto_the_new_hub(released: &Version, current: &Version) -> Result<()> {
    VersionedFleet::install(released, released, released)?.test(|fleet| {
        apps::start(fleet)?;
        let baseline = Baseline::take(fleet)?;
        fleet.flotilla("backup -f fleet.backup")?;

        fleet.lose_hub_cluster(current)?;
        fleet.cli = current.clone();
        fleet.flotilla("restore -f fleet.backup")?;
        fleet.install_hub()?;
        fleet.member(ABSENT_MEMBER)?.start()?;
        baseline.check(fleet, "the restore")?;
        apps::delete_one_more(fleet)?;
        apps::finish(fleet)
    })
}

/// Applies the manifests in a version's `examples/`, waits until their apps are Ready, and names those apps.
fn apply_examples(fleet: &VersionedFleet, source: &Path) -> Result<Vec<String>> {
    let folder = source.join("examples").display().to_string();
    let applied = fleet.hub.cluster.kubectl(&["apply", "-f", &folder, "-o", "name"])?;
    let names = applied.lines().filter_map(|line| line.strip_prefix("webapp.flotilla.dev/"));
    let apps: Vec<_> = names.map(|name| format!("default/{name}")).collect();
    ensure!(!apps.is_empty(), "{folder} holds no WebApp");
    apps.iter().try_for_each(|app| fleet.wait_for(app, "Ready"))?;
    Ok(apps)
}

/// Gives an app a new tag, and waits until it is Ready and all its pods on all its clusters have that tag.
fn change_image(fleet: &mut VersionedFleet, app: &str) -> Result<()> {
    let original = fleet.hub.cluster.get(&app_path(app))?;
    fleet.edit(app, json!({"image": format!("{}-next", text(&original["spec"]["image"]))}))?;
    fleet.wait_for(app, "Ready")?;
    for row in items(&original["status"]["clusters"]) {
        let cluster = &fleet.member(text(&row["name"]))?.cluster;
        wait::until(&format!("the new pods of {app} on {}", cluster.name), || {
            let images = apps::pod_images(cluster, app)?;
            ensure!(!images.is_empty() && images.iter().all(|image| image.ends_with("-next")), "{images:?}");
            Ok(())
        })?;
    }
    Ok(())
}

/// Exercises placement, rollouts, holds, failover and deletion, and then the everyday commands.
fn use_released_features(fleet: &mut VersionedFleet, released: &Version) -> Result<()> {
    let examples = apply_examples(fleet, &released.source)?;
    apps::start(fleet)?;
    fleet.member(ABSENT_MEMBER)?.start()?;
    apps::delete_one_more(fleet)?;
    apps::finish(fleet)?;

    let member = &fleet.member("fra-1")?.cluster;
    member.kubectl(&["delete", "service", "hello"])?;
    wait::until("the Service to be repaired", || member.kubectl(&["get", "service", "hello"]))?;

    let drained = "default/drained";
    let spec = json!({"image": "drained:1", "placement": {"clusters": ["fra-1", "iad-1"], "count": 1}});
    let app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": "drained"}, "spec": spec});
    fleet.flotilla("cluster cordon fra-1")?;
    fleet.settle()?;
    fleet.hub.cluster.kubectl_with(&["apply"], &app.to_string())?;
    fleet.wait_for_rows(drained, &["iad-1 Ready 1"])?;
    fleet.flotilla("cluster uncordon fra-1")?;
    fleet.flotilla("cluster drain iad-1")?;
    fleet.wait_for_rows(drained, &["fra-1 Ready 1"])?;
    fleet.flotilla("cluster uncordon iad-1")?;

    // An agent that starts after a rotation must renew its certificate under the new CA.
    fleet.flotilla("ca rotate")?;
    let member = fleet.member("sha-1")?;
    member.stop()?;
    member.start()?;
    fleet.settle()?;

    fleet
        .flotilla(&format!("plan -f {}", fleet.sandbox.write("drained.json", app.to_string())?.display()))?;
    for (command, expected) in [
        ("status -A", "promoting"),
        ("explain picked -n team", "sha-1"),
        ("render full -n team --cluster sha-1", "mirror.example.cn/full:1-cn"),
        ("rollout status promoting -n team -o json", "\"done\": true"),
        ("rollout history halted -n team", "halted:3"),
        ("cluster list", "iad-1"),
        ("backup -f -", "FlotillaBackup"),
        ("doctor", "OK"),
    ] {
        let printed = fleet.flotilla(command)?;
        ensure!(printed.contains(expected), "`flotilla {command}` did not print {expected:?}:\n{printed}");
    }
    examples.iter().try_for_each(|app| change_image(fleet, app))
}

/// Uses the acceptance of Secrets, because that is the only capability that a released agent can lack.
fn an_agent_that_lacks_a_capability_is_named(
    fleet: &mut VersionedFleet,
    released: &Version,
    current: &Version,
) -> Result<()> {
    let app = "team/promoting";
    let capabilities = |fleet: &VersionedFleet| {
        let member = fleet.hub.cluster.get(&format!("{API}/memberclusters/sha-1"))?;
        anyhow::Ok(items(&member["status"]["capabilities"]).to_vec())
    };
    let released_capabilities = capabilities(fleet)?;
    fleet.member("sha-1")?.upgrade(released, &["--set=acceptSecrets=false"])?;
    fleet.settle()?;

    let change = json!({"image": "promoting:3", "envFrom": [{"secretRef": {"name": "db"}}], "rollout": null});
    fleet.edit(app, change)?;
    apps::wait_for_pod_images(&fleet.member("fra-1")?.cluster, app, &["promoting:3"])?;
    wait::until("the app to name the agent", || {
        let stored = fleet.hub.cluster.get(&app_path(app))?;
        let is_refusal = |problem: &&Value| problem["reason"] == "SecretsNotAccepted";
        let problem = items(&stored["status"]["problems"]).iter().find(is_refusal);
        let problem =
            problem.with_context(|| format!("{} has {}", qualified_name(&stored), stored["status"]))?;
        ensure!(problem["clusters"] == json!(["sha-1"]), "{problem}");
        Ok(())
    })?;
    let printed = fleet.flotilla("status promoting -n team")?;
    ensure!(printed.contains("set acceptSecrets"), "the released CLI printed:\n{printed}");
    apps::wait_for_pod_images(&fleet.member("sha-1")?.cluster, app, &["promoting:1"])?;

    fleet.member("sha-1")?.upgrade(current, &["--set=acceptSecrets=true"])?;
    fleet.wait_for_rows(app, &["fra-1 Ready 3", "sha-1 Ready 3"])?;
    wait::until("the new agent to name every capability of the released one", || {
        let current_capabilities = capabilities(fleet)?;
        ensure!(
            released_capabilities.iter().all(|capability| current_capabilities.contains(capability)),
            "it names only {current_capabilities:?}"
        );
        Ok(())
    })
}
