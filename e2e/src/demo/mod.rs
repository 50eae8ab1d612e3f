//! `cargo demo`: a complete fleet on this machine, driven by the commands that a user would type.

mod fleets;
mod narration;

use std::{sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::narration::{Narrator, run_and_show};
use crate::{
    RUNTIME,
    kubelet::UNPULLABLE_REGISTRY,
    programs,
    sandbox::Sandbox,
    shell::Shell,
    tools::{self, Tool},
    wait,
};

#[derive(clap::Args)]
pub struct DemoOptions {
    /// Stop after the tour, rather than wait for Ctrl-C
    #[arg(long)]
    exit: bool,

    /// Run real nodes and pods, and install Flotilla from its charts; this needs root
    #[arg(long)]
    real_pods: bool,
}

pub fn run(options: &DemoOptions) -> Result<()> {
    let narrator = Narrator(Instant::now());
    narrator.announce("Building Flotilla and finding the Kubernetes programs");
    programs::folder()?;
    tools::folder(Tool::FOR_LOCAL_FLEETS)?;

    let sandbox = Arc::new(Sandbox::new()?);
    let fleet = if options.real_pods {
        fleets::on_real_nodes(&sandbox, &narrator)?
    } else {
        fleets::on_loopback(&sandbox, &narrator)?
    };
    let shell = &fleet.shell;
    shell.run("kubectl wait --for=condition=Ready memberclusters --all --timeout=90s")?;
    run_and_show(shell, "flotilla cluster list")?;

    narrator.announce("Declaring an app");
    run_and_show(shell, "kubectl apply -f examples/hello.yaml")?;
    run_and_show(shell, "kubectl wait --for=condition=Ready webapp/hello --timeout=180s")?;
    run_and_show(shell, "flotilla status hello")?;
    for node in fleet.nodes.iter().skip(1) {
        print!("\n       Its Service on {} answers: {}", node.cluster.name, node.fetch("default", "hello")?);
    }

    narrator.announce("Looking inside the members, with only the hub's kubeconfig");
    run_and_show(shell, "flotilla pods hello")?;
    run_and_show(shell, "flotilla logs hello -l region=eu --tail=1")?;

    narrator.announce("Deleting its Deployment on one member");
    show_repair(shell)?;

    narrator.announce("Releasing an image that cannot be pulled, with fra-1 as the canary");
    show_rollback(shell)?;

    narrator
        .announce("Releasing a whole app under a policy: a migration, staging, an approval, then production");
    show_whole_app(shell)?;
    if options.exit {
        narrator.announce("Done");
        return Ok(());
    }
    stay_up(&sandbox, shell, &narrator)
}

fn show_repair(shell: &Shell) -> Result<()> {
    let get = "kubectl --context fra-1 get deployment hello";
    let read = || shell.run(&format!("{get} -o 'jsonpath={{.metadata.uid}} {{.status.availableReplicas}}'"));
    let original = read()?;
    run_and_show(shell, "kubectl --context fra-1 delete deployment hello")?;
    wait::until("the Deployment to come back", || {
        let current = read()?;
        ensure!(current != original && current.ends_with(" 3"), "it has not");
        Ok(())
    })?;
    println!("\n       The agent has put it back:");
    run_and_show(shell, get)
}

fn show_rollback(shell: &Shell) -> Result<()> {
    let spec = json!({"image": format!("{UNPULLABLE_REGISTRY}/hello:2"), "rollout": {"deadline": "30s", "stages": [{"name": "canary", "clusters": ["fra-1"]}]}});
    run_and_show(shell, &format!("kubectl patch webapp hello --type=merge -p '{}'", json!({"spec": spec})))?;
    run_and_show(shell, "flotilla rollout status hello 2>&1 || echo \"exit code $?\"")?;
    ensure!(shell.run("kubectl get webapp hello")?.contains("RolledBack"), "the release was not rolled back");
    println!("\n       The other clusters never saw it. Putting the spec back:");
    run_and_show(shell, "flotilla rollout undo hello")?;
    run_and_show(shell, "flotilla rollout status hello")
}

fn show_whole_app(shell: &Shell) -> Result<()> {
    run_and_show(shell, "kubectl apply -f examples/demo/store.yaml")?;
    shell.run("kubectl -n retail wait webapp/store '--for=jsonpath={.status.rollout.waitingFor}=Approval' --timeout=180s")?;
    run_and_show(shell, "flotilla status -A")?;
    run_and_show(shell, "flotilla rollout promote store -n retail --revision 1")?;
    shell.run("flotilla rollout status store -n retail")?;
    run_and_show(shell, "flotilla status store -n retail")?;
    run_and_show(shell, "flotilla inventory -A")
}

fn stay_up(sandbox: &Sandbox, shell: &Shell, narrator: &Narrator) -> Result<()> {
    let mut command = sandbox.command(programs::folder()?.join("flotilla"));
    let dashboard = sandbox.spawn(
        "dashboard",
        command.args(["dashboard", "--no-browser"]).env("KUBECONFIG", &shell.kubeconfig),
    )?;
    dashboard.wait_for_log("Ctrl-C")?;
    narrator.announce(dashboard.log().trim());

    let _context = RUNTIME.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let quoted = |text: String| format!("'{}'", text.replace('\'', r"'\''"));
    let [kubeconfig, path] =
        [shell.kubeconfig.display().to_string(), shell.path.display().to_string()].map(quoted);

    narrator.announce("The fleet is up. In another terminal:");
    println!("\n  export KUBECONFIG={kubeconfig} PATH={path}:\"$PATH\"");
    println!("  kubectl scale webapp/hello --replicas=5");
    println!("  flotilla status --watch");
    println!("  flotilla pods hello");
    println!("  flotilla logs hello --follow");
    println!("  kubectl --context fra-1 get deployments,services,configmaps");
    println!("\ndocs/tutorial.md goes on from here.");
    println!("The logs are beside the kubeconfig. Ctrl-C stops everything and deletes both.");
    RUNTIME.block_on(futures::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())));
    narrator.announce("Stopping");
    Ok(())
}
