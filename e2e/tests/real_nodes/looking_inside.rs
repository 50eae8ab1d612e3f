//! The walk through `docs/guides/looking-inside.md`, by way of the API server's proxy. `--nocapture` shows the guide's output.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    nodes::{Node, PAGE},
    port::ReservedPort,
    programs,
    sandbox::Sandbox,
    shell::Shell,
    terminal::Terminal,
    wait,
};
use serde_json::json;

use super::{IMAGE, ensure_contains};

const NAMESPACE: &str = "shop";

/// A user who has a token for the hub's API server, and no other credential.
struct Developer<'a> {
    sandbox: &'a Sandbox,
    kubeconfig: std::path::PathBuf,
}

impl Developer<'_> {
    fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = self.sandbox.command(programs::folder()?.join("flotilla"));
        command.args(args).env("KUBECONFIG", &self.kubeconfig).env("FLOTILLA_HUB_NAMESPACE", "hub");
        Ok(command)
    }

    /// Runs `flotilla` with these words, and prints the command with its output.
    fn show(&self, words: &str) -> Result<String> {
        let output = self.command(&words.split(' ').collect::<Vec<_>>())?.output()?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        println!("$ flotilla {words}\n{printed}");
        Ok(printed)
    }
}

/// `nodes` are fra-1, which also has the hub, and ams-1.
pub fn run(sandbox: &Sandbox, shell: &Shell, nodes: &[Node]) -> Result<()> {
    let kubectl = |args: &str| shell.run(&format!("kubectl -n {NAMESPACE} {args}"));
    kubectl(&format!("create namespace {NAMESPACE}"))?;
    kubectl(&format!("label namespace {NAMESPACE} flotilla.dev/allow=true"))?;
    kubectl("create serviceaccount dana")?;
    kubectl(&format!("create rolebinding view --clusterrole=view --serviceaccount={NAMESPACE}:dana"))?;
    let mut config = nodes[0].cluster.admin_kubeconfig();
    config["users"][0]["user"] = json!({"token": kubectl("create token dana")?.trim()});
    config["contexts"][0]["context"]["namespace"] = json!(NAMESPACE);
    let dana = Developer { sandbox, kubeconfig: sandbox.write("dana.kubeconfig", config.to_string())? };

    let serve = "echo connecting to $DATABASE; [ $DATABASE = db.fra-1 ] || { echo fatal: no such host; exit 1; }; \
                 echo listening on :8080; trap exit TERM; /busybox httpd -f -p 8080 -h /www & wait";
    let work = "echo waiting for orders; trap exit TERM; sleep 9999 & wait";
    let spec = json!({
        "image": IMAGE, "command": ["sh", "-c", serve], "config": {"DATABASE": "db.$(cluster.name)"},
        "workers": [{"name": "mailer", "command": ["sh", "-c", work]}],
        "hooks": {"before": [{"name": "migrate", "command": ["sh", "-c", "echo 3 tables migrated"]}]},
    });
    let app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": "orders"}, "spec": spec});
    kubectl(&format!("apply -f - <<'END'\n{app}\nEND"))?;
    wait::until("the app to run on one cluster and crash on the other", || {
        let states =
            kubectl("get webapp orders -o 'jsonpath={.status.clusters[*].reason} {.status.summary.ready}'")?;
        ensure!(states.contains("CrashLoopBackOff") && states.ends_with(" 1"), "{states}");
        Ok(())
    })?;

    a_viewer_finds_the_crash_and_is_refused_exec(&dana)?;
    kubectl(&format!("create rolebinding admin --clusterrole=admin --serviceaccount={NAMESPACE}:dana"))?;
    wait::until("the right to exec", || {
        ensure_contains(&dana.show("exec orders --cluster fra-1 -- /busybox cat /www/index.html")?, &[PAGE])
    })?;
    let events = kubectl(
        "get events --field-selector reason=Exec,involvedObject.kind=WebApp,involvedObject.name=orders",
    )?;
    println!("{events}");
    ensure_contains(&events, &["system:serviceaccount:shop:dana", "fra-1", "/busybox"])?;
    a_shell_has_a_working_terminal(&dana)?;
    piped_input_reaches_the_command_whole(&dana)?;
    a_port_is_forwarded(&dana)?;
    ensure_contains(&kubectl("get events --field-selector reason=PortForward")?, &["dana", "8080"])?;
    kubectl("delete webapp orders").map(drop)
}

fn a_viewer_finds_the_crash_and_is_refused_exec(dana: &Developer) -> Result<()> {
    ensure_contains(&dana.show("status orders")?, &["flotilla logs orders", "--previous"])?;
    ensure_contains(&dana.show("pods orders")?, &["ams-1", "fra-1", "mailer", "Running"])?;
    ensure_contains(&dana.show("events orders --cluster ams-1")?, &["BackOff"])?;
    // For a moment after each crash, the pod's status names a run that the kubelet has removed.
    wait::until("the crash's log", || {
        let printed = dana.show("logs orders --previous")?;
        let is_cause = |line: &str| line.contains("ams-1") && line.ends_with("fatal: no such host");
        ensure!(printed.lines().any(is_cause) && !printed.contains("mailer"), "{printed}");
        Ok(())
    })?;
    for (process, line) in [("mailer", "waiting for orders"), ("migrate", "3 tables migrated")] {
        let printed = dana.show(&format!("logs orders --process {process}"))?;
        ensure!(printed.contains(line) && !printed.contains("connecting"), "{printed}");
    }
    ensure_contains(&dana.show("exec orders --cluster fra-1 -- sh")?, &["execrequests"])?;
    ensure_contains(&dana.show("logs tickets -n default")?, &["logrequests"])
}

fn a_shell_has_a_working_terminal(dana: &Developer) -> Result<()> {
    let command = dana.command(&["exec", "orders", "--cluster=fra-1", "-it", "--", "sh"])?;
    let mut terminal = Terminal::start(dana.sandbox, "shell", &command)?;
    terminal.wait_for_text("$ ")?;
    ensure_contains(&terminal.stty(&["-a"])?, &["-icanon", "-echo ", "-isig"])?;
    let wait_for_size = |terminal: &mut Terminal, size: &str| {
        wait::until(&format!("the size {size}"), || {
            terminal.type_keys("/busybox stty size\r")?;
            ensure_contains(&terminal.process.log(), &[size])
        })
    };
    wait_for_size(&mut terminal, "24 80")?;
    terminal.stty(&["rows", "50", "cols", "132"])?;
    wait_for_size(&mut terminal, "50 132")?;

    // The sums tell the shell's output from the echo of what was typed.
    terminal.type_keys("sh -c 'echo asleep $((1+1)); exec /busybox sleep 9999'\r")?;
    terminal.wait_for_text("asleep 2")?;
    terminal.type_keys("\x03")?;
    wait::until("the shell to take commands again", || {
        terminal.type_keys("echo awake $((1+2))\r")?;
        ensure_contains(&terminal.process.log(), &["awake 3"])
    })?;
    terminal.type_keys("exit 7\r")?;
    assert_eq!(terminal.process.wait_for_exit()?.code(), Some(7));
    Ok(())
}

fn piped_input_reaches_the_command_whole(dana: &Developer) -> Result<()> {
    let input: Vec<u8> = (0..2_000_000u32).map(|index| (index % 251) as u8).collect();
    let script = "/busybox cat; echo done >&2; exit 5";
    let mut command = dana.command(&["exec", "orders", "--cluster=fra-1", "-i", "--", "sh", "-c", script])?;
    let output = command.stdin(fs::File::open(dana.sandbox.write("input", &input)?)?).output()?;
    ensure_contains(&String::from_utf8(output.stderr)?, &["done\n"])?;
    ensure!(output.stdout == input, "{} of {} bytes came back", output.stdout.len(), input.len());
    assert_eq!(output.status.code(), Some(5));
    Ok(())
}

fn a_port_is_forwarded(dana: &Developer) -> Result<()> {
    let port = ReservedPort::reserve()?;
    let mut command =
        dana.command(&["port-forward", "orders", "--cluster=fra-1", &format!("{}:8080", port.number)])?;
    let forwarder = dana.sandbox.spawn("port-forward", &mut command)?;
    forwarder.wait_for_log(&port.to_string())?;
    for _ in 0..3 {
        assert_eq!(programs::get(&format!("http://{port}/")).with_context(|| forwarder.log())?, PAGE);
    }
    println!("{}", forwarder.log());
    Ok(())
}
