//! The walk through `docs/guides/release-gates.md`, and hooks that really fail. `--nocapture` shows the guide's output.

use anyhow::{Result, ensure};
use flotilla_e2e::{nodes::Node, port::ReservedPort, programs, sandbox::Sandbox, shell::Shell, wait};
use serde_json::{Value, json};

use super::{apply_app, ensure_contains, pods};

const EXAMPLE: &str = "examples/release-gates/tickets.yaml";

/// `nodes` are fra-1, which also has the hub, and ams-1.
pub fn run(sandbox: &Sandbox, shell: &Shell, nodes: &[Node]) -> Result<()> {
    let _prometheuses = nodes.iter().map(Node::start_prometheus).collect::<Result<Vec<_>>>()?;
    let with_hook = |hook: Value| json!({"placement": {"clusters": ["ams-1"]}, "hooks": {"before": [hook]}});
    let fails = "echo the password is sesame; printf 'no table users' >/dev/termination-log; exit 3";
    apply_app(shell, "fails", with_hook(json!({"name": "migrate", "command": ["sh", "-c", fails]})))?;
    let hangs = "trap 'exit 143' TERM; echo waiting for a lock; sleep 999 & wait";
    apply_app(
        shell,
        "hangs",
        with_hook(json!({"name": "migrate", "command": ["sh", "-c", hangs], "timeout": "20s"})),
    )?;

    a_good_release_migrates_once_and_passes_its_gates(shell, nodes)?;
    a_release_that_answers_500s_is_rolled_back_from_the_canary(sandbox, shell, nodes)?;
    a_failed_hook_is_explained_and_keeps_its_logs(shell, nodes)?;
    shell.run("kubectl delete webapps tickets fails hangs").map(drop)
}

/// Runs a command of the guide, and prints it with its output and exit code.
fn show(shell: &Shell, command: &str) -> Result<String> {
    let printed = shell.run(&format!("{command} 2>&1 || echo \"exit $?\""))?;
    println!("$ {command}\n{printed}");
    Ok(printed)
}

fn status(nodes: &[Node], app: &str) -> Result<Value> {
    let path = format!("/apis/flotilla.dev/v1alpha1/namespaces/default/webapps/{app}");
    Ok(nodes[0].cluster.get(&path)?["status"].take())
}

/// Returns all that the pods of one of the example's hooks have printed, on each cluster.
fn hook_logs(shell: &Shell, nodes: &[Node], hook: &str) -> Result<Vec<String>> {
    let selector = format!("flotilla.dev/process-of=tickets,flotilla.dev/process={hook}");
    let logs =
        |node: &Node| shell.run(&format!("kubectl --context {} logs -l {selector}", node.cluster.name));
    nodes.iter().map(logs).collect()
}

fn a_good_release_migrates_once_and_passes_its_gates(shell: &Shell, nodes: &[Node]) -> Result<()> {
    show(shell, &format!("kubectl apply -f {EXAMPLE}"))?;
    ensure_contains(
        &show(shell, "flotilla rollout status tickets --timeout=4m")?,
        &["Revision 1 of tickets is rolled out"],
    )?;
    show(shell, "flotilla status tickets")?;
    ensure_contains(&show(shell, "flotilla rollout check tickets")?, &["fra-1", "ams-1", "at most 0.01"])?;

    assert_eq!(hook_logs(shell, nodes, "migrate")?, ["Migrating from fra-1\n", ""]);
    hook_logs(shell, nodes, "smoke")?
        .iter()
        .try_for_each(|log| ensure_contains(log, &["Tickets for sale"]))?;
    let check = status(nodes, "tickets")?["rollout"]["checks"][0].take();
    assert_eq!([&check["state"], &check["reading"]], ["Passed", "0"]);
    Ok(())
}

fn a_release_that_answers_500s_is_rolled_back_from_the_canary(
    sandbox: &Sandbox,
    shell: &Shell,
    nodes: &[Node],
) -> Result<()> {
    let untouched = pods(&nodes[1], "default", "tickets")?;
    show(shell, &format!(r#"sed 's/STATUS: "200"/STATUS: "500"/' {EXAMPLE} | kubectl apply -f -"#))?;
    let printed = show(shell, "flotilla rollout status tickets --timeout=4m")?;
    ensure_contains(&printed, &["rolled back to revision 1", "exit 1"])?;
    wait::until("the canary to take orders again", || {
        let canary = nodes[0].cluster.get("/apis/apps/v1/namespaces/default/deployments/tickets")?;
        ensure!(canary["status"]["observedGeneration"] == 3 && canary["status"]["replicas"] == 1, "{canary}");
        nodes[0].request(&format!("{}/cgi-bin/order", nodes[0].address_of("default", "tickets")?))
    })?;
    assert_eq!(pods(&nodes[1], "default", "tickets")?, untouched);

    let check = status(nodes, "tickets")?["rollout"]["checks"][0].take();
    assert_eq!([&check["state"], &check["cluster"], &check["reading"]], ["Failed", "fra-1", "1"]);
    let explanation = check["message"].as_str().unwrap_or("a message");
    ensure_contains(
        &show(shell, "flotilla status tickets")?,
        &[explanation, "at most 0.01", "orders_total"],
    )?;

    let port = ReservedPort::reserve()?;
    let mut dashboard = programs::cli(sandbox, &nodes[0].cluster)?;
    let _dashboard = sandbox
        .spawn("dashboard", dashboard.args(["dashboard", "--no-browser", &format!("--listen={port}")]))?;
    wait::until("the dashboard to show the reading", || {
        let page = programs::get(&format!("http://{port}/apps/default/tickets"))?;
        ensure_contains(&page, &[explanation, "at most 0.01", "orders_total"])
    })
}

fn a_failed_hook_is_explained_and_keeps_its_logs(shell: &Shell, nodes: &[Node]) -> Result<()> {
    for (app, exit_code, phrase, log) in [
        ("fails", json!(3), "no table users", "the password is sesame\n"),
        ("hangs", Value::Null, "within its timeout of 20s", "waiting for a lock\n"),
    ] {
        wait::until_equal(&format!("the hook of {app}"), "Failed", || {
            Ok(status(nodes, app)?["rollout"]["hooks"][0]["state"].take())
        })?;
        ensure_contains(&show(shell, &format!("flotilla status {app}"))?, &[phrase])?;
        let status = status(nodes, app)?;
        let row = &status["rollout"]["hooks"][0];
        assert_eq!(row["exitCode"], exit_code, "{row}");
        ensure!(!status.to_string().contains(log.trim()), "{status}");
        let job = row["job"].as_str().unwrap_or_default();
        assert_eq!(shell.run(&format!("kubectl --context ams-1 logs job/{job}"))?, log);
        assert_eq!(pods(&nodes[1], "default", app)?.len(), 0);
    }
    Ok(())
}
