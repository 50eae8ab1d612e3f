//! `cargo demo`: a whole fleet on this machine, driven by the commands that a user would type.

use std::{path::PathBuf, sync::Arc, thread, time::Instant};

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    RUNTIME,
    cluster::{Cluster, User},
    port::Port,
    programs::{self, Daemon},
    sandbox::{self, Sandbox},
    tools, wait, workspace,
};

const MEMBERS: [(&str, &str); 3] =
    [("fra-1", "env=prod,region=eu"), ("ams-1", "env=staging,region=eu"), ("iad-1", "env=prod,region=us")];

#[derive(clap::Args)]
pub struct Options {
    /// Stop after the tour, rather than wait for Ctrl-C
    #[arg(long)]
    exit: bool,
}

/// Runs commands as the user will be able to afterwards.
struct Shell {
    sandbox: Arc<Sandbox>,
    kubeconfig: PathBuf,
}

impl Shell {
    /// Shows a command and its output.
    fn show(&self, line: &str) -> Result<()> {
        println!("\n  $ {line}");
        self.run(line)?.lines().for_each(|line| println!("{}", format!("  {line}").trim_end()));
        Ok(())
    }

    fn run(&self, line: &str) -> Result<String> {
        let (program, args) = line.split_once(' ').context("a command needs arguments")?;
        let folder = if program == "flotilla" { programs::folder()? } else { tools::folder()? };
        let mut command = self.sandbox.command(folder.join(program));
        sandbox::run(
            command.args(args.split(' ')).env("KUBECONFIG", &self.kubeconfig).current_dir(workspace()),
        )
    }
}

pub fn run(options: &Options) -> Result<()> {
    let started = Instant::now();
    let step = |what: &str| println!("\n[{:>3}s] {what}", started.elapsed().as_secs());

    step("Building Flotilla and finding the Kubernetes programs");
    let path = [programs::folder()?, tools::folder()?];

    step(
        "Starting a hub cluster and three members: etcd, kube-apiserver and kube-controller-manager on loopback",
    );
    println!("       No container runs here. A stand-in for the kubelet marks each pod as running.");
    let sandbox = Arc::new(Sandbox::new()?);
    let clusters = start_clusters(&sandbox)?;
    let (hub_cluster, members) = clusters.split_first().context("no cluster started")?;
    let shell = Shell {
        sandbox: sandbox.clone(),
        kubeconfig: sandbox.write("kubeconfig", merge_kubeconfigs(&clusters)?)?,
    };

    step("Starting the hub, and joining the members");
    programs::install_crds(&sandbox, hub_cluster)?;
    let listen = Port::reserve()?;
    let mut daemons = vec![Daemon::hub(&sandbox, "flotilla-hub", hub_cluster, &listen)?];
    daemons.iter_mut().try_for_each(Daemon::start)?;
    for (cluster, (name, labels)) in members.iter().zip(MEMBERS) {
        let token = shell
            .run(&format!("flotilla cluster invite {name} -l {labels},flotilla.dev/default=true -o token"))?;
        let mut agent =
            Daemon::agent(&sandbox, &format!("flotilla-agent-{name}"), cluster)?.with_token(&token);
        agent.start()?;
        daemons.push(agent);
    }
    shell.run("kubectl wait --for=condition=Ready memberclusters --all --timeout=90s")?;
    shell.show("flotilla cluster list")?;

    step("Declaring an app");
    shell.show("kubectl apply -f examples/hello.yaml")?;
    shell.show("kubectl wait --for=condition=Ready webapp/hello --timeout=90s")?;
    shell.show("flotilla status hello")?;

    step("Deleting its Deployment on one member");
    show_repair(&shell, &members[0])?;
    if options.exit {
        step("Done");
        return Ok(());
    }

    let stop = RUNTIME.block_on(async { [SignalKind::interrupt(), SignalKind::terminate()].map(signal) });
    step("The fleet is up. In another terminal:");
    println!(
        "\n  export KUBECONFIG={} PATH={}:\"$PATH\"",
        quoted(shell.kubeconfig.display()),
        quoted(std::env::join_paths(path)?.display())
    );
    println!("  kubectl apply -f examples/shop.yaml");
    println!("  flotilla status --watch");
    println!("  kubectl --context fra-1 get deployments,services,configmaps");
    println!("\nThe logs are beside the kubeconfig. Ctrl-C stops everything and deletes both.");
    let [interrupt, terminate] = stop;
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    RUNTIME.block_on(futures::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())));
    step("Stopping");
    Ok(())
}

fn start_clusters(sandbox: &Arc<Sandbox>) -> Result<Vec<Cluster>> {
    let start = |name| {
        let cluster = Cluster::start_member(sandbox, name)?;
        cluster.create_namespace(DEFAULT_NAMESPACE)?;
        println!("       {name} is up");
        Ok(cluster)
    };
    thread::scope(|scope| {
        let names = ["hub"].into_iter().chain(MEMBERS.map(|(name, _)| name));
        let starting: Vec<_> = names.map(|name| scope.spawn(move || start(name))).collect();
        starting
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a cluster failed to start"))?)
            .collect()
    })
}

/// One context for each cluster, the first being current.
fn merge_kubeconfigs(clusters: &[Cluster]) -> Result<String> {
    let configs: Vec<_> = clusters.iter().map(|cluster| cluster.kubeconfig_for(User::Admin)).collect();
    let mut merged = configs.first().context("no cluster started")?.clone();
    for list in ["clusters", "users", "contexts"] {
        merged[list] = configs.iter().map(|config| config[list][0].clone()).collect::<Value>();
    }
    Ok(serde_saphyr::to_string(&merged)?)
}

fn show_repair(shell: &Shell, member: &Cluster) -> Result<()> {
    let read = || member.get("/apis/apps/v1/namespaces/default/deployments/hello");
    let before = read()?;
    shell.show(&format!("kubectl --context {} delete deployment hello", member.name))?;
    wait::until("the Deployment to come back", || {
        let now = read()?;
        ensure!(
            now["metadata"]["uid"] != before["metadata"]["uid"] && now["status"]["availableReplicas"] == 3,
            "it has not"
        );
        Ok(())
    })?;
    println!("\n       The agent has put it back:");
    shell.show(&format!("kubectl --context {} get deployment hello", member.name))
}

fn quoted(text: impl ToString) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}
