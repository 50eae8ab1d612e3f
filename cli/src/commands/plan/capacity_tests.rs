//! Tests of what a plan shows for `share: Demand`, `weighBy` and `prefer`, on the apps in `examples/capacity`.

use std::path::Path;

use flotilla_crds::{Stored, WebApp};
use flotilla_planner::Revision;
use flotilla_proto::{Digest, RunId, Stamp, StampHistory, capability};
use serde_json::{Value, json};

use super::change::replica_changes;
use crate::{app::WebAppExt, client::ObservedFleet, manifest};

fn fleet() -> ObservedFleet {
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Connected", "message": "",
        "lastTransitionTime": "2027-01-05T12:00:00Z",
    });
    let mut fleet = ObservedFleet::default();
    for (name, site, cpu) in [("a", "own", "30"), ("b", "own", "10"), ("c", "cloud", "20")] {
        let member = json!({
            "metadata": {"name": name, "labels": {"env": "prod", "site": site}},
            "spec": {"approved": true, "identity": {"key": Digest::of(name), "clusterUid": name}},
            "status": {
                "conditions": [ready], "capabilities": [capability::AUTOSCALER_STATUS],
                "allocatable": {"cpu": cpu, "memory": "64Gi"},
            },
        });
        fleet.insert_member(&serde_json::from_value(member).unwrap());
    }
    fleet
}

fn example(name: &str) -> Stored<WebApp> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/capacity");
    let mut app = manifest::read_apps(&path, Some(name), None).unwrap().remove(0);
    (app.metadata.namespace, app.metadata.generation) = (Some("team".into()), Some(1));
    app
}

/// Gives the app the status of one that is Ready. Each share is a cluster, its minimum, its bound and its use.
fn running(mut app: Stored<WebApp>, shares: &[(&str, i32, Option<i32>, i32)]) -> Stored<WebApp> {
    let (stamp, hash) = (Stamp::first(RunId(1)), Revision::of(app.spec.as_ref().unwrap()).hash());
    let (mut assignments, mut rows) = (Vec::new(), Vec::new());
    for (name, replicas, max, used) in shares {
        assignments
            .push(json!({"revision": 1, "replicas": replicas, "maxReplicas": max, "clusters": [name]}));
        rows.push(
            json!({"name": name, "state": "Ready", "revision": 1, "replicas": used, "readyReplicas": used}),
        );
    }
    let status = json!({
        "observedGeneration": 1, "revision": 1, "stableRevision": 1, "assignments": assignments, "clusters": rows,
        "decision": {
            "format": 1, "born": 0, "stamp": stamp, "fence": stamp, "history": StampHistory::default(),
            "revisions": [{"number": 1, "hash": hash}], "lastRevision": 1,
        },
    });
    app.status = Ok(serde_json::from_value(status).unwrap());
    app
}

fn planned_lines(app: &Stored<WebApp>, edit: impl FnOnce(&mut Value)) -> Vec<String> {
    let (fleet, id, mut edited) = (fleet(), app.id(), app.clone());
    let mut spec = json!(app.spec.as_ref().unwrap());
    edit(&mut spec);
    (edited.spec, edited.metadata.generation) = (Ok(serde_json::from_value(spec).unwrap()), Some(2));
    let (current, preview) = (fleet.preview_input(&id, app, &[]).current(), fleet.preview(&id, &edited, &[]));
    let changes = replica_changes(&current, &preview.unwrap().clusters);
    changes.iter().map(|change| change.to_line().trim().to_owned()).collect()
}

#[test]
fn the_examples_start_with_shares_by_size_and_in_the_first_tier() {
    assert_eq!(
        planned_lines(&example("checkout"), |_| {}),
        [
            "+ gains b: 1..10 replicas each",
            "+ gains c: 2..20 replicas each",
            "+ gains a: 3..30 replicas each"
        ]
    );
    assert_eq!(planned_lines(&example("catalog"), |_| {}), ["+ gains a, b: 6 replicas each"]);
}

#[test]
fn loans_are_no_change() {
    let app =
        running(example("checkout"), &[("a", 3, Some(10), 3), ("b", 1, Some(40), 35), ("c", 2, Some(10), 2)]);
    assert_eq!(planned_lines(&app, |_| {}), [""; 0]);
    assert_eq!(planned_lines(&app, |spec| spec["image"] = json!("shop:2")), [""; 0]);
}

#[test]
fn an_edit_of_prefer_or_weigh_by_shows_its_moves() {
    let app = running(example("catalog"), &[("a", 6, None, 6), ("b", 6, None, 6)]);
    assert_eq!(
        planned_lines(&app, |spec| spec["placement"]["split"]["weighBy"] = json!("AllocatableCPU")),
        ["~ scales b: 6 -> 3 replicas each", "~ scales a: 6 -> 9 replicas each"]
    );
    assert_eq!(
        planned_lines(&app, |spec| spec["placement"]["prefer"].as_array_mut().unwrap().reverse()),
        ["+ gains c: 12 replicas each", "- loses a, b"]
    );
}
