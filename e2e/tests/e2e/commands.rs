//! What all of the command line has in common.

use anyhow::Result;
use flotilla_e2e::shell::Shell;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, HUB_NAMESPACE, assert_says, member_path};

#[test]
fn commands_print_json_work_through_kubectl_and_complete() -> Result<()> {
    let fleet = Fleet::start()?;
    let (_crowd, shell) = (Crowd::join(&fleet, 2)?, Shell::new(&fleet.sandbox, &[&fleet.cluster])?);
    let (backup, key) = (fleet.sandbox.path("fleet.backup"), "0".repeat(64));
    fleet.create_ready("shop", json!({"placement": {"clusters": ["c00"]}}))?;
    let (namespace, app) = (&fleet.namespace, json!(format!("{}/shop", fleet.namespace)));
    for (line, pointer, expected) in [
        ("crds", "/items/1/spec/names/kind", json!("WebApp")),
        (&format!("status shop -n {namespace}"), "/apps/0/app", app.clone()),
        (&format!("explain shop -n {namespace}"), "/app", app.clone()),
        (&format!("explain {namespace}/shop"), "/app", app.clone()),
        (&format!("rollout pause shop -n {namespace}"), "/paused", json!(true)),
        ("cluster invite --open --uses 1", "/secret/namespace", json!(HUB_NAMESPACE)),
        (
            "cluster list",
            "/clusters/0/key",
            fleet.cluster.get(&member_path("c00"))?["spec"]["identity"]["key"].take(),
        ),
        ("cluster cordon c00 c01", "/clusters/1", json!({"name": "c01", "scheduling": "Cordoned"})),
        ("cluster uncordon c00", "/clusters/0/scheduling", json!("Open")),
        ("cluster drain c01", "", json!({"cluster": "c01", "moving": [], "cannotMove": []})),
        ("cluster approve c00", "/clusters/0/name", json!("c00")),
        ("cluster remove c01", "", json!({"cluster": "c01"})),
        (&format!("cluster readmit c01 --key {key} --cluster-uid u"), "", json!({"cluster": "c01"})),
        (&format!("backup -f {}", backup.display()), "/counts/clusters", json!(2)),
        ("accept --all", "/changes", json!([])),
        ("ca rotate", "/previousPin", json!(fleet.profile()?.pin)),
    ] {
        let printed: Value = serde_json::from_str(&shell.run(&format!("kubectl flotilla {line} -o json"))?)?;
        assert_eq!(printed.pointer(pointer), Some(&expected), "{line}");
    }
    assert_says(shell.run("kubectl flotilla status --help")?, "Usage: kubectl flotilla status");
    assert_says(shell.run("kubectl flotilla status nothing 2>&1 || echo exit $?")?, "lists them all\nexit 1");
    let manifest = fleet.sandbox.write("shop.yaml", "kind: WebApp")?;
    for (args, expected) in [
        (&["cluster", "cordon", "c00", "nope"][..], "no cluster is named nope"),
        (&["cluster", "remove", "nope"], "no cluster is named nope"),
        (&["cluster", "orphans", "--app=shop"], "as in team/shop"),
        (&["status", "team/shop"], "in the namespace team, but -n says"),
        (&["accept", "webapp/shpo"], "no WebApp shpo"),
        (&["backup", "-f", manifest.to_str().unwrap()], "is not a backup"),
    ] {
        assert_says(fleet.cli(args).unwrap_err(), expected);
    }
    assert_eq!(fleet.cluster.get(&member_path("c00"))?["spec"]["scheduling"], "Open");
    let complete = r#"eval "$(flotilla completion bash)"; COMP_WORDS=(flotilla rollout pr); COMP_CWORD=2; _flotilla flotilla pr rollout; echo $COMPREPLY"#;
    assert_eq!(shell.run(&format!("bash -c '{complete}'"))?, "promote\n");
    Ok(())
}
