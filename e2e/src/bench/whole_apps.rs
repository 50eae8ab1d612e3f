//! Row R, and the second figure of row F: apps that each have a worker, a cron job and five objects.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use kube::Api;
use serde_json::{Value, json};

use super::{
    measured_hub::{self, APPS_PATH, MeasuredHub, NAMESPACE, app_name},
    members::{self, FLOOR_NAMESPACE, MeasuredMember, resource_of, write_directly},
    progress::log_step,
    table::Measurement,
};
use crate::object_watcher::ObjectWatcher;

/// Above the numbers of the earlier rows, whose directly written children are still on the members.
const FIRST_NUMBER: usize = 5000;

/// Returns the spec of row B with the additions. The last object alternates, so that the apps use ten kinds in all.
fn spec(number: usize) -> Value {
    let name = app_name(number);
    let object = |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({"name": format!("{name}-cache")});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let labels = json!({"cache": name});
    let selector = json!({"matchLabels": labels});
    let pod = json!({"containers": [{"name": "cache", "image": "registry.example.com/cache:1"}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let backend = json!({"service": {"name": name, "port": {"name": "http"}}});

    let mut spec = measured_hub::spec(number, 0);
    spec["placement"] = json!({"all": true});
    spec["workers"] = json!([{"name": "queue", "args": ["work"]}]);
    spec["cronJobs"] = json!([{"name": "digest", "schedule": "0 6 * * *", "per": "Cluster"}]);
    spec["objects"] = json!([
        object("apps/v1", "StatefulSet", json!({"replicas": 1, "selector": selector, "template": template})),
        object("v1", "PersistentVolumeClaim", claim),
        object("v1", "ServiceAccount", Value::Null),
        object("networking.k8s.io/v1", "NetworkPolicy", json!({"podSelector": selector})),
        if number.is_multiple_of(2) {
            object("policy/v1", "PodDisruptionBudget", json!({"selector": selector, "maxUnavailable": 1}))
        } else {
            object("networking.k8s.io/v1", "Ingress", json!({"defaultBackend": backend}))
        },
    ]);
    flotilla_crds::without_nulls(spec)
}

/// Replaces the apps of the earlier rows with as many whole ones.
pub(super) fn measure(
    hub: &MeasuredHub,
    members: &mut [MeasuredMember],
    apps: usize,
) -> Result<[Measurement; 2]> {
    log_step("R: replacing the apps with whole ones");
    // One call for all of them would outlast its timeout.
    let list = hub.cluster.request("GET", APPS_PATH, None)?.unwrap_or_default();
    let list: Value = serde_json::from_str(&list)?;
    for name in
        list["items"].as_array().into_iter().flatten().filter_map(|app| app["metadata"]["name"].as_str())
    {
        hub.cluster.delete(&format!("{APPS_PATH}/{name}"))?;
    }
    hub.apps.until("the apps to be deleted", BTreeMap::is_empty)?;
    for member in members.iter_mut() {
        member.app_children.until_all_of(0)?;
        // A new process holds no memory from the earlier rows.
        member.restart_agent()?;
    }
    hub.settled_writes()?;

    let numbers = FIRST_NUMBER..FIRST_NUMBER + apps;
    let render = |namespace, numbers: std::ops::Range<usize>| {
        let children = numbers.map(|number| members::render(namespace, number, spec(number)));
        anyhow::Ok(children.collect::<Result<Vec<_>>>()?.concat())
    };
    // The first write of a kind is slow. Without a warm-up, only the floor would pay for that.
    write_directly(members, &render(FLOOR_NAMESPACE, FIRST_NUMBER - 2..FIRST_NUMBER)?)?;
    let direct = render(FLOOR_NAMESPACE, numbers.clone())?;
    let floor = time_until_created(members, FLOOR_NAMESPACE, &direct, || write_directly(members, &direct))?;
    let expected = render(NAMESPACE, numbers.clone())?;
    let time = time_until_created(members, NAMESPACE, &expected, || hub.create_with(numbers.clone(), spec))?;

    for member in members.iter() {
        expected.iter().try_for_each(|child| member.mark_ready(child))?;
        member.check(&expected)?;
    }
    hub.until_ready(numbers, members.len())?;
    let agent_mib = members::largest_agent_mib(members)?;
    Ok([
        Measurement::new("F", "The same when the apps use ten kinds", agent_mib, "MiB", 20.0),
        Measurement::time("R", format!("{apps} new whole apps have all their children"), time, floor, 1.4),
    ])
}

/// Measures from the start of `action` until every member has gained these children.
fn time_until_created(
    members: &[MeasuredMember],
    namespace: &str,
    children: &[Value],
    action: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let mut watchers = Vec::new();
    for member in members {
        for of_kind in members::group_by_kind(children).values() {
            let api =
                Api::namespaced_with(member.cluster.client.clone(), namespace, &resource_of(of_kind[0]));
            let watcher = ObjectWatcher::start::<kube::api::DynamicObject>(api, drop)?;
            watchers.push((watcher.objects().len() + of_kind.len(), watcher));
        }
    }
    let started = Instant::now();
    action()?;
    let ends = watchers
        .iter()
        .map(|(count, watcher)| watcher.until("the children", |objects| objects.len() == *count));
    Ok(ends.collect::<Result<Vec<_>>>()?.into_iter().max().context("no member")? - started)
}
