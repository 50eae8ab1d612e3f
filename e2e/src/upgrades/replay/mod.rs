//! Replays an upgrade in every test run: the current planner and agent logic take over from a snapshot of the
//! released programs. No cluster is needed.

mod agent;
mod hub;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Backup, MemberCluster, WebApp};
use flotilla_proto::ClusterName;
use jiff::SignedDuration;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{agent::ReplayAgent, hub::ReplayedHub};
use super::{
    FleetSnapshot,
    baseline::must_not_change,
    fleet::{qualified_name, ready_reason},
    rollout_progress,
};
use crate::json::{items, text};

/// Enough for an instruction, its report and all that follows from that.
const ROUNDS: usize = 8;

/// Runs until nothing more is sent. Returns the hub, and a description of each change that it or an agent
/// made.
fn take_over(snapshot: &FleetSnapshot) -> (ReplayedHub, BTreeSet<String>) {
    let now = snapshot.taken + SignedDuration::from_mins(1);
    let mut hub = ReplayedHub::start(snapshot, now);
    let agents = snapshot
        .members
        .iter()
        .map(|(name, stored)| (ClusterName::new(name), ReplayAgent::start(stored, now)));
    let agents: BTreeMap<_, _> = agents.collect();
    for round in 1..=ROUNDS {
        for (cluster, agent) in &agents {
            agent.reconcile().into_iter().for_each(|report| hub.record_report(cluster, report));
        }
        let sends = hub.reconcile();
        assert!(round < ROUNDS || sends.is_empty(), "the hub keeps sending {sends:?}");
        sends.into_iter().for_each(|(cluster, instruction)| agents[&cluster].receive(instruction));
    }
    let mut changes: BTreeSet<_> = hub.changes.iter().map(|change| format!("the hub {change}")).collect();
    for (cluster, agent) in agents {
        changes.extend(agent.changes.take().into_iter().map(|change| format!("{cluster} {change}")));
    }
    (hub, changes)
}

fn find_by_name<'a>(objects: &'a mut [Value], name: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| qualified_name(object) == name).unwrap()
}

#[test]
fn taking_over_from_the_release_only_finishes_the_removals_that_were_under_way() {
    let snapshot = FleetSnapshot::released().unwrap();
    let (hub, changes) = take_over(&snapshot);
    let removals = [
        "fra-1 deletes leaving/finalizing",
        "iad-1 deletes leaving/deleted",
        "iad-1 deletes leaving/failed-over",
        "iad-1 deletes probe/probe",
        "iad-1 releases leaving/kept",
        "sha-1 deletes leaving/finalizing",
    ];
    assert_eq!(Vec::from_iter(changes), removals);
    let waiting = hub.apps.iter().filter(|(_, app)| app.tombstone.is_some()).map(|(id, _)| id.to_string());
    assert_eq!(Vec::from_iter(waiting), ["leaving/stuck"]);

    let current: BTreeMap<_, _> = hub.apps.iter().map(|(id, app)| (id.to_string(), &app.stored)).collect();
    for previous in snapshot.apps.iter().filter(|app| must_not_change(&app["metadata"]["namespace"])) {
        let (name, previous) = (qualified_name(previous), &previous["status"]);
        let status = json!(current[&name].as_ref().unwrap().status.as_ref().unwrap());
        assert_eq!(rollout_progress(&status), rollout_progress(previous), "{name}");
        let ready = |status: &Value| status["summary"]["ready"].as_u64();
        assert!(ready(&status) >= ready(previous), "{name} is Ready on fewer clusters: {status:#}");
    }
}

#[test]
fn a_takeover_that_changes_something_is_noticed() {
    let mut snapshot = FleetSnapshot::released().unwrap();
    find_by_name(&mut snapshot.apps, "default/adopted")["spec"]["image"] = json!("adopted:2");
    let services = snapshot.members.get_mut("sha-1").unwrap().children.get_mut("Service").unwrap();
    find_by_name(services, "team/paused")["spec"]["ports"][0]["port"] = json!(1);
    let (_, changes) = take_over(&snapshot);
    for change in [
        "the hub makes a revision of default/adopted",
        "the hub sends fra-1 other children of default/adopted",
        "sha-1 writes Service paused of team/paused",
    ] {
        assert!(changes.contains(change), "{change:?} is not among {changes:#?}");
    }
}

#[test]
fn the_snapshot_has_an_app_in_every_state() {
    let FleetSnapshot { mut apps, tombstones, .. } = FleetSnapshot::released().unwrap();
    for (app, reason) in [
        ("team/full", "Ready"),
        ("team/updating", "Progressing"),
        ("team/promoting", "AwaitingPromotion"),
        ("team/soaking", "Soaking"),
        ("team/paused", "Paused"),
        ("team/rolled-back", "RolledBack"),
        ("team/halted", "RolloutHalted"),
        ("team/held", "ChangeHeld"),
        ("team/mistyped", "NoClusters"),
    ] {
        assert_eq!(ready_reason(find_by_name(&mut apps, app)), Some(reason), "{app}");
    }
    assert!(find_by_name(&mut apps, "leaving/finalizing")["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(tombstones.len(), 3);
}

/// Parses an object, and checks that serializing it again loses no field of its status.
#[track_caller]
fn assert_status_round_trips<K: DeserializeOwned + Serialize>(stored: &Value) {
    let (written, stored) = (&json!(stored::deserialize::<K>(stored))["status"], &stored["status"]);
    assert!(flotilla_agent::children::contains(written, stored), "{stored:#} came back as {written:#}");
}

#[test]
fn every_stored_object_and_the_backup_parse_without_loss() {
    let snapshot = FleetSnapshot::released().unwrap();
    let backup = Backup::parse(snapshot.backup.as_bytes()).unwrap();
    assert_eq!(
        (backup.apps.len(), backup.tombstones.len()),
        (snapshot.apps.len(), snapshot.tombstones.len())
    );
    snapshot.apps.iter().chain(&backup.apps).for_each(assert_status_round_trips::<WebApp>);
    snapshot.clusters.iter().chain(&backup.clusters).for_each(assert_status_round_trips::<MemberCluster>);
}

/// Adds the path of each field in `schema` that none of `values` sets.
fn find_unused(path: &str, schema: &Value, values: &[&Value], unused: &mut Vec<String>) {
    let name = path.rsplit('.').next().unwrap();
    if values.is_empty() {
        return unused.push(path.to_owned());
    }
    // These are passed to Kubernetes as they are, so one use stands for all their fields.
    if crate::field_reference::FROM_KUBERNETES.contains(&name) {
        return;
    }
    if let Some(item) = schema.get("items") {
        let values: Vec<_> = values.iter().flat_map(|list| items(list)).collect();
        find_unused(&format!("{path}[]"), item, &values, unused);
    }
    for (key, field) in schema["properties"].as_object().into_iter().flatten() {
        let values: Vec<_> = values.iter().filter_map(|object| object.get(key)).collect();
        find_unused(&format!("{path}.{key}"), field, &values, unused);
    }
}

#[test]
fn the_snapshot_uses_every_field_of_the_released_specs() {
    let snapshot = FleetSnapshot::released().unwrap();
    let definitions: Value =
        serde_json::from_str(include_str!("../../../../crds/fixtures/crds-1.json")).unwrap();
    for (kind, objects) in [("WebApp", &snapshot.apps), ("MemberCluster", &snapshot.clusters)] {
        let definition =
            items(&definitions).iter().find(|definition| text(&definition["spec"]["names"]["kind"]) == kind);
        let schema =
            &definition.unwrap()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let unused_by = |objects: &[Value]| {
            let mut unused = Vec::new();
            find_unused(
                kind,
                schema,
                &Vec::from_iter(objects.iter().map(|object| &object["spec"])),
                &mut unused,
            );
            unused
        };
        assert_eq!(unused_by(objects), [""; 0]);
        assert_ne!(unused_by(&objects[..1]), [""; 0], "one object alone cannot use every field");
    }
}
