//! What a fleet looked like before an upgrade, and the check that the upgrade has not disturbed it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::Value;

use super::{
    apps::LEAVING_NAMESPACE,
    fleet::{Fleet, PROBE_NAMESPACE, items, qualified_name, text},
    progress,
};
use crate::wait;

pub struct Baseline {
    progress: BTreeMap<String, Value>,
    revisions: BTreeSet<String>,
    pods: BTreeSet<String>,
    child_writes: BTreeSet<String>,
}

/// Flotilla's own objects change in an upgrade, and so do the probe and the apps that are being removed.
pub fn must_stay(namespace: &Value) -> bool {
    ![DEFAULT_NAMESPACE, PROBE_NAMESPACE, LEAVING_NAMESPACE].contains(&text(namespace))
}

fn staying(list: &Value) -> impl Iterator<Item = &Value> {
    items(&list["items"]).iter().filter(|object| must_stay(&object["metadata"]["namespace"]))
}

fn progress_by_app(fleet: &Fleet) -> Result<BTreeMap<String, Value>> {
    let apps = fleet.apps()?.into_iter().filter(|app| must_stay(&app["metadata"]["namespace"]));
    Ok(apps.map(|app| (qualified_name(&app), progress(&app["status"]))).collect())
}

fn revisions(fleet: &Fleet) -> Result<BTreeSet<String>> {
    let list = fleet.hub.cluster.get("/apis/apps/v1/controllerrevisions")?;
    Ok(staying(&list).map(|object| format!("{} {}", qualified_name(object), object["revision"])).collect())
}

fn pods(fleet: &Fleet) -> Result<BTreeSet<String>> {
    let mut pods = BTreeSet::new();
    for cluster in fleet.members.iter().map(|member| &member.cluster) {
        let describe =
            |pod: &Value| format!("{} {} {}", cluster.name, qualified_name(pod), pod["metadata"]["uid"]);
        pods.extend(staying(&cluster.get("/api/v1/pods")?).map(describe));
    }
    Ok(pods)
}

/// Every write of an agent to a child, from the members' audit logs. One that changed nothing counts too.
fn child_writes(fleet: &Fleet) -> Result<BTreeSet<String>> {
    let mut writes = BTreeSet::new();
    for cluster in fleet.members.iter().map(|member| &member.cluster) {
        for entry in cluster.audited_writes()? {
            let target = &entry["objectRef"];
            let [time, verb, resource, name] =
                [&entry["stageTimestamp"], &entry["verb"], &target["resource"], &target["name"]].map(text);
            // The app `kept` is removed by taking its labels off its children.
            let is_removal =
                target["namespace"] == LEAVING_NAMESPACE && (verb == "delete" || name.starts_with("kept"));
            let is_child = must_stay(&target["namespace"]) || target["namespace"] == LEAVING_NAMESPACE;
            if entry["impersonatedUser"].is_object() && is_child && !is_removal && resource != "namespaces" {
                writes.insert(format!("{time} {} {verb} {resource}/{name}", cluster.name));
            }
        }
    }
    Ok(writes)
}

fn ensure_same(what: &str, before: &BTreeSet<String>, now: &BTreeSet<String>) -> Result<()> {
    ensure!(!before.is_empty(), "there were no {what} to compare");
    ensure!(before == now, "the {what} have changed; new: {:#?}; gone: {:#?}", now - before, before - now);
    Ok(())
}

impl Baseline {
    pub fn take(fleet: &Fleet) -> Result<Self> {
        Ok(Self {
            progress: progress_by_app(fleet)?,
            revisions: revisions(fleet)?,
            pods: pods(fleet)?,
            child_writes: child_writes(fleet)?,
        })
    }

    /// Each app is where it was, no revision was made, no child was written and no pod was replaced.
    pub fn check(&self, fleet: &Fleet, step: &str) -> Result<()> {
        let compare = || {
            fleet.settle()?;
            wait::until("each app to be where it was", || {
                let now = progress_by_app(fleet)?;
                self.progress.iter().try_for_each(|(app, before)| {
                    let now = now.get(app).unwrap_or(&Value::Null);
                    ensure!(now == before, "{app} was at {before}, and is at {now}");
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
