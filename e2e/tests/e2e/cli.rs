//! What all commands share: JSON output, use as a kubectl plugin, errors, shell completion, and showing hooks and checks.

use anyhow::Result;
use flotilla_e2e::shell::Shell;
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, SpecBuilder, TestFleet, assert_contains, assert_contains_all, spec, web_app,
};

#[test]
fn commands_print_json_run_as_a_kubectl_plugin_and_complete_in_bash() -> Result<()> {
    let fleet = TestFleet::start()?;
    let _agents = fleet.join_simulated(2)?;
    let shell = Shell::new(&fleet.sandbox, &[&fleet.cluster])?;
    fleet.deploy("shop", spec().on_clusters(&["c00"]))?;

    let namespace = &fleet.namespace;
    let app_id = json!(format!("{namespace}/shop"));
    let backup = fleet.file_path("fleet.backup")?;
    let new_key = "0".repeat(64);
    for (command, pointer, expected) in [
        ("crds", "/items/1/spec/names/kind", json!("WebApp")),
        (&format!("status shop -n {namespace}"), "/apps/0/app", app_id.clone()),
        (&format!("explain shop -n {namespace}"), "/app", app_id.clone()),
        (&format!("explain {namespace}/shop"), "/app", app_id.clone()),
        (&format!("rollout pause shop -n {namespace}"), "/paused", json!(true)),
        ("cluster invite --open --uses 1", "/secret/namespace", json!(HUB_NAMESPACE)),
        ("cluster list", "/clusters/0/key", fleet.member_cluster("c00")?["spec"]["identity"]["key"].take()),
        ("cluster cordon c00 c01", "/clusters/1", json!({"name": "c01", "scheduling": "Cordoned"})),
        ("cluster uncordon c00", "/clusters/0/scheduling", json!("Open")),
        ("cluster drain c01", "", json!({"cluster": "c01", "moving": [], "cannotMove": []})),
        ("cluster approve c00", "/clusters/0/name", json!("c00")),
        ("cluster remove c01", "", json!({"cluster": "c01", "inDns": [], "apps": [], "secrets": []})),
        (&format!("cluster readmit c01 --key {new_key} --cluster-uid u"), "", json!({"cluster": "c01"})),
        (&format!("backup -f {backup}"), "/counts/clusters", json!(2)),
        ("accept --all", "/changes", json!([])),
        ("ca rotate", "/previousPin", json!(fleet.profile()?.pin)),
    ] {
        let output: Value =
            serde_json::from_str(&shell.run(&format!("kubectl flotilla {command} -o json"))?)?;
        assert_eq!(output.pointer(pointer), Some(&expected), "{command}");
    }
    assert_contains(shell.run("kubectl flotilla status --help")?, "Usage: kubectl flotilla status");
    assert_contains(
        shell.run("kubectl flotilla status nothing 2>&1 || echo exit $?")?,
        "lists them all\nexit 1",
    );

    let manifest = fleet.write_file("shop.yaml", "kind: WebApp")?;
    for (args, expected) in [
        (&["cluster", "cordon", "c00", "nope"][..], "no cluster is named nope"),
        (&["cluster", "remove", "nope"], "no cluster is named nope"),
        (&["cluster", "orphans", "--app=shop"], "as in team/shop"),
        (&["status", "team/shop"], "in the namespace team, but -n says"),
        (&["accept", "webapp/shpo"], "no WebApp shpo"),
        (&["backup", "-f", &manifest], "is not a backup"),
    ] {
        assert_contains(fleet.cli(args).unwrap_err(), expected);
    }
    assert_eq!(fleet.member_cluster("c00")?["spec"]["scheduling"], "Open", "the failed cordon changed c00");

    let complete = r#"eval "$(flotilla completion bash)"; COMP_WORDS=(flotilla rollout pr); COMP_CWORD=2; _flotilla flotilla pr rollout; echo $COMPREPLY"#;
    assert_eq!(shell.run(&format!("bash -c '{complete}'"))?, "promote\n");
    Ok(())
}

#[test]
fn plan_render_status_and_doctor_know_hooks_and_checks() -> Result<()> {
    let fleet = TestFleet::start()?;
    let _member = fleet.join("a")?;
    let with_hook =
        |command: &str| spec().set("hooks.before", json!([{"name": "migrate", "command": [command]}]));
    let plan = |spec: SpecBuilder| {
        let file = fleet.write_file("shop.json", web_app("shop", spec.image("shop:1").on_all_clusters()))?;
        anyhow::Ok(fleet.cli_output(&["plan", "-f", &file])?.text)
    };
    fleet.deploy("shop", with_hook("one"))?;
    assert_contains(fleet.cli(&["status", "shop"])?, "migrate (before): Passed on a, Job shop-migrate-r1-");
    let rendered = fleet.cli_json(&["render", "shop", "--cluster=a"])?;
    assert_eq!(rendered["items"].as_array().unwrap().last().unwrap()["metadata"]["name"], "shop-migrate");
    assert_eq!(plan(with_hook("one"))?, "No changes.\n");

    let with_check = |spec: SpecBuilder| spec.check("errors", "up", json!({"max": 1}));
    let expected = [
        "~ hooks on a:",
        "@@ Job shop-migrate",
        "runs the before hook migrate on one cluster",
        "checks errors on each updated cluster: at most 1",
        "No pod restarts",
        "no Prometheus",
    ];
    assert_contains_all(plan(with_check(with_hook("two")))?, &expected);

    fleet.roll_out("shop", with_hook("two"))?;
    let going_back = plan(with_hook("one"))?;
    assert!(going_back.contains("runs no hook") && !going_back.contains("runs the before"), "{going_back}");
    fleet.patch_app("shop", with_check(spec()))?;
    assert_contains(fleet.doctor()?.text, "shop on a: the agent has no Prometheus");
    Ok(())
}
