//! Tests that importing manifests and then rendering the WebApps gives the manifests back.

mod equivalence;
mod errors;
mod hooks;
mod manifests;
mod round_trip;
mod running;

use serde_json::{Value, json};

use super::{
    convert::{self, ImportOptions, Imported},
    input::check_object,
    notes::ImportNotes,
};
use crate::manifest;

fn parse(text: &str) -> Vec<Value> {
    manifest::parse(text.as_bytes()).unwrap().objects
}

fn import_with(objects: &[Value], options: ImportOptions) -> (Imported, ImportNotes) {
    objects.iter().for_each(|object| check_object(object).unwrap());
    let mut notes = ImportNotes::default();
    (convert::import(objects.to_vec(), &options, &mut notes).unwrap(), notes)
}

/// Imports as with `--secrets` and `--rest`.
fn import(objects: &[Value]) -> (Imported, ImportNotes) {
    import_with(
        objects,
        ImportOptions { writes_secrets: true, writes_rest: true, ..ImportOptions::default() },
    )
}

/// Returns a Deployment whose pods have the label `run: NAME`.
fn deployment(name: &str, image: &str) -> Value {
    let pod = json!({"containers": [{"name": "app", "image": image}]});
    let template = json!({"metadata": {"labels": {"run": name}}, "spec": pod});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"selector": {"matchLabels": {"run": name}}, "template": template}),
    )
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    flotilla_crds::without_nulls(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
    )
}

fn service(name: &str, selector: Value) -> Value {
    object("v1", "Service", name, json!({"selector": selector, "ports": [{"name": "http", "port": 80}]}))
}

fn pod_of(deployment: &mut Value) -> &mut Value {
    &mut deployment["spec"]["template"]["spec"]
}

/// Returns the kind and name of each entry of an app's `objects`.
fn object_titles(app: &Value) -> Vec<String> {
    super::fields::items(&app["spec"]["objects"]).map(super::fields::kind_and_name).collect()
}

#[track_caller]
fn assert_noted(notes: &ImportNotes, text: &str) {
    assert!(notes.lines.iter().any(|line| line.contains(text)), "{text:?} is not in {:#?}", notes.lines);
}
