//! How Argo CD and kustomize handle a WebApp, with the components in `examples/gitops`.

use std::fs;

use anyhow::{Result, anyhow};
use flotilla_e2e::{sandbox::run, tools::Tool, workspace};
use mlua::{Lua, LuaOptions, LuaSerdeExt, StdLib};
use serde_json::{Value, json};

use crate::harness::{LONG_TIMEOUTS, TestFleet, spec, stage, web_app};

/// Runs `kubectl kustomize` on `object` with one of the example components, and returns the result.
fn kustomize(fleet: &TestFleet, component: &str, object: &Value, mut kustomization: Value) -> Result<Value> {
    let folder = fleet.sandbox.path(component);
    fs::create_dir_all(folder.join("component"))?;
    for file in fs::read_dir(workspace().join("examples/gitops").join(component))? {
        let file = file?;
        fs::copy(file.path(), folder.join("component").join(file.file_name()))?;
    }
    kustomization["resources"] = json!(["object.json"]);
    kustomization["components"] = json!(["component"]);
    fs::write(folder.join("object.json"), object.to_string())?;
    fs::write(folder.join("kustomization.yaml"), kustomization.to_string())?;
    let output = run(fleet.sandbox.command(Tool::Kubectl.path()?).arg("kustomize").arg(folder))?;
    Ok(serde_saphyr::from_str(&output)?)
}

/// Runs a health check script as Argo CD does, in Lua 5.1 with no string library.
fn argo_cd_health(script: &str, object: &Value) -> Result<String> {
    let evaluate = || {
        let lua = Lua::new_with(StdLib::TABLE, LuaOptions::default())?;
        lua.globals().set("obj", lua.to_value(object)?)?;
        lua.load(script).eval::<mlua::Table>()?.get("status")
    };
    evaluate().map_err(|error| anyhow!("{error}"))
}

#[test]
fn kustomize_sets_the_image_and_argo_cd_maps_each_rollout_state_to_a_health_status() -> Result<()> {
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let _agents = fleet.join_simulated(1)?;
    let argo_config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}});
    let argo_config = kustomize(&fleet, "argocd", &argo_config, json!({}))?;
    let script = argo_config["data"]["resource.customizations.health.flotilla.dev_WebApp"].as_str().unwrap();
    assert_eq!(argo_config["metadata"]["name"], "argocd-cm");

    let untagged =
        spec().image("shop").override_on("x", spec().image("shop")).override_on("y", spec().replicas(2));
    let untagged = untagged.set("workers", json!([{"name": "queue", "image": "shop"}]));
    let hook = |name| json!([{"name": name, "image": "shop"}]);
    let untagged = untagged.set("hooks", json!({"before": hook("migrate"), "after": hook("smoke")}));
    let set_tag = json!({"images": [{"name": "shop", "newTag": "1"}]});
    let mut tagged = kustomize(&fleet, "kustomize", &web_app("shop", untagged), set_tag)?["spec"].take();
    assert_eq!(tagged["image"], "shop:1");
    assert_eq!(tagged.as_object_mut().unwrap().remove("workers").unwrap()[0]["image"], "shop:1");
    let hooks = tagged.as_object_mut().unwrap().remove("hooks").unwrap();
    assert_eq!([&hooks["before"][0]["image"], &hooks["after"][0]["image"]], ["shop:1"; 2]);
    assert_eq!(tagged["overrides"][0]["image"], "shop:1");
    assert_eq!(tagged["overrides"][1], json!({"clusters": ["y"], "replicas": 2}));

    fleet.create_app("shop", tagged)?;
    for (patch, reason, health) in [
        (spec(), "Ready", "Healthy"),
        (spec().image("shop:bad"), "RolledBack", "Degraded"),
        (spec().image("shop:2").stage(stage("all").needs_approval()), "AwaitingPromotion", "Suspended"),
        (spec().stage(stage("all").soak("1h")), "Soaking", "Progressing"),
        (spec().unset("rollout"), "Ready", "Healthy"),
    ] {
        fleet.patch_app("shop", patch)?;
        fleet.wait_for_reason("shop", reason)?;
        assert_eq!(argo_cd_health(script, &fleet.app("shop")?)?, health, "for {reason}");
    }

    // A Ready condition from an earlier generation does not count.
    fleet.hub.stop()?;
    fleet.set_image("shop", "shop:3")?;
    assert_eq!(argo_cd_health(script, &fleet.app("shop")?)?, "Progressing");
    Ok(())
}
