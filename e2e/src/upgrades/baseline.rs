//! What a fleet looked like before an upgrade, and the check that the upgrade has not disturbed it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::Value;

use super::{
    apps::LEAVING_NAMESPACE,
    fleet::{PROBE_NAMESPACE, VersionedFleet, qualified_name},
    rollout_progress,
};
use crate::{
    json::{items, text},
    wait,
};

pub struct Baseline {
    progress: BTreeMap<String, Value>,
    revisions: BTreeSet<String>,
    pods: BTreeSet<String>,
    child_writes: BTreeSet<String>,
}

/// Returns whether an upgrade must leave a namespace's objects alone. It may change Flotilla's objects, the
/// probe app, and the apps that are being removed.
pub fn must_not_change(namespace: &Value) -> bool {
    ![DEFAULT_NAMESPACE, PROBE_NAMESPACE, LEAVING_NAMESPACE].contains(&text(namespace))
}

fn unchanging_items(list: &Value) -> impl Iterator<Item = &Value> {
    items(&list["items"]).iter().filter(|object| must_not_change(&object["metadata"]["namespace"]))
}

fn progress_by_app(fleet: &VersionedFleet) -> Result<BTreeMap<String, Value>> {
    let apps = fleet.apps()?.into_iter().filter(|app| must_not_change(&app["metadata"]["namespace"]));
    Ok(apps.map(|app| (qualified_name(&app), rollout_progress(&app["status"]))).collect())
}

fn revisions(fleet: &VersionedFleet) -> Result<BTreeSet<String>> {
    let list = fleet.hub.cluster.get("/apis/apps/v1/controllerrevisions")?;
    Ok(unchanging_items(&list)
        .map(|object| format!("{} {}", qualified_name(object), object["revision"]))
        .collect())
}

fn pods(fleet: &VersionedFleet) -> Result<BTreeSet<String>> {
    let mut pods = BTreeSet::new();
    for cluster in fleet.members.iter().map(|member| &member.cluster) {
        let describe =
            |pod: &Value| format!("{} {} {}", cluster.name, qualified_name(pod), pod["metadata"]["uid"]);
        pods.extend(unchanging_items(&cluster.get("/api/v1/pods")?).map(describe));
    }
    Ok(pods)
}

/// Lists every write of an agent to a child, from the members' audit logs. A write that changed nothing
/// counts too.
fn child_writes(fleet: &VersionedFleet) -> Result<BTreeSet<String>> {
    let mut writes = BTreeSet::new();
    for cluster in fleet.members.iter().map(|member| &member.cluster) {
        for entry in cluster.audited_writes()? {
            let target = &entry["objectRef"];
            let [time, verb, resource, name] =
                [&entry["stageTimestamp"], &entry["verb"], &target["resource"], &target["name"]].map(text);
            // The app `kept` is removed by taking its labels off its children.
            let is_removal =
                target["namespace"] == LEAVING_NAMESPACE && (verb == "delete" || name.starts_with("kept"));
            let is_child = must_not_change(&target["namespace"]) || target["namespace"] == LEAVING_NAMESPACE;
            if entry["impersonatedUser"].is_object() && is_child && !is_removal && resource != "namespaces" {
                writes.insert(format!("{time} {} {verb} {resource}/{name}", cluster.name));
            }
        }
    }
    Ok(writes)
}

fn ensure_same(what: &str, previous: &BTreeSet<String>, current: &BTreeSet<String>) -> Result<()> {
    ensure!(!previous.is_empty(), "there were no {what} to compare");
    ensure!(
        previous == current,
        "the {what} have changed; new: {:#?}; gone: {:#?}",
        current - previous,
        previous - current
    );
    Ok(())
}

impl Baseline {
    pub fn take(fleet: &VersionedFleet) -> Result<Self> {
        Ok(Self {
            progress: progress_by_app(fleet)?,
            revisions: revisions(fleet)?,
            pods: pods(fleet)?,
            child_writes: child_writes(fleet)?,
        })
    }

    /// Checks that each app is where it was, and that no revision was made, no child written and no pod
    /// replaced.
    pub fn check(&self, fleet: &VersionedFleet, step: &str) -> Result<()> {
        let compare = || {
            fleet.settle()?;
            wait::until("each app to be where it was", || {
                let current = progress_by_app(fleet)?;
                self.progress.iter().try_for_each(|(app, previous)| {
                    let current = current.get(app).unwrap_or(&Value::Null);
                    ensure!(current == previous, "{app} was at {previous}, and is at {current}");
                    Ok(())
                })
            })?;
            ensure_same("revisions", &self.revisions, &revisions(fleet)?)?;
            ensure_same("writes to children", &self.child_writes, &child_writes(fleet)?)?;
            ensure_same("pods", &self.pods, &pods(fleet)?)
        };
        compare().with_context(|| format!("after {step}"))
    }
}
