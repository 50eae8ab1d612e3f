//! Stands in for an upgrade in every test run: today's planner and agent logic take over from a snapshot of the
//! released programs. No cluster is needed.

mod agent;
mod hub;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Backup, MemberCluster, WebApp};
use flotilla_proto::ClusterName;
use jiff::SignedDuration;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{agent::Agent, hub::Hub};
use super::{
    Snapshot,
    baseline::must_stay,
    fleet::{items, qualified_name, ready_reason, text},
    progress,
};

/// Enough for an instruction, its report and all that follows from that.
const ROUNDS: usize = 8;

#[track_caller]
fn read<T: DeserializeOwned>(stored: &Value) -> T {
    serde_json::from_value(stored.clone()).expect("what the release stored opens")
}

/// Runs until nothing more is sent. Gives the hub, and all that it and the agents have changed.
fn take_over(snapshot: &Snapshot) -> (Hub, BTreeSet<String>) {
    let now = snapshot.taken + SignedDuration::from_mins(1);
    let mut hub = Hub::start(snapshot, now);
    let agents =
        snapshot.members.iter().map(|(name, stored)| (ClusterName::new(name), Agent::start(stored, now)));
    let agents: BTreeMap<_, _> = agents.collect();
    for round in 1..=ROUNDS {
        for (cluster, agent) in &agents {
            agent.reconcile().into_iter().for_each(|report| hub.take_report(cluster, report));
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

fn named<'a>(objects: &'a mut [Value], name: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| qualified_name(object) == name).unwrap()
}

#[test]
fn taking_over_from_the_release_only_finishes_the_removals_that_were_under_way() {
    let snapshot = Snapshot::released().unwrap();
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

    let now: BTreeMap<_, _> = hub.apps.iter().map(|(id, app)| (id.to_string(), &app.stored)).collect();
    for before in snapshot.apps.iter().filter(|app| must_stay(&app["metadata"]["namespace"])) {
        let (name, before) = (qualified_name(before), &before["status"]);
        let status = json!(now[&name].as_ref().unwrap().status.as_ref().unwrap());
        assert_eq!(progress(&status), progress(before), "{name}");
        let ready = |status: &Value| status["summary"]["ready"].as_u64();
        assert!(ready(&status) >= ready(before), "{name} is Ready on fewer clusters: {status:#}");
    }
}

#[test]
fn a_takeover_that_changes_something_is_noticed() {
    let mut snapshot = Snapshot::released().unwrap();
    named(&mut snapshot.apps, "default/adopted")["spec"]["image"] = json!("adopted:2");
    let services = snapshot.members.get_mut("sha-1").unwrap().children.get_mut("Service").unwrap();
    named(services, "team/paused")["spec"]["ports"][0]["port"] = json!(1);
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
    let Snapshot { mut apps, tombstones, .. } = Snapshot::released().unwrap();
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
        assert_eq!(ready_reason(named(&mut apps, app)), Some(reason), "{app}");
    }
    assert!(named(&mut apps, "leaving/finalizing")["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(tombstones.len(), 3);
}

/// Opens an object, and checks that no field of its status is lost on the way back.
#[track_caller]
fn assert_opens_whole<K: DeserializeOwned + Serialize>(stored: &Value) {
    let (written, stored) = (&json!(read::<K>(stored))["status"], &stored["status"]);
    assert!(flotilla_agent::seen::contains(written, stored), "{stored:#} came back as {written:#}");
}

#[test]
fn every_stored_object_and_the_backup_open_whole() {
    let snapshot = Snapshot::released().unwrap();
    let backup = Backup::parse(snapshot.backup.as_bytes()).unwrap();
    assert_eq!(
        (backup.apps.len(), backup.tombstones.len()),
        (snapshot.apps.len(), snapshot.tombstones.len())
    );
    snapshot.apps.iter().chain(&backup.apps).for_each(assert_opens_whole::<WebApp>);
    snapshot.clusters.iter().chain(&backup.clusters).for_each(assert_opens_whole::<MemberCluster>);
}

/// Adds the path of each field in `schema` that none of `values` sets.
fn find_unused(path: &str, schema: &Value, values: &[&Value], unused: &mut Vec<String>) {
    let name = path.rsplit('.').next().unwrap();
    if values.is_empty() {
        return unused.push(path.to_owned());
    }
    // These are passed to Kubernetes as they are, so one use stands for all their fields.
    if crate::reference::FROM_KUBERNETES.contains(&name) {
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
    let snapshot = Snapshot::released().unwrap();
    let definitions: Value =
        serde_json::from_str(include_str!("../../../../crds/fixtures/crds-1.json")).unwrap();
    for (kind, objects) in [("WebApp", &snapshot.apps), ("MemberCluster", &snapshot.clusters)] {
        let definition = items(&definitions).iter().find(|own| text(&own["spec"]["names"]["kind"]) == kind);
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
