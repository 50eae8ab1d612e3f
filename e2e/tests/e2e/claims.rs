//! Data: a claim is never deleted or replaced unasked.

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::{TestFleet, spec};

const DATA: &str = "persistentvolumeclaims/data";
const RELEASED_BY: &str = "flotilla.dev/released-by";

fn claim(name: &str, class: &str, size: &str) -> Value {
    let resources = json!({"requests": {"storage": size}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": resources});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn a_claim_outlives_every_edit_and_its_app_and_only_that_app_takes_it_back() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let with_claim =
        |class, size| spec().set("objects", [claim("data", class, size)]).set("rollout.onFailure", "Halt");
    let app_label = "/metadata/labels/flotilla.dev~1app";
    fleet.deploy("shop", with_claim("fast", "2Gi"))?;
    let original = a.get(DATA)?;

    for (class, size, field) in
        [("slow", "2Gi", "spec.storageClassName"), ("fast", "1Gi", "requests.storage")]
    {
        fleet.patch_app("shop", with_claim(class, size))?;
        fleet.wait_for_status_text("shop", &format!("{field} cannot be changed"))?;
    }

    // The claim that cannot be changed holds up no other child.
    a.delete("deployments/shop")?;
    a.wait_for_image("shop", "shop:1")?;

    fleet.roll_out("shop", spec().unset("objects"))?;
    a.wait_for_field(DATA, app_label, Value::Null)?;
    let dropped_status = fleet.wait_for_status_text("shop", "PersistentVolumeClaim data has left the app");
    fleet.roll_out("shop", with_claim("fast", "2Gi"))?;
    assert_eq!(a.get(DATA)?["metadata"]["annotations"][RELEASED_BY], Value::Null);

    fleet.delete_app("shop")?;
    fleet.create_app("cart", with_claim("fast", "2Gi").set("adopt", true))?;
    fleet.wait_for_status_text("cart", "was kept by the app shop")?;
    fleet.delete_app("cart")?;
    fleet.deploy("shop", with_claim("fast", "2Gi"))?;

    let last = a.get(DATA)?;
    assert_eq!((&last["metadata"]["uid"], &last["spec"]), (&original["metadata"]["uid"], &original["spec"]));
    assert!(!a.deletions()?.iter().any(|deletion| deletion.contains(DATA)));
    dropped_status
}

#[test]
fn the_keep_annotation_overrides_the_default_of_a_kind() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let mut scratch = claim("scratch", "fast", "1Gi");
    scratch["metadata"]["annotations"] = json!({"flotilla.dev/keep": "false"});
    let metadata = json!({"name": "notes", "annotations": {"flotilla.dev/keep": "true"}});
    let notes = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}});
    fleet.deploy("shop", spec().set("objects", [scratch, notes]))?;
    // No controller here would remove the finalizer that protects a claim in use.
    a.cluster.patch(&a.path("persistentvolumeclaims/scratch"), &json!({"metadata": {"finalizers": null}}))?;

    fleet.delete_app("shop")?;
    assert_eq!(a.get("persistentvolumeclaims/scratch")?, Value::Null);
    assert_eq!(a.get("configmaps/notes")?["data"]["a"], "b");
    Ok(())
}

#[test]
fn an_object_is_kept_even_if_its_annotation_could_not_be_written() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let with_claim = |class, keep| {
        let mut data = claim("data", class, "1Gi");
        data["metadata"]["annotations"] = json!({"flotilla.dev/keep": keep});
        spec().set("objects", [data]).set("rollout.onFailure", "Halt")
    };
    fleet.deploy("shop", with_claim("fast", "false"))?;
    fleet.patch_app("shop", with_claim("slow", "true"))?;
    fleet.wait_for_status_text("shop", "spec.storageClassName cannot be changed")?;

    fleet.delete_app("shop")?;
    a.wait_for_field(DATA, "/metadata/labels/flotilla.dev~1app", Value::Null)?;
    assert_eq!(a.get(DATA)?["spec"]["storageClassName"], "fast");
    assert!(!a.deletions()?.iter().any(|deletion| deletion.contains(DATA)));
    Ok(())
}
